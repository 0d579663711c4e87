//! The request for each call that a relay asks for, in the agent's ids.

use super::send::TurnDelivery;
use super::{Mode, Relay};
use crate::a2a::{CancelTask, GetTask, ListTasks, Request, SendRequest, Subscribe, Text};
use crate::tasks::{CallKind, Cancel, TaskRecord};

/// How much history is asked for by name. Some agents refuse a larger number.
const LAST_MESSAGES: i32 = 10;

impl Relay {
    /// `context_id` is what a first message calls its context; empty lets the agent open one. A message's
    /// references to other tasks are left as they are.
    pub fn request(&mut self, record: &TaskRecord, call_kind: CallKind, context_id: &Text) -> Request {
        let id = record.remote().task_id.clone();
        match call_kind {
            CallKind::Send => Request::Send(self.send_request(record, context_id, self.policy.mode != Mode::Blocking)),
            CallKind::SideSend => Request::Send(self.send_request(record, context_id, true)),
            CallKind::SendStream => Request::SendStreaming(self.send_request(record, context_id, false)),
            CallKind::Subscription => Request::Subscribe(Subscribe { id, ..Subscribe::default() }),
            CallKind::Poll => {
                let history_length = self.wants_history().then_some(LAST_MESSAGES);
                Request::GetTask(GetTask { id, history_length, ..GetTask::default() })
            }
            CallKind::List => match &mut self.delivery {
                TurnDelivery::Searching(search) => Request::ListTasks(search.request(context_id)),
                _ => Request::ListTasks(ListTasks::default()),
            },
            CallKind::Cancel => {
                let metadata = match record.cancel() {
                    Cancel::Requested(metadata) => metadata.clone(),
                    Cancel::No | Cancel::Owed => None,
                };
                Request::CancelTask(CancelTask { id, metadata, ..CancelTask::default() })
            }
        }
    }

    fn send_request(&mut self, record: &TaskRecord, context_id: &Text, return_immediately: bool) -> SendRequest {
        let (turn, remote) = (record.pending_turns()[0].turn(), record.remote());
        let mut request = turn.request.clone();
        request.configuration.return_immediately = return_immediately;
        request.message.message_id = self.recorder.next_message_id(record);
        request.message.task_id.clone_from(&remote.task_id);
        request.message.context_id.clone_from(if remote.context_id.is_empty() {
            context_id
        } else {
            &remote.context_id
        });
        request
    }
}
