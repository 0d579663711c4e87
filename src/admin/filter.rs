//! Which tasks an operator means.

use serde::Deserialize;
use utoipa::IntoParams;

use super::reply::{Refusal, moment, parse};
use crate::a2a::Text;
use crate::store::Filter;
use crate::units::{Span, Timestamp};

/// Every parameter that is given must match. An unknown one is an error, so that a typo cannot widen a bulk cancel.
#[derive(Default, PartialEq, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct Selection {
    /// One of the eight states, or `live` for any that is not terminal.
    pub state: Option<String>,
    /// The name of an agent or a flow.
    pub agent: Option<String>,
    /// The name of a caller.
    pub caller: Option<String>,
    /// A context id, as its caller knows it.
    pub context: Option<String>,
    /// Why the gateway ended the task, such as `outcome-unknown`.
    pub reason: Option<String>,
    /// The id of the flow's task that these are branches of.
    pub parent: Option<String>,
    /// The status was set at or after this RFC 3339 time, or within this duration.
    pub since: Option<String>,
    /// The status was set before this time, or longer ago than this duration.
    pub until: Option<String>,
    /// The task is live, and has made no progress for this duration.
    pub idle: Option<String>,
    /// Lists only: the gateway's id of a task, the agent's own, or the id of its first message.
    pub q: Option<String>,
    /// Lists only: how many tasks to give. Default: 50; at most 1000.
    pub limit: Option<usize>,
    /// Lists only: the `next` of the page before.
    pub cursor: Option<String>,
    /// Bulk cancel only: say what would be cancelled, and do nothing.
    pub dry_run: Option<bool>,
}

impl Selection {
    pub fn filter(&self) -> Result<Filter, Refusal> {
        let live = self.state.as_deref() == Some("live");
        let text = |value: &Option<String>| value.as_deref().map(Text::new);
        Ok(Filter {
            state: parse("state", self.state.as_deref().filter(|_| !live))?,
            live,
            agent: text(&self.agent),
            caller: text(&self.caller),
            context_id: text(&self.context),
            reason: parse("reason", self.reason.as_deref())?,
            parent: parse("parent", self.parent.as_deref())?,
            since: moment("since", self.since.as_deref())?,
            until: moment("until", self.until.as_deref())?,
            idle_since: parse::<Span>("idle", self.idle.as_deref())?.map(|idle| Timestamp::now() - *idle),
            ..Filter::default()
        })
    }
}
