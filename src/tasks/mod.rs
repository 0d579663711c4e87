//! The lifecycle of a task: state and event in, entries and effects out. No I/O, and no clock.
//!
//! A task is an append-only log of [`Entry`] values, and a [`TaskRecord`] is what they add up to.
//! A [`Draft`] decides what may be appended, and a [`Relay`] what to ask of a remote agent.

mod answer;
mod call_kind;
mod chunks;
mod command;
mod draft;
mod entry;
#[cfg(test)]
pub(crate) mod fixtures;
mod habits;
mod ids;
mod output_filter;
mod reason;
mod record;
mod recorder;
mod relay;
mod summary;
mod trace;
mod turn;

pub use answer::{
    BRANCHES_ARTIFACT, DATA_WITHHELD, FILE_WITHHELD, RESULT_ARTIFACT, TEXT_WITHHELD, TaskAnswer, is_notice,
};
pub use call_kind::CallKind;
pub use command::{Command, MAX_WEBHOOKS, PostedCommand};
pub use draft::{Checkpoint, Draft, REPEAT_WINDOW};
pub use entry::{Change, CommandOutcome, Entry, Kind, Lineage, Owner, Remote, TaskHeader, Turn, Usage, WebhookChange};
pub use habits::{Habits, Observation};
pub use ids::{CommandId, Digest, IdempotencyKey, Revision, TaskId, is_usable_id};
pub use output_filter::OutputFilter;
pub use reason::Reason;
pub use record::{Cancel, TaskRecord, Webhook};
pub use relay::{Action, KnownHabits, Mode, Policy, Relay, SendPermission};
pub use summary::Summary;
pub use trace::Trace;
pub use turn::{Delivery, TurnRecord};
