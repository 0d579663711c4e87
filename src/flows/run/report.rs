//! What a run shows its caller: progress, questions, and the result. The flow's view applies here.

use serde::Serialize;
use smol_str::ToSmolStr;

use super::{Outcome, Run, result};
use crate::a2a::{Artifact, ArtifactUpdate, Json, Message, Part, Role, StatusUpdate, TaskState, TaskStatus, Text};
use crate::flows::branch_state::{BranchState, Phase};
use crate::flows::payload::FILES;
use crate::flows::reduce::Failure;
use crate::flows::step::Step;
use crate::tasks::{BRANCHES_ARTIFACT, Change, RESULT_ARTIFACT, Reason, TaskId, Usage};
use crate::units::Amount;
use crate::views::View;

/// How many failed branches a failure's message names. The `branches` artifact has them all.
const NAMED_FAULTS: usize = 3;

/// The entries that a run has yet to commit.
#[derive(Default)]
pub(super) struct Report {
    steps: Vec<Change>,
    /// Progress, held back while a question is open: a `working` status would withdraw it.
    pending_changes: Vec<Change>,
    /// The branches that started or ended since the last commit.
    moved: Vec<usize>,
    /// The question that the caller sees.
    pub shown: Option<(usize, usize)>,
    pub usage: Usage,
    committed_usage: Usage,
}

/// A branch, as the `branches` artifact and progress show it.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Line<'a> {
    stage: usize,
    name: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    agent: Option<&'a Text>,
    #[serde(skip_serializing_if = "Option::is_none")]
    task_id: Option<TaskId>,
    state: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    duration_ms: Option<u128>,
    cost: Amount,
    #[serde(skip_serializing_if = "Option::is_none")]
    agreed: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<Reason>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<&'a str>,
}

/// The data of the `branches` artifact. Only the whole one has the cost.
#[derive(Serialize)]
struct Branches<'a> {
    branches: Vec<Line<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cost: Option<Amount>,
}

/// What a flow puts in `metadata.gateway`.
#[derive(Serialize)]
#[serde(untagged)]
enum Note<'a> {
    Nothing {},
    Branch {
        branch: Line<'a>,
    },
    /// Under a view, branches are known by number alone.
    Numbered {
        branch: Numbered,
    },
    End {
        #[serde(skip_serializing_if = "Option::is_none")]
        reason: Option<Reason>,
        /// The flow failed, and one of its failed branches may have done its work.
        #[serde(rename = "outcomeUnknown", skip_serializing_if = "std::ops::Not::not")]
        outcome_unknown: bool,
        cost: Amount,
    },
}

#[derive(Serialize)]
struct Numbered {
    stage: usize,
    name: Text,
    state: &'static str,
}

impl<'a> From<&'a BranchState> for Line<'a> {
    fn from(branch_state: &'a BranchState) -> Self {
        let reason = branch_state.fault.as_ref().and_then(|fault| fault.reason);
        let state = match branch_state.phase {
            Phase::Pending => "skipped",
            Phase::Working | Phase::Dropped(_) => TaskState::Working.name(),
            Phase::Asking(state, _) => state.name(),
            _ if reason == Some(Reason::NotNeeded) => TaskState::Canceled.name(),
            Phase::Ended(state, _) if branch_state.succeeded() || state == TaskState::Rejected => state.name(),
            // This includes a task that completed too late, or with a value that the reducer cannot use.
            Phase::Ended(..) | Phase::Void => TaskState::Failed.name(),
        };
        Self {
            stage: branch_state.stage,
            name: &branch_state.plan.name,
            agent: branch_state.child.as_ref().map(|child| &child.agent),
            task_id: branch_state.child.as_ref().filter(|_| branch_state.phase != Phase::Void).map(|child| child.task),
            state,
            duration_ms: if let Phase::Ended(_, took) = branch_state.phase { Some(took.as_millis()) } else { None },
            cost: branch_state.cost,
            agreed: branch_state.agreed,
            reason,
            error: branch_state.fault.as_ref().map(|fault| fault.cause.as_str()),
        }
    }
}

impl Run {
    /// The entries for the steps recorded since the last call, to be committed together.
    pub fn take_changes(&mut self) -> Vec<Change> {
        let mut changes = std::mem::take(&mut self.report.steps);
        let (question, moved) = (self.question(), std::mem::take(&mut self.report.moved));
        if question.is_none() || question != self.report.shown {
            if self.report.shown.is_some() && self.report.pending_changes.is_empty() {
                changes.push(status(TaskState::Working, None, Note::Nothing {}, None));
            }
            changes.append(&mut self.report.pending_changes);
            changes.extend(question.and_then(|(branch, _)| self.ask(branch)));
            self.report.shown = question;
        } else {
            changes.extend(moved.into_iter().map(|branch| self.progress_chunk(branch)));
        }
        if self.report.usage != self.report.committed_usage {
            self.report.committed_usage = self.report.usage;
            changes.push(Change::Usage(self.report.usage));
        }
        changes
    }

    /// The last entries of the task, once [`next`](Self::next) says to finish.
    pub fn finish(&mut self) -> Vec<Change> {
        let (mut artifacts, mut last_words) = (Vec::new(), None);
        let (state, message, reason) = match self.outcome.take() {
            Some(Outcome::Completed(reduced, files)) => {
                let result = self.cut(self.result(reduced), |result| result.to_string().len(), View::result);
                let text = result::text_of(&result);
                // Some clients read only the history. A status message would not do: clients append it to the
                // artifacts' text.
                last_words = text.clone().map(|text| Change::Said(Message::new(Role::Agent, vec![text])));
                artifacts.push(named(RESULT_ARTIFACT, [Part::data(&result)].into_iter().chain(text).collect()));
                artifacts.extend((!files.is_empty()).then(|| self.artifact(FILES, files)));
                (TaskState::Completed, None, None)
            }
            Some(Outcome::Failed(failure)) => {
                // The view hides the detail from the caller, so record it as a note for operators.
                if self.flow.view.is_some() {
                    last_words = failure.detail.as_deref().map(|detail| Change::Note(detail.into()));
                }
                (TaskState::Failed, Some(self.explain(&failure)), Some(failure.reason))
            }
            Some(Outcome::Canceled) | None => (TaskState::Canceled, None, None),
        };
        let cost = self.report.usage.cost;
        let lines =
            Part::data(&Branches { branches: self.branches.iter().map(Line::from).collect(), cost: Some(cost) });
        artifacts.push(self.artifact(BRANCHES_ARTIFACT, vec![lines]));

        let mut changes = self.take_changes();
        let whole = |artifact| ArtifactUpdate { artifact, last_chunk: true, ..ArtifactUpdate::default() };
        changes.extend(artifacts.into_iter().map(whole).map(Change::Artifact));
        changes.extend(last_words);
        let outcome_unknown =
            state == TaskState::Failed && self.branches.iter().any(|branch_state| branch_state.in_doubt);
        changes.push(status(state, message, Note::End { reason, outcome_unknown, cost }, reason));
        changes
    }

    pub(super) fn queue_step(&mut self, step: &Step) {
        self.report.steps.push(step.change());
    }

    pub(super) fn report_progress(&mut self, step: &Step) {
        if matches!(step, Step::Answered { .. } | Step::Dismissed) {
            // The caller's message has already put the task back to work.
            self.report.shown = None;
        }
        let (Step::Started { branch, .. }
        | Step::Refused { branch, .. }
        | Step::Lost { branch, .. }
        | Step::Ended { branch, .. }) = *step
        else {
            return;
        };
        // The status has no text, because some clients would take text for part of the answer.
        let change = status(TaskState::Working, None, self.about(branch), None);
        self.report.pending_changes.push(change);
        self.report.moved.push(branch);
    }

    /// Reports a branch's progress while a question is open. A status would withdraw the question or repeat it, so this
    /// is a chunk of the `branches` artifact, which the final artifact replaces.
    fn progress_chunk(&mut self, branch: usize) -> Change {
        let line = Part::data(&Branches { branches: vec![Line::from(&self.branches[branch])], cost: None });
        let (artifact, metadata) = (self.artifact(BRANCHES_ARTIFACT, vec![line]), gateway_metadata(self.about(branch)));
        Change::Artifact(ArtifactUpdate { artifact, metadata, ..ArtifactUpdate::default() })
    }

    fn about(&self, branch: usize) -> Note<'_> {
        let line = Line::from(&self.branches[branch]);
        if self.flow.view.is_none() {
            return Note::Branch { branch: line };
        }
        Note::Numbered { branch: Numbered { stage: line.stage, name: (branch + 1).to_smolstr(), state: line.state } }
    }

    fn ask(&mut self, branch: usize) -> Option<Change> {
        let Phase::Asking(state, question) = self.branches[branch].phase.clone() else { return None };
        let message = question.map(|question| {
            // Drop the question's id and references, which belong to the branch's task.
            let Message { parts, metadata, extensions, .. } = *question;
            self.message(Message { metadata, extensions, ..Message::new(Role::Agent, parts) }, true)
        });
        Some(status(state, message, self.about(branch), None))
    }

    /// A failure's message. What agents said is in its text only where no view applies.
    fn explain(&mut self, failure: &Failure) -> Message {
        let cause = match (&self.flow.view, &failure.detail) {
            (None, Some(detail)) => detail,
            _ => &failure.summary,
        };
        let mut text = format!("The flow failed: {cause}.");
        if self.flow.view.is_none() {
            let faults = self.branches[self.stage_state.base..]
                .iter()
                .filter_map(|branch_state| Some((&branch_state.plan.name, branch_state.fault.as_ref()?)));
            let faults = faults.filter(|(_, fault)| fault.reason != Some(Reason::NotNeeded));
            text.extend(failure.evidence.iter().map(|evidence| format!("\n{evidence}")));
            text.extend(faults.take(NAMED_FAULTS).map(|(name, fault)| format!("\n{name}: {}", fault.cause)));
        }
        let evidence = failure.evidence.iter().map(Part::data).collect();
        let mut message = self.message(Message::new(Role::Agent, evidence), false);
        message.parts.insert(0, Part::text(text));
        message
    }

    fn message(&mut self, message: Message, asking: bool) -> Message {
        self.cut(message, Message::size, |view, message| view.message(message, asking))
    }

    fn artifact(&mut self, name: &str, parts: Vec<Part>) -> Artifact {
        self.cut(named(name, parts), Artifact::size, View::artifact)
    }

    /// Applies the flow's view, if it has one, and measures the effect.
    fn cut<T>(&mut self, whole: T, size: fn(&T) -> usize, filter: impl FnOnce(&View, T) -> T) -> T {
        let Some(view) = &self.flow.view else { return whole };
        self.report.usage.bytes_before += size(&whole) as u64;
        let shown = filter(view, whole);
        self.report.usage.bytes_after += size(&shown) as u64;
        shown
    }
}

fn named(name: &str, parts: Vec<Part>) -> Artifact {
    Artifact { artifact_id: name.into(), name: name.into(), parts, ..Artifact::default() }
}

fn gateway_metadata(gateway: Note) -> Option<Json> {
    #[derive(Serialize)]
    struct Metadata<'a> {
        gateway: Note<'a>,
    }
    Some(Json::of(&Metadata { gateway }))
}

fn status(state: TaskState, message: Option<Message>, gateway: Note, reason: Option<Reason>) -> Change {
    let (status, metadata) = (TaskStatus::new(state, message), gateway_metadata(gateway));
    Change::Status { update: StatusUpdate { status, metadata, ..StatusUpdate::default() }, reason }
}
