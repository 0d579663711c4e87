//! The lifecycle of a task: state and event in, entries and effects out. No I/O, and no clock.
//!
//! A task is an append-only log of [`Entry`] values, and a [`Record`] is what they add up to.

mod entry;
mod ids;
mod reason;
mod record;
mod summary;

pub use entry::{Brief, Change, Entry, Kind, Lineage, Owner, Remote, Source, Trace, Turn, Usage, WebhookChange};
pub use ids::{TaskId, Ticket};
pub use reason::Reason;
pub use record::{Cancel, Delivery, Record, TurnRecord, Webhook};
pub use summary::Summary;
