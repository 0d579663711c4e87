//! Puts an agent's view and a skill's schema between the agent and the record.

use std::sync::Arc;

use crate::a2a::{Artifact, Error, Json, Message, Part};
use crate::config::Agent;
use crate::tasks::OutputFilter;
use crate::trust::Contract;
use crate::views::View;

/// The output filter for a task, if it needs one.
pub(super) fn of(agent: &Arc<Agent>, contract: Option<Arc<Contract>>) -> Option<Box<dyn OutputFilter>> {
    let contract = contract.filter(|contract| contract.has_schema());
    (agent.view.is_some() || contract.is_some())
        .then(|| Box::new(ViewAndContract { agent: agent.clone(), contract }) as _)
}

struct ViewAndContract {
    agent: Arc<Agent>,
    contract: Option<Arc<Contract>>,
}

impl ViewAndContract {
    fn cut<T>(&self, value: T, filter: impl FnOnce(&View, T) -> T) -> T {
        match &self.agent.view {
            Some(view) => filter(view, value),
            None => value,
        }
    }
}

impl OutputFilter for ViewAndContract {
    fn check(&self, parts: &[Part]) -> Result<(), String> {
        self.contract.as_ref().map_or(Ok(()), |contract| contract.check(parts))
    }

    fn artifact(&self, artifact: Artifact) -> Artifact {
        self.cut(artifact, View::artifact)
    }

    fn message(&self, message: Message, asking: bool) -> Message {
        self.cut(message, |view, message| view.message(message, asking))
    }

    fn metadata(&self, metadata: Option<Json>) -> Option<Json> {
        self.cut(metadata, View::metadata)
    }

    fn error(&self, error: Error) -> Error {
        self.cut(error, View::error)
    }

    fn cuts(&self) -> bool {
        self.agent.view.is_some()
    }
}
