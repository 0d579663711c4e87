//! Says where in a flow a template or an expression failed.

use super::reduce::Failure;
use super::spec::Stage;
use super::template::TemplateError;
use crate::tasks::Reason;

/// One stage of a flow.
#[derive(Clone, Copy)]
pub(super) struct StageRef<'a> {
    pub flow: &'a str,
    pub index: usize,
    pub stage: &'a Stage,
}

impl StageRef<'_> {
    /// Names the flow, the stage, the branch if there is one, and the source of the setting that failed.
    pub fn describe(&self, branch: Option<&str>, setting: &str, error: &TemplateError) -> String {
        let Self { flow, index, stage } = self;
        let stage = stage.name.as_ref().map(|name| format!(" (`{name}`)")).unwrap_or_default();
        let branch = branch.map(|name| format!(", branch `{name}`")).unwrap_or_default();
        format!("flow `{flow}`, stage {index}{stage}{branch}: `{setting}` failed: {error}, in `{}`", error.source)
    }

    /// The flow's failure for this error, with [`describe`](Self::describe) as its detail.
    pub fn failure(&self, branch: Option<&str>, setting: &str, error: &TemplateError) -> Failure {
        let summary = format!("flow `{}`, stage {}: `{setting}` failed: {error}", self.flow, self.index);
        Failure { detail: Some(self.describe(branch, setting, error)), ..Failure::new(Reason::FlowError, summary) }
    }
}
