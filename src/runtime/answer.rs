//! Answers a send or a subscription from the committed log.

use std::sync::Arc;

use futures_util::FutureExt;

use super::admission::Admitted;
use super::query::history_length;
use super::reader::Reader;
use super::viewer::Viewer;
use super::{Call, Reply, Runtime, headers};
use crate::a2a::{Answer, Error, ErrorKind, Event, Response, SendRequest, Subscribe, Task, TaskState, Text, Version};
use crate::tasks::{Change, Entry, TaskRecord};

impl Runtime {
    pub(super) async fn send(&self, call: Call, request: SendRequest) -> Result<Reply, Error> {
        let history = history_length(request.configuration.history_length)?;
        let immediately = request.configuration.return_immediately;
        let Admitted { mut reader, turn } = self.admit(&call, request).await?;
        if immediately {
            reader.catch_up();
            return Ok(Reply::Ready(Response::Event(Event::Task(reader.record().task(history))).into()));
        }
        let revoked = self.revocation(call, reader.record());
        let answer = async move {
            let at_rest = |record: &TaskRecord| {
                let state = record.summary().state;
                let answered = record.turns().get(turn).is_some_and(|turn| turn.is_done() && !turn.awaits_reply());
                (state.is_terminal() || answered && (state.is_settled() || is_taskless(record, turn))).then_some(())
            };
            tokio::select! {
                biased;
                error = revoked => return Err(error),
                waited = reader.until(at_rest) => ignore_stop(waited)?,
            }
            let (event, extensions) = first_event(reader.record(), turn, |record| record.whole_task(history))?;
            Ok(Answer { response: Response::Event(event), extensions })
        };
        Ok(Reply::Waiting(answer.boxed()))
    }

    pub(super) async fn send_streaming(&self, call: Call, request: SendRequest) -> Result<Reply, Error> {
        let history = history_length(request.configuration.history_length)?;
        let permit = self.access().stream_permit(&call.principal)?;
        let Admitted { mut reader, turn } = self.admit(&call, request).await?;
        let revoked = self.revocation(call, reader.record());
        let opening = async move {
            ignore_stop(until_answered(&mut reader, turn).await)?;
            let (event, extensions) = first_event(reader.record(), turn, |record| record.task(history))?;
            Ok((reader, event, extensions))
        };
        let viewer = Viewer { _permit: permit, ends: TaskState::is_settled, opens_settled: true };
        Ok(Reply::Events(viewer.frames(opening.boxed(), revoked.boxed())))
    }

    pub(super) async fn subscribe(&self, call: Call, request: Subscribe) -> Result<Reply, Error> {
        let permit = self.access().stream_permit(&call.principal)?;
        let mut reader = self.own_reader(&call, &request.id).await?;
        if let Some(id) = headers::last_event_id(&call.headers) {
            let seq = id.parse().ok();
            while Some(reader.record().summary().version) != seq {
                reader.step().ok_or_else(|| Error::invalid("Last-Event-ID is not the id of an event of this task"))?;
            }
        } else {
            reader.catch_up();
            let state = reader.record().summary().state;
            if state.is_terminal() {
                return Err(Error::new(
                    ErrorKind::UnsupportedOperation,
                    format!("The task is {state}, so it has no more events"),
                ));
            }
        }
        // A 0.3 client stops reading at `final`, which the next question carries.
        let ends = if call.version == Version::V03 { TaskState::is_settled } else { TaskState::is_terminal };
        let event = Event::Task(reader.record().task(None));
        let revoked = self.revocation(call, reader.record());
        let opening = std::future::ready(Ok((reader, event, Vec::new())));
        let viewer = Viewer { _permit: permit, ends, opens_settled: false };
        Ok(Reply::Events(viewer.frames(opening.boxed(), revoked.boxed())))
    }

    /// Resolves once the caller may no longer hear from this agent.
    fn revocation(&self, call: Call, task: &TaskRecord) -> impl Future<Output = Error> + use<> {
        let (runtime, principal) = (self.clone(), call.principal);
        let (agent, revision) = (task.header().agent.clone(), self.directory().revision_of(task.header()));
        async move { runtime.access().revoked(&principal, &agent, revision).await }
    }
}

/// When the gateway stops, a caller who waits gets the task as it stands, and so its id.
fn ignore_stop(waited: Result<(), Error>) -> Result<(), Error> {
    waited.or_else(|error| if error.kind == ErrorKind::Unavailable { Ok(()) } else { Err(error) })
}

/// Whether a turn was answered with an error or a bare Message.
fn is_taskless(record: &TaskRecord, turn: usize) -> bool {
    record.turns().get(turn).is_some_and(|turn| turn.refusal().is_some() || turn.reply().is_some())
}

/// Reads on until the agent has answered the turn, but not past an end that comes first: a stream
/// shows that as an event.
async fn until_answered(reader: &mut Reader, turn: usize) -> Result<(), Error> {
    let is_end =
        |entry: Arc<Entry>| matches!(&entry.change, Change::Status { update, .. } if update.status.state.is_terminal());
    loop {
        let record = reader.record();
        let turn = record.turns().get(turn);
        let awaits_reply = turn.is_some_and(|turn| turn.awaits_reply());
        if record.summary().state.is_terminal() || turn.is_some_and(|turn| turn.is_done()) && !awaits_reply {
            return Ok(());
        }
        reader.cursor.wait().await?;
        if !awaits_reply && reader.cursor.peek().is_some_and(is_end) {
            return Ok(());
        }
        reader.step();
    }
}

/// What a caller is told first about its turn: the agent's error, its bare Message, or the task.
fn first_event(
    record: &TaskRecord,
    turn: usize,
    task: impl FnOnce(&TaskRecord) -> Task,
) -> Result<(Event, Vec<Text>), Error> {
    let turn = record.turns().get(turn);
    if let Some(error) = turn.and_then(|turn| turn.refusal()) {
        return Err(error.clone());
    }
    let event = match turn.and_then(|turn| turn.reply()) {
        Some(reply) => {
            let mut reply = record.address(reply.clone());
            if record.summary().remote.task_id.is_empty() {
                // A client that saw a task id would try to continue a task that is over.
                reply.task_id = Text::default();
            }
            Event::Message(reply)
        }
        None => Event::Task(task(record)),
    };
    Ok((event, turn.map(|turn| turn.activated().to_vec()).unwrap_or_default()))
}
