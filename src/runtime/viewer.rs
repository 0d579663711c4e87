//! Turns a task's log, as it grows, into the frames of one caller's stream.

use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream};

use super::Frame;
use super::reader::{LogCursor, Reader};
use crate::a2a::{Error, Event, TaskState, Text};
use crate::access::Permit;
use crate::tasks::TaskRecord;

/// Gives the first event of a stream, with the reader that stands just past it.
type Opening = BoxFuture<'static, Result<(Box<Reader>, Event, Vec<Text>), Error>>;

/// The caller at the end of a stream. It owns the stream's permit.
pub(super) struct Viewer {
    pub _permit: Permit,
    /// The states whose events end the stream.
    pub ends: fn(TaskState) -> bool,
    /// Whether a first Task that waits for its caller ends the stream too.
    pub opens_settled: bool,
}

enum Stage {
    Opening(Opening),
    /// The record holds the task's ids alone, so that a stream's memory does not grow with its task.
    Following(LogCursor, Box<TaskRecord>),
}

impl Viewer {
    pub fn frames(
        self,
        opening: Opening,
        revoked: BoxFuture<'static, Error>,
    ) -> BoxStream<'static, Result<Frame, Error>> {
        let frames = stream::unfold(Some((self, Stage::Opening(opening), revoked)), |state| async move {
            let (viewer, stage, mut revoked) = state?;
            let next = tokio::select! {
                biased;
                error = &mut revoked => Err(error),
                next = viewer.next(stage) => next,
            };
            Some(match next {
                Ok((frame, _)) if frame.last => (Ok(frame), None),
                Ok((frame, stage)) => (Ok(frame), Some((viewer, stage, revoked))),
                Err(error) => (Err(error), None),
            })
        });
        frames.boxed()
    }

    async fn next(&self, stage: Stage) -> Result<(Frame, Stage), Error> {
        match stage {
            Stage::Opening(opening) => {
                let (reader, event, extensions) = opening.await?;
                let last = event
                    .status()
                    .is_none_or(|status| status.state.is_terminal() || self.opens_settled && status.state.is_settled());
                let frame = Frame { id: reader.record().summary().version, event, last, extensions };
                let ids = Box::new(reader.record().blank());
                Ok((frame, Stage::Following(reader.cursor, ids)))
            }
            Stage::Following(mut cursor, ids) => loop {
                cursor.wait().await?;
                if let Some((id, event)) = cursor.take().and_then(|entry| Some((entry.seq, ids.event(&entry)?))) {
                    let last = event.status().is_some_and(|status| (self.ends)(status.state));
                    return Ok((Frame { id, event, last, extensions: Vec::new() }, Stage::Following(cursor, ids)));
                }
            },
        }
    }
}
