//! Tasks for the tests of the state machines.

use super::{IdempotencyKey, Kind, Owner, TaskHeader, TaskId, Trace, Turn};
use crate::a2a::{Message, Part, Role, Text};

/// A caller's own task at a remote agent.
pub fn header(id: TaskId, agent: &str) -> TaskHeader {
    TaskHeader {
        id,
        owner: Owner { caller: "acme".into(), principal: "acme".into(), anonymous: false },
        agent: agent.into(),
        kind: Kind::Remote,
        revision: None,
        context_id: "context".into(),
        opens_context: true,
        lineage: None,
        trace: Trace::default(),
        hops: 0,
    }
}

/// A message that repeats no other.
pub fn turn() -> Turn {
    let request = Message::new(Role::User, vec![Part::text("hello")]).into();
    Turn { idempotency_key: IdempotencyKey::unique(), request, extensions: Vec::new(), sealed_headers: Text::default() }
}
