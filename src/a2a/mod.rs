//! The A2A 1.0 data model, and the codecs that translate it. No I/O.
//!
//! The model's own serde form is the 1.0 JSON form. As in protobuf, an empty string or list
//! means "absent".

#[cfg(test)]
pub(crate) mod arbitrary;
pub mod card;
mod departure;
mod error;
pub mod extensions;
mod failure;
pub mod json;
mod model;
mod object;
mod operation;
mod part;
pub mod pb;
mod protocol;
pub mod rest;
pub mod sse;
mod state;
pub mod tolerant;
pub mod v03;

pub use card::AgentCard;
pub use departure::{Departure, Departures};
pub use error::{Error, ErrorKind};
pub use failure::Failure;
pub use json::Json;
pub use model::{Artifact, ArtifactUpdate, Event, Message, Role, StatusUpdate, Task, TaskStatus};
pub use object::{Extra, MAX_ITEMS, counted, unlimited};
pub use operation::{
    Answer, Authentication, CancelTask, GetTask, Hidden, ListPushConfigs, ListTasks, Operation, PushConfig,
    PushConfigId, PushConfigPage, Request, Response, SendConfiguration, SendRequest, Subscribe, TaskPage, Tenant,
};
pub use part::{Content, Part};
pub use protocol::{Binding, Interface, Version};
pub use state::TaskState;

/// An immutable string that clones without copying, however long it is.
pub type Text = smol_str::SmolStr;
