//! Whether a message may become a task or a turn, and the start of either.

use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, oneshot};

use super::journal::{FirstCommit, Journal};
use super::limiter::AgentPermit;
use super::live_log::LiveLog;
use super::reader::{Reader, stopping};
use super::{Call, Runtime, driver, headers, validity};
use crate::a2a::{Error, ErrorKind, Message, PushConfig, SendRequest, Text};
use crate::access::{Permit, Principal};
use crate::store::{Committed, Filter};
use crate::tasks::{
    Command, Draft, IdempotencyKey, Kind, Lineage, MAX_PENDING_TURNS, TaskHeader, TaskId, TaskRecord, Turn,
};
use crate::units::Timestamp;

const MAX_REFERENCES: usize = 100;
/// How long a new task may wait for a place. A burst is then served, and callers that retry at once
/// cannot keep the gateway busy with nothing but refusing them.
const ADMISSION_TIMEOUT: Duration = Duration::from_millis(500);
/// A large message takes more places, so that what waits for the disk is bounded in bytes too.
const BYTES_PER_PLACE: usize = 256 << 10;

/// A message that is on record, and where to read what comes of it.
pub(super) struct Admitted {
    pub reader: Box<Reader>,
    /// The number of its turn.
    pub turn: usize,
}

impl Runtime {
    /// Records a caller's message, as a new task or as a turn of one.
    pub(super) async fn admit(&self, call: &Call, mut request: SendRequest) -> Result<Admitted, Error> {
        validity::check_send(&mut request, call.version)?;
        let hops = self.hops(call)?;
        if !request.message.reference_task_ids.is_empty() {
            Box::pin(self.check_references(call, &request.message)).await?;
        }
        let webhook = request.configuration.task_push_notification_config.take();
        if !request.message.task_id.is_empty() {
            return Box::pin(self.admit_turn(call, request, webhook)).await;
        }
        let (owner, context_id) = (call.principal.owner(), request.message.context_id.clone());
        if owner.anonymous && !context_id.is_empty() {
            Box::pin(self.check_anonymous_context(call, &context_id)).await?;
        }
        let now = Timestamp::now();
        let id = TaskId::generate(now);
        let sealed = match &webhook {
            Some(config) => Some(Box::pin(self.seal_webhook(PushConfig::clone(config), id, call.version)).await?),
            None => None,
        };
        // After all that can be slow, so that no place is held for long, and before all that costs CPU.
        let admitting = self.acquire_admission(request.message.size()).await?;

        let repeat = self.idempotency_key(call, &request);
        let kind = self.kind_of(&call.agent);
        let turn =
            self.turn(&call.agent, kind, repeat.unwrap_or_else(IdempotencyKey::unique), request, &call.headers)?;
        let opens_context = context_id.is_empty();
        let header = TaskHeader {
            id,
            owner: owner.clone(),
            agent: call.agent.clone(),
            kind,
            revision: None,
            context_id: if opens_context { id.new_context() } else { context_id },
            opens_context,
            lineage: None,
            trace: headers::trace(&call.headers),
            hops,
        };
        let mut draft = Box::new(Draft::create(header, turn, now));
        if let Some((id, change)) = sealed {
            draft.apply_command(Command::Webhook(id, change), now);
        }
        let mut reader = self.launch(draft, repeat, Some(&call.principal), Some(admitting)).await?;
        if let Some(config) = webhook
            && reader.record().summary().id != id
        {
            // The send was a repeat, so the draft with its webhook was dropped.
            let webhook = Box::pin(self.set_webhook(&mut reader, *config, call.version)).await?;
            Box::pin(self.tell_after_repeat(&mut reader, webhook)).await?;
        }
        Ok(Admitted { reader, turn: 0 })
    }

    /// Records a message for a task that exists.
    async fn admit_turn(
        &self,
        call: &Call,
        request: SendRequest,
        webhook: Option<Box<PushConfig>>,
    ) -> Result<Admitted, Error> {
        let (task_id, context_id) = (request.message.task_id.clone(), request.message.context_id.clone());
        let idempotency_key = self.idempotency_key(call, &request).unwrap_or_else(IdempotencyKey::unique);
        let mut reader = self.own_reader(call, &task_id).await?;
        reader.catch_up();
        let record = reader.record();
        if !context_id.is_empty() && context_id != record.summary().context_id {
            return Err(Error::invalid("message.contextId is not the context of the task"));
        }
        // A repeat sends nothing, so it is answered whatever has become of the agent.
        let turn = match record.turn_with(idempotency_key, Timestamp::now()) {
            Some(first) => record.turns()[first].turn().clone(),
            None => self.turn(&call.agent, record.header().kind, idempotency_key, request, &call.headers)?,
        };
        if let Some(config) = webhook {
            let webhook = self.set_webhook(&mut reader, *config, call.version).await?;
            if reader.record().turn_with(idempotency_key, Timestamp::now()).is_some() {
                self.tell_after_repeat(&mut reader, webhook).await?;
            }
        }
        self.follow_up(reader, turn).await
    }

    /// Starts a branch of a flow, in a context of its own. Its id must be on record in the flow
    /// first, so that recovery can tell a branch that was never made from one that was.
    pub(super) async fn start_branch(
        &self,
        flow: &TaskHeader,
        id: TaskId,
        agent: &str,
        lineage: Lineage,
        request: SendRequest,
        headers: &http::HeaderMap,
    ) -> Result<Box<Reader>, Error> {
        let kind = self.kind_of(agent);
        let turn = self.turn(agent, kind, IdempotencyKey::unique(), request, headers)?;
        let header = TaskHeader {
            id,
            owner: flow.owner.clone(),
            agent: agent.into(),
            kind,
            revision: None,
            context_id: id.new_context(),
            opens_context: true,
            lineage: Some(lineage),
            trace: flow.trace.child(),
            hops: flow.hops,
        };
        let principal = self.access().principal_of(&flow.owner);
        // The branches of a flow that was let in are not shed.
        self.launch(Draft::create(header, turn, Timestamp::now()).into(), None, principal.as_ref(), None).await
    }

    /// How many gateways a call has passed, unless that is too many.
    pub(super) fn hops(&self, call: &Call) -> Result<u32, Error> {
        let hops = headers::hops(&call.headers);
        if hops >= self.0.settings.load().config.limits.hops {
            let error = Error::new(
                ErrorKind::InvalidRequest,
                format!("The call has passed {hops} gateways, which looks like a loop"),
            );
            return Err(self.access().deny(&call.principal, Some(&call.agent), error));
        }
        Ok(hops)
    }

    fn kind_of(&self, agent: &str) -> Kind {
        if self.limiter(agent).is_some() { Kind::Remote } else { Kind::Flow }
    }

    /// Hands a new task to a driver and waits for its first commit.
    async fn launch(
        &self,
        draft: Box<Draft>,
        repeat: Option<IdempotencyKey>,
        principal: Option<&Principal>,
        admitting: Option<OwnedSemaphorePermit>,
    ) -> Result<Box<Reader>, Error> {
        let header = draft.record().header();
        if self.is_stopping() {
            return Err(stopping());
        }
        self.check_store()?;
        let (permit, agent_permit) = match (self.acquire_permits(&header.agent, principal), repeat) {
            (Ok(room), _) => room,
            (Err(error), None) => return Err(error),
            // A repeat does no new work, so it needs no room.
            (Err(error), Some(idempotency_key)) => {
                let first = Box::pin(self.store().repeated(idempotency_key)).await?.ok_or(error)?;
                return Box::pin(self.first_task(first)).await;
            }
        };

        let (id, live_log, (outcome, committed)) = (header.id, LiveLog::new(Vec::new()), oneshot::channel());
        let first_commit = FirstCommit { repeat, outcome, _admitting: admitting };
        driver::spawn(Journal::open(self, *draft, live_log.clone(), Some(first_commit), permit), agent_permit);
        match committed.await.unwrap_or_else(|_| Err(stopping()))? {
            Committed::Done => Reader::new(self.clone(), id, live_log).ok_or_else(Error::task_not_found),
            Committed::OverBudget { .. } => Err(Error::new(ErrorKind::RateLimited, "Too little is left of a budget")),
            Committed::Repeat(first) => Box::pin(self.first_task(first)).await,
        }
    }

    /// Takes places of `limits.admitting` for a message of `size` bytes, or sheds its task.
    async fn acquire_admission(&self, size: usize) -> Result<OwnedSemaphorePermit, Error> {
        let places = {
            let settings = self.0.settings.load();
            let needed = (1 + size / BYTES_PER_PLACE).min(settings.config.limits.admitting);
            settings.admitting.clone().acquire_many_owned(needed.try_into().unwrap_or(u32::MAX))
        };
        let place = tokio::time::timeout(ADMISSION_TIMEOUT, places).await;
        place.ok().and_then(Result::ok).ok_or_else(|| {
            Error::new(ErrorKind::Unavailable, "The gateway is overloaded; try again")
                .retry_after(Duration::from_secs(1))
        })
    }

    /// Counts a new task against the limits of its caller and its agent.
    fn acquire_permits(
        &self,
        agent: &str,
        principal: Option<&Principal>,
    ) -> Result<(Option<Permit>, Option<AgentPermit>), Error> {
        let permit = principal.map(|principal| self.access().task_permit(principal)).transpose()?;
        match self.limiter(agent) {
            Some(_) if self.verifier().quarantined(agent) => {
                Err(Error::new(ErrorKind::Unavailable, format!("Agent {agent} is quarantined, and gets no new tasks")))
            }
            Some(limiter) => Ok((permit, Some(limiter.admit()?))),
            None if self.config().is_callable(agent) => Ok((permit, None)),
            None => Err(Error::new(ErrorKind::AgentNotFound, "Agent not found")),
        }
    }

    /// The task that a send repeats, as it stands.
    async fn first_task(&self, id: TaskId) -> Result<Box<Reader>, Error> {
        let erased = || Error::new(ErrorKind::Unavailable, "The task was erased as it was repeated; try again");
        let mut reader = self.follow(id).await?.ok_or_else(erased)?;
        reader.catch_up();
        Ok(reader)
    }

    /// Queues a turn, unless it repeats one.
    pub(super) async fn follow_up(&self, mut reader: Box<Reader>, turn: Turn) -> Result<Admitted, Error> {
        let (idempotency_key, size, now) = (turn.idempotency_key, turn.request.message.size(), Timestamp::now());
        let outcome = |record: &TaskRecord| {
            let state = record.summary().state;
            match record.turn_with(idempotency_key, now) {
                Some(number) => Some(Ok(number)),
                None if state.is_terminal() => Some(Err(Error::new(
                    ErrorKind::UnsupportedOperation,
                    format!("The task is {state}, and takes no more messages"),
                ))),
                None if record.pending_turns().len() >= MAX_PENDING_TURNS => {
                    let error =
                        Error::new(ErrorKind::RateLimited, "Too many messages are waiting for this task's agent");
                    Some(Err(error.retry_after(Duration::from_secs(1))))
                }
                None => self.check_room(record, size).err().map(Err),
            }
        };
        let turn = self.command(&mut reader, Command::FollowUp(Box::new(turn)), outcome).await??;
        Ok(Admitted { reader, turn })
    }

    /// Refuses to add `size` bytes to a task that they would take past its limit.
    pub(super) fn check_room(&self, record: &TaskRecord, size: usize) -> Result<(), Error> {
        let limit = self.config().limits.task;
        if record.size() + size > limit {
            return Err(Error::new(
                ErrorKind::TooLarge,
                format!("The task would grow past the limit of {limit} bytes"),
            ));
        }
        Ok(())
    }

    async fn check_references(&self, call: &Call, message: &Message) -> Result<(), Error> {
        if message.reference_task_ids.len() > MAX_REFERENCES {
            return Err(Error::invalid(format!("message.referenceTaskIds may name at most {MAX_REFERENCES} tasks")));
        }
        for id in &message.reference_task_ids {
            let task = match id.parse() {
                Ok(id) => self.store().summary(id).await?,
                Err(_) => None,
            };
            if !task.is_some_and(|task| {
                task.owner == *call.principal.owner() && self.access().may_call(&call.principal, &task.agent)
            }) {
                return Err(Error::new(ErrorKind::TaskNotFound, "A task in message.referenceTaskIds was not found"));
            }
        }
        Ok(())
    }

    /// Strangers share a principal, so a context that one of them could choose would be open to all.
    async fn check_anonymous_context(&self, call: &Call, context_id: &Text) -> Result<(), Error> {
        let principal = Some(call.principal.owner().principal.clone());
        let filter = Filter { principal, context_id: Some(context_id.clone()), ..Filter::default() };
        if self.store().list(&filter, None, 1).await?.is_empty() {
            return Err(Error::invalid(
                "Without a credential, message.contextId must be one that the gateway gave out",
            ));
        }
        Ok(())
    }
}
