//! Round trips and known shapes.
