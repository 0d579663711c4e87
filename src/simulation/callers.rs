//! The simulated callers. Each does one job, on whichever replica it reaches, and repeats what got no answer.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use futures_util::StreamExt;
use http::HeaderMap;

use super::history::{CallerCall, Outcome};
use super::network::WEBHOOK_HOST;
use super::process::Process;
use super::settings::CALLERS;
use super::{World, pause};
use crate::a2a::{
    CancelTask, Error, ErrorKind, Event, GetTask, Hidden, Json, ListTasks, Message, Part, PushConfig, Request,
    Response, Role, SendRequest, Subscribe, TaskState, TaskStatus, Text, Version,
};
use crate::access::Peer;
use crate::runtime::{Call, Reply};
use crate::units::Timestamp;

/// What one caller wants of one agent or flow.
#[derive(Clone, Debug)]
pub struct Job {
    pub number: usize,
    pub caller: &'static str,
    pub agent: Text,
    pub webhook: Webhook,
    pub intent: Intent,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Intent {
    /// Follows the task to its end, and answers its questions.
    Finish,
    /// Sends the message, and is not heard of again.
    Leave,
    /// Cancels after a moment, whether or not the task has ended.
    Cancel,
    /// Asks for work that goes on until it is cancelled, and cancels after a moment.
    CancelHeld,
}

/// When the caller sets a webhook.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Webhook {
    Never,
    WithSend,
    AfterSend,
}

impl Job {
    pub fn message_id(&self) -> Text {
        format!("job-{}", self.number).into()
    }

    /// The parts of its first message, with a number that would change in a float.
    pub fn parts(&self) -> Vec<Part> {
        let text = format!(r#"{{"job":{},"hold":{},"exact":0.10}}"#, self.number, self.intent == Intent::CancelHeld);
        vec![Part::data(&text.parse::<Json>().expect("the text is JSON"))]
    }

    pub fn webhook_config(&self) -> PushConfig {
        let url = format!("https://{WEBHOOK_HOST}/{}", self.number).into();
        PushConfig { url, token: Hidden(format!("token-{}", self.number).into()), ..PushConfig::default() }
    }
}

struct Caller<'a> {
    world: &'a World,
    job: Job,
    rng: Rng,
    /// Empty until the gateway has named the task.
    task_id: Text,
    context_id: Text,
    /// The last status seen.
    status: TaskStatus,
}

/// How an attempt at a call ended.
#[derive(Clone, Copy, PartialEq)]
enum Attempt {
    /// It was answered, or refused for good.
    Final,
    /// The same call may yet get an answer.
    Repeat,
}

/// Makes up a job for `agent`, and does it. Now and then a second job joins it in its context.
pub async fn run(world: &World, agent: Text, mut rng: Rng) {
    let name = CALLERS[rng.usize(..CALLERS.len())];
    let mut first = Caller::new(world, name, &agent, rng.fork());
    first.begin().await;
    let context_id = first.context_id.clone();
    let second = async {
        if !context_id.is_empty() && rng.u8(..10) == 0 {
            let mut second = Caller { context_id, ..Caller::new(world, name, &agent, rng) };
            second.begin().await;
            second.go_on().await;
        }
    };
    futures_util::future::join(first.go_on(), second).await;
}

impl<'a> Caller<'a> {
    fn new(world: &'a World, caller: &'static str, agent: &Text, mut rng: Rng) -> Self {
        let intent = match rng.u8(..40) {
            0 => Intent::Leave,
            1..4 => Intent::Cancel,
            4..7 => Intent::CancelHeld,
            _ => Intent::Finish,
        };
        let webhook = match rng.u8(..12) {
            0..3 => Webhook::WithSend,
            3 => Webhook::AfterSend,
            _ => Webhook::Never,
        };
        let jobs = &mut world.history.lock().jobs;
        let job = Job { number: jobs.len(), caller, agent: agent.clone(), webhook, intent };
        jobs.push(job.clone());
        let (task_id, context_id, status) = Default::default();
        Self { world, job, rng, task_id, context_id, status }
    }

    /// Sends the first message, and now and then sends it again although it was answered.
    async fn begin(&mut self) {
        let (message_id, context_id, parts) = (self.job.message_id(), self.context_id.clone(), self.job.parts());
        let mut send =
            SendRequest::from(Message { message_id, context_id, role: Role::User, parts, ..Message::default() });
        if self.job.webhook == Webhook::WithSend {
            send.configuration.task_push_notification_config = Some(self.job.webhook_config().into());
        }
        self.send(&send).await;
        if self.rng.u8(..8) == 0 {
            self.send(&send).await;
        }
    }

    async fn go_on(mut self) {
        if self.task_id.is_empty() {
            return;
        }
        if self.job.webhook == Webhook::AfterSend {
            self.insist(|caller| {
                Request::CreatePushConfig(PushConfig { task_id: caller.task_id.clone(), ..caller.job.webhook_config() })
            })
            .await;
        }
        if self.rng.u8(..8) == 0 {
            self.pry().await;
        }
        match self.job.intent {
            Intent::Finish => self.finish().await,
            Intent::Leave => {}
            Intent::Cancel | Intent::CancelHeld => self.cancel().await,
        }
    }

    /// Sends a message, in any of the three ways, until it has an answer.
    async fn send(&mut self, send: &SendRequest) {
        self.insist(|caller| {
            let mut send = send.clone();
            let way = if caller.job.intent == Intent::Finish { caller.rng.u8(..3) } else { 0 };
            send.configuration.return_immediately = way == 0;
            if way == 2 { Request::SendStreaming(send) } else { Request::Send(send) }
        })
        .await;
    }

    /// Cancels once. It is for the gateway to get that to the agent.
    async fn cancel(&mut self) {
        pause(self.rng.u64(..1500)).await;
        self.insist(|caller| Request::CancelTask(CancelTask { id: caller.task_id.clone(), ..CancelTask::default() }))
            .await;
    }

    async fn finish(&mut self) {
        let mut wait = 20;
        while !self.status.state.is_terminal() {
            if let (TaskState::InputRequired, Some(question)) = (self.status.state, &self.status.message) {
                // The same question gets the same message, so the gateway can tell a repeat.
                let message_id = format!("{}-answer-{}", self.job.message_id(), question.message_id).into();
                let (task_id, parts) = (self.task_id.clone(), vec![Part::text("Yes")]);
                pause(self.rng.u64(..500)).await;
                self.send(&Message { message_id, task_id, role: Role::User, parts, ..Message::default() }.into()).await;
                if self.status.state.is_terminal() {
                    return;
                }
            }
            pause(wait).await;
            wait = (2 * wait).min(4000);
            let id = self.task_id.clone();
            let request = if self.status.state.is_settled() || self.rng.bool() {
                Request::GetTask(GetTask { id, ..GetTask::default() })
            } else {
                Request::Subscribe(Subscribe { id, ..Subscribe::default() })
            };
            self.call(self.job.caller, request).await;
        }
    }

    /// Has another caller try to read, list, cancel or continue the task.
    async fn pry(&mut self) {
        let stranger = *CALLERS.iter().find(|name| **name != self.job.caller).expect("there are several callers");
        let id = self.task_id.clone();
        let request = match self.rng.u8(..5) {
            0 => Request::GetTask(GetTask { id, ..GetTask::default() }),
            1 => Request::Subscribe(Subscribe { id, ..Subscribe::default() }),
            2 => Request::CancelTask(CancelTask { id, ..CancelTask::default() }),
            3 => Request::ListTasks(ListTasks { context_id: self.context_id.clone(), ..ListTasks::default() }),
            _ => {
                let parts = vec![Part::text("Hello")];
                Request::Send(
                    Message { message_id: "prying".into(), task_id: id, role: Role::User, parts, ..Message::default() }
                        .into(),
                )
            }
        };
        self.call(stranger, request).await;
    }

    async fn insist(&mut self, request: impl Fn(&mut Self) -> Request) {
        let mut wait = 100;
        loop {
            let request = request(self);
            match self.call(self.job.caller, request).await {
                Attempt::Repeat => pause(wait).await,
                Attempt::Final => return,
            }
            wait = (2 * wait).min(4000);
        }
    }

    /// Makes one call, and notes all that comes of it.
    async fn call(&mut self, caller: &'static str, request: Request) -> Attempt {
        let process = {
            let serving = self.world.serving.lock();
            serving.get(self.rng.usize(..serving.len().max(1))).cloned()
        };
        let Some(process) = process else { return Attempt::Repeat };
        let (operation, began) = (request.operation(), Timestamp::now());
        let (world, job) = (self.world, self.job.number);
        let note = |outcome| {
            let (process, period) = (process.number, began..=Timestamp::now());
            world.history.lock().caller_calls.push(CallerCall { job, caller, process, operation, period, outcome });
        };
        let patience = Duration::from_millis(if self.rng.u8(..10) == 0 { self.rng.u64(..300) } else { 30_000 });
        let exchange = tokio::time::timeout(patience, self.exchange(&process, caller, request, &note));
        let ended = tokio::select! {
            biased;
            () = process.gone.cancelled() => None,
            ended = exchange => ended.ok(),
        };
        match ended {
            Some(Ok(())) => Attempt::Final,
            Some(Err(error)) => {
                // tokio wakes those who wait for one `watch` in random order, so each goes on in its own millisecond.
                pause(1 + job as u64).await;
                note(Outcome::Refused(error.kind, error.message));
                // A replica may not have the newest config yet.
                let is_late = error.kind == ErrorKind::AgentNotFound && !self.task_id.is_empty();
                if error.kind == ErrorKind::Unavailable || is_late { Attempt::Repeat } else { Attempt::Final }
            }
            None => {
                note(Outcome::Disconnected);
                Attempt::Repeat
            }
        }
    }

    async fn exchange(
        &mut self,
        process: &Arc<Process>,
        caller: &'static str,
        request: Request,
        note: &impl Fn(Outcome),
    ) -> Result<(), Error> {
        let key = format!("the-api-key-of-{caller}").parse().expect("a header value");
        let headers = HeaderMap::from_iter([(http::HeaderName::from_static("x-api-key"), key)]);
        let peer = Peer { addr: ([127, 0, 0, 1], 0).into(), certificate: None };
        let principal = process.runtime.access().authenticate(&peer, &headers).await?;
        let call = Call { principal, agent: self.job.agent.clone(), version: Version::V1, headers };
        let response = match process.runtime.call(call, request).await? {
            Reply::Ready(answer) => answer.response,
            Reply::Waiting(answer) => answer.await?.response,
            Reply::Events(mut frames) => {
                while let Some(frame) = frames.next().await {
                    self.see(frame?.event, note);
                    // A subscription stays open while the task waits for its answer.
                    if self.status.state.is_interrupted() {
                        return Ok(());
                    }
                }
                note(Outcome::StreamEnded(self.status.state));
                return Ok(());
            }
        };
        match response {
            Response::Event(event) => self.see(event, note),
            Response::Task(task) => self.see(Event::Task(task), note),
            Response::Tasks(page) => page.tasks.into_iter().for_each(|task| self.see(Event::Task(task), note)),
            Response::PushConfig(_) => {}
            other => panic!("no caller asks for {other:?}"),
        }
        Ok(())
    }

    fn see(&mut self, event: Event, note: &impl Fn(Outcome)) {
        match &event {
            Event::Message(_) => self.status = TaskStatus::new(TaskState::Completed, None),
            Event::Task(task) => (self.task_id, self.context_id) = (task.id.clone(), task.context_id.clone()),
            Event::StatusUpdate(_) | Event::ArtifactUpdate(_) => {}
        }
        if let Some(status) = event.status() {
            self.status = status.clone();
        }
        note(Outcome::Saw(Box::new(event)));
    }
}
