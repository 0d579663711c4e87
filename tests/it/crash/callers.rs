//! Callers that see one task through, on whichever gateway answers, and note all they are told.

use std::time::{Duration, Instant};

use a2a_gateway::internals::a2a::{
    CancelTask, ErrorKind, GetTask, Message, PushConfig, Request, Response, SendRequest, Subscribe, Task, TaskState,
    Text,
};
use fastrand::Rng;
use serde_json::Value;

use super::agents::{AGENTS, FLOW, Key, Partners};
use super::cluster::Cluster;
use crate::support::{IntoMessage, TaskExt};

/// How long a task may take, through any number of takeovers, before it counts as stuck.
pub const TIMEOUT: Duration = Duration::from_secs(240);

/// How long a caller waits for one gateway before it tries another.
const ATTEMPT: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Style {
    Blocking,
    Stream,
    Poll,
    Ask,
    Flow,
    Webhook,
    Cancel,
}

use Style::*;

/// One task, as its caller knows it.
#[derive(Clone, Debug)]
pub struct Job {
    /// Also the text and the id of its message.
    pub name: String,
    pub style: Style,
    pub agent: &'static str,
    /// Empty until a gateway acknowledges the task.
    pub id: Text,
    /// What the caller was told, in order.
    pub told: Vec<Told>,
    /// After it was acknowledged, a gateway did not know the task or named another.
    pub denied: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Told {
    pub state: TaskState,
    pub reason: String,
    pub output: String,
    /// The values of a flow's branches.
    pub values: Vec<String>,
    /// The agent and the outcome of each branch of a flow that has failed.
    pub branches: Vec<(String, String)>,
}

impl Job {
    pub fn key(&self) -> Key {
        (self.agent, self.name.clone())
    }

    pub fn state(&self) -> TaskState {
        self.told.last().map_or(TaskState::Unspecified, |told| told.state)
    }

    /// The reason why the gateway ended the task, or else its state.
    pub fn outcome(&self) -> String {
        let reason = self.told.last().map(|told| told.reason.clone());
        reason.filter(|reason| !reason.is_empty()).unwrap_or_else(|| self.state().to_string())
    }

    fn note(&mut self, task: &Task) {
        self.denied |= !self.id.is_empty() && self.id != task.id;
        self.id.clone_from(&task.id);
        let result = (self.style == Flow && task.state() == TaskState::Completed).then(|| task.data("result"));
        let values = result.iter().flat_map(|result| result["value"].as_array().unwrap()).filter_map(Value::as_str);
        let values = values.map(|text| text.replace('\n', "")).collect();
        let report = (self.style == Flow && task.state() == TaskState::Failed).then(|| task.data("branches"));
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        let branches = report.iter().flat_map(|report| report["branches"].as_array().unwrap());
        let branches =
            branches.map(|it| (text(&it["agent"]), text(it.get("reason").unwrap_or(&it["state"])))).collect();
        self.told.push(Told { state: task.state(), reason: task.reason(), output: task.output(), values, branches });
    }
}

pub struct Caller<'a> {
    cluster: &'a Cluster,
    partners: &'a Partners,
    rng: Rng,
    job: Job,
}

impl<'a> Caller<'a> {
    pub fn new(cluster: &'a Cluster, partners: &'a Partners, seed: u64, number: u64) -> Self {
        // Seven styles and four agents: any 28 jobs in a row have every pairing.
        let style = [Blocking, Stream, Poll, Ask, Flow, Webhook, Cancel][number as usize % 7];
        let agent = if style == Flow { FLOW } else { AGENTS[number as usize % AGENTS.len()] };
        let job =
            Job { name: format!("{number}-{style:?}"), style, agent, id: "".into(), told: Vec::new(), denied: false };
        Self { rng: Rng::with_seed(seed << 32 | number), ..Self::resume(cluster, partners, job) }
    }

    pub fn resume(cluster: &'a Cluster, partners: &'a Partners, job: Job) -> Self {
        Self { cluster, partners, rng: Rng::with_seed(job.told.len() as u64), job }
    }

    /// Until the task ends. Whatever gets no answer is sent again, unchanged.
    pub async fn work(mut self) -> Job {
        let deadline = Instant::now() + TIMEOUT;
        let mut pause = Duration::from_millis(20);
        while !self.job.state().is_terminal() && !self.job.denied && Instant::now() < deadline {
            let (request, before) = (self.next_request(), self.job.state());
            let _ = tokio::time::timeout(ATTEMPT, self.attempt(&request)).await;
            if self.job.state() == before {
                tokio::time::sleep(pause).await;
                pause = (pause * 2).min(Duration::from_secs(1));
            }
        }
        self.job
    }

    pub async fn read_again(mut self) -> Job {
        let (told, deadline) = (self.job.told.len(), Instant::now() + TIMEOUT);
        while self.job.told.len() == told && !self.job.denied && !self.job.id.is_empty() && Instant::now() < deadline {
            self.attempt(&self.get()).await;
        }
        self.job
    }

    fn get(&self) -> Request {
        Request::GetTask(GetTask { id: self.job.id.clone(), ..Default::default() })
    }

    fn next_request(&mut self) -> Request {
        let Job { name, style, id, .. } = &self.job;
        let send = |text: &str| {
            SendRequest::from(Message { message_id: text.into(), task_id: id.clone(), ..text.into_message() })
        };
        if id.is_empty() {
            let mut send = send(name);
            send.configuration.return_immediately = matches!(style, Poll | Webhook | Cancel);
            let webhook =
                || PushConfig { url: format!("{}/{name}", self.partners.webhook).into(), ..Default::default() };
            send.configuration.task_push_notification_config = (*style == Webhook).then(webhook).map(Box::new);
            return if matches!(style, Stream | Flow) { Request::SendStreaming(send) } else { Request::Send(send) };
        }
        // The others are refused once the task has ended, so a caller also has to look.
        match style {
            _ if self.rng.u8(..3) == 0 => self.get(),
            Ask if self.job.state() == TaskState::InputRequired => Request::Send(send(&format!("{name} answer"))),
            Stream | Flow => Request::Subscribe(Subscribe { id: id.clone(), ..Default::default() }),
            Cancel => Request::CancelTask(CancelTask { id: id.clone(), ..Default::default() }),
            _ => self.get(),
        }
    }

    async fn attempt(&mut self, request: &Request) {
        let client = self.cluster.client(self.rng.usize(..), self.job.agent);
        let Some(mut events) = client.attempt(request).await else { return };
        while let Some(item) = events.next_response().await {
            match item {
                Ok(Response::Task(task)) => self.job.note(&task),
                Ok(Response::Event(event)) => {
                    events.seen.push(event);
                    self.job.note(&events.task());
                }
                Ok(other) => panic!("{request:?} was answered with {other:?}"),
                Err(error) => self.job.denied |= error.kind == ErrorKind::TaskNotFound,
            }
        }
    }
}
