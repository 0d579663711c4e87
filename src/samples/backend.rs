//! The eleven operations of a sample agent, over tasks in memory.

use std::collections::VecDeque;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::SystemTime;

use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, StreamExt, TryStreamExt};
use http::HeaderMap;
use http::header::AUTHORIZATION;
use indexmap::IndexMap;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::{mpsc, watch};

use super::job::{Job, Parts};
use super::list::TaskIndex;
use super::sample_task::{SampleTask, frame};
use super::{Agent, Dialect};
use crate::a2a::ErrorKind::{self, UnsupportedOperation};
use crate::a2a::{
    Answer, Error, Event, Json, PushConfig, PushConfigPage, Request, Response, SendRequest, Task, TaskState, Text,
};
use crate::access::Peer;
use crate::config::Limits;
use crate::runtime::{Frame, Reply};
use crate::server::{Arrival, Backend, BodyLimits, Card};

/// How many calls and finished tasks an agent remembers, so that it can run for ever.
const MAX_REMEMBERED: usize = 10_000;

/// One operation that a sample agent was asked for.
#[derive(Clone, Debug)]
pub struct Received {
    pub dialect: Dialect,
    pub headers: HeaderMap,
    pub request: Request,
}

pub(super) type SharedTask = Arc<Mutex<SampleTask>>;

/// A started agent's state.
pub(super) struct AgentState {
    pub agent: Agent,
    /// The card, and when it last changed.
    pub card: Mutex<(Value, SystemTime)>,
    pub received: Mutex<VecDeque<Received>>,
    pub tasks: Mutex<IndexMap<Text, SharedTask>>,
    /// Locked after `tasks`.
    pub index: Mutex<TaskIndex>,
    pub released: watch::Sender<bool>,
}

impl Backend for AgentState {
    type Caller = ();

    fn limits(&self, (): &()) -> BodyLimits {
        // Whatever a gateway lets through has to fit, with the envelope that it adds.
        let Limits { task, json_depth, body_timeout, .. } = Limits::default();
        BodyLimits { caller: self.agent.name.clone(), size: task, json_depth: json_depth * 2, timeout: body_timeout }
    }

    async fn authenticate(&self, _: &Peer, headers: &HeaderMap) -> Result<(), Error> {
        let shown = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
        match &self.agent.bearer {
            Some(token) if shown != Some(token) => {
                Err(Error::new(ErrorKind::Unauthenticated, "Wrong or missing token"))
            }
            _ => Ok(()),
        }
    }

    async fn call(&self, (): (), arrival: Arrival, request: Request) -> Result<Reply, Error> {
        let received = Received { dialect: arrival.dialect, headers: arrival.headers, request };
        self.remember(received.clone());
        self.check_dialect(received.dialect)?;
        let streams = received.request.operation().streams();
        for interceptor in &self.agent.interceptors {
            if let Some(answer) = interceptor(received.clone()).await {
                return answer.map(|response| in_place_of_agent(response, streams));
            }
        }
        if streams && !self.agent.streams {
            return Err(Error::new(UnsupportedOperation, "This agent does not stream"));
        }
        let extensions = self.activated(&received);
        Ok(with_extensions(self.carry_out(received)?, extensions))
    }

    async fn card(&self, _: Option<&str>, _: &Peer, _: &HeaderMap) -> Result<Card, Error> {
        let (card, modified) = &*self.card.lock();
        let json = card.to_string();
        let mut digest = DefaultHasher::new();
        json.hash(&mut digest);
        let etag = format!("\"{:x}\"", digest.finish()).into();
        Ok(Card { json: json.into(), etag, modified: *modified, private: false })
    }
}

impl AgentState {
    pub fn sample_tasks(&self) -> Vec<SharedTask> {
        self.tasks.lock().values().cloned().collect()
    }

    pub fn snapshots(&self) -> Vec<Task> {
        let announced =
            |sample_task: &SharedTask| Some(sample_task.lock()).filter(|it| it.is_announced()).map(|it| it.snapshot());
        self.sample_tasks().iter().filter_map(announced).collect()
    }

    fn remember(&self, call: Received) {
        let mut received = self.received.lock();
        if received.len() == MAX_REMEMBERED {
            received.pop_front();
        }
        received.push_back(call);
    }

    /// A real 0.3 agent knows nothing of version headers: to it, a 1.0 method is just unknown.
    fn check_dialect(&self, dialect: Dialect) -> Result<(), Error> {
        let kind = match dialect {
            _ if self.agent.dialects.contains(&dialect) => return Ok(()),
            Dialect::V03 => ErrorKind::VersionNotSupported,
            _ => ErrorKind::MethodNotFound,
        };
        Err(Error::new(kind, format!("This agent does not speak {dialect}")))
    }

    fn activated(&self, received: &Received) -> Vec<Text> {
        let card = &self.card.lock().0;
        let declared = card.pointer("/capabilities/extensions").and_then(Value::as_array);
        let lists = received.headers.get_all(received.dialect.version().extensions_header());
        let asked = lists.iter().filter_map(|list| list.to_str().ok()).flat_map(|list| list.split(',')).map(str::trim);
        asked.filter(|uri| declared.into_iter().flatten().any(|it| it["uri"] == *uri)).map(Text::new).collect()
    }

    fn carry_out(&self, Received { request, headers, .. }: Received) -> Result<Reply, Error> {
        let response = match request {
            Request::Send(send) => return self.send(send, headers, false),
            Request::SendStreaming(send) => return self.send(send, headers, true),
            Request::Subscribe(params) => {
                return self.with_open(&params.id, UnsupportedOperation, |it| Reply::Events(it.listen(true)));
            }
            Request::GetTask(params) => Response::Task(self.sample_task(&params.id)?.lock().snapshot()),
            Request::CancelTask(params) => self.with_open(&params.id, ErrorKind::TaskNotCancelable, |sample_task| {
                sample_task.publish(sample_task.status_update(TaskState::Canceled, None));
                sample_task.abandon();
                Response::Task(sample_task.snapshot())
            })?,
            Request::ListTasks(params) => {
                let tasks = self.tasks.lock();
                Response::Tasks(self.index.lock().list(&tasks, &params)?)
            }
            Request::CreatePushConfig(config) => {
                let config = PushConfig { id: or_fresh(&config.id), ..config };
                self.with_push_configs(&config.task_id, |all| all.insert(config.id.clone(), config.clone()))?;
                Response::PushConfig(config)
            }
            Request::GetPushConfig(params) => {
                let config = self.with_push_configs(&params.task_id, |all| all.get(&params.id).cloned())?;
                Response::PushConfig(config.ok_or_else(Error::task_not_found)?)
            }
            Request::ListPushConfigs(params) => {
                let configs = self.with_push_configs(&params.task_id, |all| all.values().cloned().collect())?;
                Response::PushConfigs(PushConfigPage { configs, ..PushConfigPage::default() })
            }
            Request::DeletePushConfig(params) => {
                self.with_push_configs(&params.task_id, |all| all.shift_remove(&params.id))?;
                Response::Empty
            }
            Request::GetExtendedCard(_) => self.extended_card()?,
        };
        Ok(Reply::Ready(response.into()))
    }

    fn send(&self, request: SendRequest, headers: HeaderMap, streaming: bool) -> Result<Reply, Error> {
        let blocking = !request.configuration.return_immediately;
        let (sample_task, events) = if request.message.task_id.is_empty() {
            self.begin(request, headers, streaming)
        } else {
            let id = request.message.task_id.clone();
            let events = self.with_open(&id, UnsupportedOperation, |sample_task| {
                sample_task.follow_up(request.message);
                sample_task.listen(streaming || !blocking)
            })?;
            (self.sample_task(&id)?, events)
        };
        Ok(if streaming {
            Reply::Events(events)
        } else {
            Reply::Waiting(result(sample_task, events, blocking).boxed())
        })
    }

    fn begin(&self, mut request: SendRequest, headers: HeaderMap, streaming: bool) -> (SharedTask, Events) {
        let message = &mut request.message;
        (message.task_id, message.context_id) = (or_fresh(""), or_fresh(&message.context_id));
        let (sender, inbox) = mpsc::unbounded_channel();
        let sample_task = Arc::new(Mutex::new(SampleTask::new(message, sender)));
        let events = sample_task.lock().listen(streaming);
        {
            let mut tasks = self.tasks.lock();
            if tasks.len().is_multiple_of(MAX_REMEMBERED) && tasks.len() > MAX_REMEMBERED {
                let mut old = 0..tasks.len() - MAX_REMEMBERED;
                tasks.retain(|_, sample_task| old.next().is_none() || !sample_task.lock().state().is_terminal());
                *self.index.lock() = TaskIndex::default();
            }
            tasks.insert(message.task_id.clone(), sample_task.clone());
        }
        let released = self.released.subscribe();
        let job =
            Job(Arc::new(Parts { request, headers, sample_task: sample_task.clone(), inbox: inbox.into(), released }));
        let script = (self.agent.script)(job.clone());
        let running = tokio::spawn(script.map(move |()| job.status(TaskState::Completed, "")));
        sample_task.lock().script = Some(running.abort_handle());
        (sample_task, events)
    }

    fn extended_card(&self) -> Result<Response, Error> {
        let edit = self.agent.extended_card.as_ref();
        let edit = edit.ok_or_else(|| Error::new(UnsupportedOperation, "This agent has no extended card"))?;
        let mut card = self.card.lock().0.clone();
        edit(&mut card);
        Ok(Response::Card(Json::of(&card)))
    }

    fn sample_task(&self, id: &str) -> Result<SharedTask, Error> {
        let sample_task = self.tasks.lock().get(id).cloned();
        sample_task.filter(|sample_task| sample_task.lock().is_announced()).ok_or_else(Error::task_not_found)
    }

    /// Acts on a task that has not ended, and gives an error of the kind `ended` for one that has.
    fn with_open<T>(&self, id: &str, ended: ErrorKind, act: impl FnOnce(&mut SampleTask) -> T) -> Result<T, Error> {
        let sample_task = self.sample_task(id)?;
        let mut sample_task = sample_task.lock();
        if sample_task.state().is_terminal() {
            return Err(Error::new(ended, format!("The task is already {}", sample_task.state())));
        }
        Ok(act(&mut sample_task))
    }

    fn with_push_configs<T>(
        &self,
        id: &str,
        act: impl FnOnce(&mut IndexMap<Text, PushConfig>) -> T,
    ) -> Result<T, Error> {
        if !self.agent.push_configs {
            return Err(Error::new(ErrorKind::PushNotSupported, "This agent sends no push notifications"));
        }
        Ok(act(&mut self.sample_task(id)?.lock().push_configs))
    }
}

type Events = BoxStream<'static, Result<Frame, Error>>;

/// The result of a send: its first event or, if it blocks, the task once that has ended or waits for its caller.
async fn result(sample_task: SharedTask, mut events: Events, blocking: bool) -> Result<Answer, Error> {
    while let Some(Frame { event, .. }) = events.try_next().await? {
        if !blocking || matches!(event, Event::Message(_)) {
            return Ok(Response::Event(event).into());
        }
        if event.status().is_some_and(|status| status.state.is_settled()) {
            break;
        }
    }
    Ok(Response::Event(Event::Task(sample_task.lock().snapshot())).into())
}

/// An interceptor's answer. To a streaming call, an event is a stream of one.
fn in_place_of_agent(response: Response, streams: bool) -> Reply {
    match response {
        Response::Event(event) if streams => Reply::Events(stream::iter([Ok(frame(1, event, true))]).boxed()),
        response => Reply::Ready(response.into()),
    }
}

fn with_extensions(reply: Reply, mut extensions: Vec<Text>) -> Reply {
    match reply {
        _ if extensions.is_empty() => reply,
        Reply::Ready(answer) => Reply::Ready(Answer { extensions, ..answer }),
        Reply::Waiting(answer) => Reply::Waiting(answer.map(|answer| Ok(Answer { extensions, ..answer? })).boxed()),
        Reply::Events(frames) => Reply::Events(
            frames.map_ok(move |frame| Frame { extensions: std::mem::take(&mut extensions), ..frame }).boxed(),
        ),
    }
}

fn or_fresh(id: &str) -> Text {
    if id.is_empty() { uuid::Uuid::new_v4().to_string().into() } else { id.into() }
}
