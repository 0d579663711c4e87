mod call;

pub use call::{Call, Frame, Reply};
