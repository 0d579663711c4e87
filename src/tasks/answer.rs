//! The one definition of a task's answer. Flows, contracts, probes, commands and the console all use it.

use super::TaskRecord;
use crate::a2a::{Artifact, Message, Part, Role, Task};

/// The text of the part that a view leaves in place of text.
pub const TEXT_WITHHELD: &str = "[text withheld by the gateway's view]";
/// The text of the part that a view leaves in place of data.
pub const DATA_WITHHELD: &str = "[data withheld by the gateway's view]";
/// The text of the part that a view leaves in place of a file.
pub const FILE_WITHHELD: &str = "[file withheld by the gateway's view]";

/// The name, and the id, of the artifact with a flow's result.
pub const RESULT_ARTIFACT: &str = "result";
/// The name, and the id, of the artifact that lists a flow's branches.
pub const BRANCHES_ARTIFACT: &str = "branches";

/// The `result` artifact, if these are the artifacts of a flow (of this gateway or of another).
fn flow_result<'a>(artifacts: &[&'a Artifact]) -> Option<&'a Artifact> {
    let find = |id| artifacts.iter().copied().find(|artifact| artifact.artifact_id == id);
    find(BRANCHES_ARTIFACT).and(find(RESULT_ARTIFACT))
}

/// Whether `part` is a view's notice, and so not something that an agent said.
pub fn is_notice(part: &Part) -> bool {
    matches!(part.as_text(), Some(TEXT_WITHHELD | DATA_WITHHELD | FILE_WITHHELD))
}

/// The artifact or the message that holds a task's answer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TaskAnswer<'a> {
    Artifact(&'a Artifact),
    Message(&'a Message),
}

impl<'a> TaskAnswer<'a> {
    /// The last artifact with data or text, else the status message, else the agent's last message
    /// since the caller's. A closing remark such as "Done." counts only if nothing else was said.
    /// A flow's answer is its result.
    pub fn find(
        artifacts: impl DoubleEndedIterator<Item = &'a Artifact>,
        status_message: Option<&'a Message>,
        history: impl DoubleEndedIterator<Item = &'a Message>,
    ) -> Option<Self> {
        let artifacts: Vec<_> = artifacts.collect();
        if let Some(result) = flow_result(&artifacts) {
            return Some(Self::Artifact(result));
        }
        let has_artifact = artifacts.iter().any(|artifact| !artifact.parts.is_empty());
        let mut artifacts = artifacts.into_iter().rev().map(Self::Artifact).filter(Self::has_content).peekable();
        let mut remark = None;
        while let Some(artifact) = artifacts.next() {
            let is_remark = artifact.is_closing_remark() || artifacts.peek().is_some() && artifact.is_sign_off();
            if !is_remark {
                return Some(artifact);
            }
            remark.get_or_insert(artifact);
        }
        if let Some(message) = status_message.map(Self::Message).filter(Self::has_content) {
            if !message.is_closing_remark() {
                return Some(message);
            }
            remark.get_or_insert(message);
        }
        // If the agent puts text in artifacts, its history holds only progress notes, so it is not searched.
        if matches!(remark, Some(Self::Artifact(_))) {
            return remark;
        }
        let has_other_output = has_artifact || remark.is_some();
        let latest_turn = history.rev().take_while(|message| message.role != Role::User);
        for said in latest_turn.map(Self::Message).filter(Self::has_content) {
            if said.is_closing_remark() {
                remark.get_or_insert(said);
            } else if said.trails_off() || has_other_output && said.tells_progress() {
                break;
            } else {
                return Some(said);
            }
        }
        remark
    }

    /// The answer in a snapshot.
    pub fn of(task: &'a Task) -> Option<Self> {
        Self::find(task.artifacts.iter(), task.status.message.as_ref(), task.history.iter())
    }

    /// Its parts.
    pub fn parts(&self) -> &'a [Part] {
        match self {
            Self::Artifact(artifact) => &artifact.parts,
            Self::Message(message) => &message.parts,
        }
    }

    /// Its text. An artifact's parts are chunks of one text, and a message's parts are lines.
    pub fn text(&self) -> String {
        let separator = if matches!(self, Self::Artifact(_)) { "" } else { "\n" };
        self.texts().collect::<Vec<_>>().join(separator)
    }

    fn texts(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        self.parts().iter().filter(|part| !is_notice(part)).filter_map(Part::as_text)
    }

    fn has_data(&self) -> bool {
        self.parts().iter().any(|part| part.as_data().is_some())
    }

    /// Whether it says more than that the work has ended.
    pub(super) fn is_substantial(&self) -> bool {
        self.has_content() && !self.is_closing_remark()
    }

    fn has_content(&self) -> bool {
        self.has_data() || self.texts().any(|text| !text.trim().is_empty())
    }

    /// The text, if that is all there is and it is no longer than a short sentence.
    fn short_text(&self) -> Option<String> {
        const LONGEST: usize = 120;
        (!self.has_data() && self.texts().map(str::len).sum::<usize>() <= LONGEST).then(|| self.text())
    }

    /// Whether it says only that the work has ended. One bare word in lower case, such as `completed`, is a value.
    pub(super) fn is_closing_remark(&self) -> bool {
        const FILLER: &str = "all am and any anything been can else execution further has have help here i if is job know let \
                              m me more need now ok okay processing questions request run s successfully task thank thanks \
                              that the there ve was with work you your";
        let Some(text) = self.short_text().filter(|text| !text.trim().chars().all(char::is_lowercase)) else {
            return false;
        };
        let text = text.to_lowercase();
        let first_sentence = text.split_inclusive(['.', '!', '?']).next().unwrap_or_default();
        !first_sentence.contains(['?', '{', '['])
            && words(first_sentence).any(|word| ENDED.contains(&word))
            && words(&text).all(|word| ENDED.contains(&word) || FILLER.split(' ').any(|filler| filler == word))
    }

    /// Whether it is a sentence such as "Review complete.", which is an answer only if no other came before it.
    fn is_sign_off(&self) -> bool {
        let Some(text) = self.short_text().map(|text| text.to_lowercase()) else { return false };
        let words: Vec<_> = words(&text).collect();
        let names_work = |word: &str| {
            word.chars().all(char::is_alphabetic) && !["not", "never", "partly", "partially"].contains(&word)
        };
        text.trim_end().ends_with(['.', '!'])
            && matches!(words[..], [work, ended] | [work, "is", ended] if names_work(work) && ENDED.contains(&ended))
    }

    /// Whether it is a line such as "Looking up the order...".
    fn trails_off(&self) -> bool {
        self.short_text().is_some_and(|text| text.trim_end().ends_with("...") || text.trim_end().ends_with('…'))
    }

    /// Whether it begins as "Sending the email" or "Step 3" does.
    fn tells_progress(&self) -> bool {
        self.short_text().is_some_and(|text| {
            words(&text).next().is_some_and(|first| first.ends_with("ing") || first.eq_ignore_ascii_case("step"))
        })
    }
}

const ENDED: [&str; 4] = ["done", "complete", "completed", "finished"];

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty())
}

impl TaskRecord {
    /// The task's answer, if the agent gave one.
    pub fn answer(&self) -> Option<TaskAnswer<'_>> {
        // A progress note can be the answer only if the agent made no artifact, not even a file.
        let with_notes = self.artifacts().all(|artifact| artifact.parts.is_empty());
        TaskAnswer::find(self.artifacts(), self.status_message(), self.history_with(with_notes))
    }

    /// Whether the answer is a flow's result, whose data holds the actual answer in `value`.
    pub fn is_flow_result(&self) -> bool {
        flow_result(&Vec::from_iter(self.artifacts())).is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::a2a::{TaskState, TaskStatus};

    /// History lines that begin with `>` are the caller's.
    fn answer(artifacts: &[&str], status: Option<&str>, history: &[&str]) -> Option<String> {
        let message = |text: &str| {
            Message::new(if text.starts_with('>') { Role::User } else { Role::Agent }, vec![Part::text(text)])
        };
        let artifact = |text: &&str| Artifact { parts: vec![Part::text(*text)], ..Artifact::default() };
        let task = Task {
            artifacts: artifacts.iter().map(artifact).collect(),
            status: TaskStatus::new(TaskState::Completed, status.map(message)),
            history: history.iter().copied().map(message).collect(),
            ..Task::default()
        };
        TaskAnswer::of(&task).map(|answer| answer.text())
    }

    #[test]
    fn artifacts_come_before_the_status_and_the_history() {
        assert_eq!(answer(&["draft", "pong"], Some("bye"), &["> ping", "note"]).unwrap(), "pong");
        assert_eq!(answer(&[" ", TEXT_WITHHELD], Some("pong"), &["> ping", "note"]).unwrap(), "pong");
        assert_eq!(answer(&[], None, &["> ping", "note", "pong"]).unwrap(), "pong");
    }

    #[test]
    fn a_closing_remark_counts_only_when_nothing_else_was_said() {
        for remark in [
            "Done.",
            "**All done!**",
            "Task completed successfully",
            "I've finished, thanks.",
            "Done. Let me know if you need anything else.",
        ] {
            assert_eq!(answer(&["approve", remark], None, &[]).unwrap(), "approve");
            assert_eq!(answer(&[remark], Some("approve"), &[]).unwrap(), "approve");
            assert_eq!(answer(&[], Some(remark), &["> ping", "approve"]).unwrap(), "approve");
            assert_eq!(answer(&[], Some(remark), &["> ping", "Looking..."]).unwrap(), remark);
            assert_eq!(answer(&[remark], None, &["> ping", "Step 1 of 1"]).unwrap(), remark);
        }
        assert_eq!(answer(&["approve", "Review complete."], None, &[]).unwrap(), "approve");
        assert_eq!(answer(&["Order completed."], Some("Looked it up."), &[]).unwrap(), "Order completed.");
        assert_eq!(answer(&[], Some("Done."), &["> ping", "Sending the email"]).unwrap(), "Done.");
        for real in ["completed", "Not done.", "Done: 42", "OK", "Done?", r#"["done"]"#] {
            assert_eq!(answer(&["reasoning", real], None, &[]).unwrap(), real);
        }
    }

    #[test]
    fn a_flows_answer_is_its_result() {
        let artifact =
            |id: &str| Artifact { artifact_id: id.into(), parts: vec![Part::text(id)], ..Artifact::default() };
        let task = Task { artifacts: ["result", "branches"].map(artifact).into(), ..Task::default() };
        assert_eq!(TaskAnswer::of(&task).unwrap().text(), "result");
    }

    #[test]
    fn an_earlier_turn_or_a_progress_note_is_no_answer() {
        assert_eq!(answer(&[], None, &["> order", "Which size?", "> large"]), None);
        assert_eq!(answer(&[], None, &["> ping", "Thinking…"]), None);
    }
}
