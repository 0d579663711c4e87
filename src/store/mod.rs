//! Durable records: SQLite and PostgreSQL behind one interface.

mod interface;

pub use interface::*;
