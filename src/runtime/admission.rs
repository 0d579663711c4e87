//! Whether a message may become a task or a turn, and the start of either.

use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, oneshot};

use super::limiter::AgentPermit;
use super::reader::{Reader, stopping};
use super::runner::{self, FirstCommit, Lookups, Origin, Prepared};
use super::{Call, Runtime, headers, validity};
use crate::a2a::{Error, ErrorKind, Message, PushConfig, SendRequest, Text};
use crate::access::{Permit, Principal};
use crate::directory::Target;
use crate::flows::Child;
use crate::store::Filter;
use crate::tasks::{Command, Draft, IdempotencyKey, Kind, Lineage, Revision, TaskHeader, TaskId};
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
        let set_webhook = match &webhook {
            Some(config) => Some(Box::pin(self.seal_webhook(PushConfig::clone(config), id, call.version)).await?),
            None => None,
        };
        // After all that can be slow, so that no place is held for long, and before all that costs CPU.
        let admitting = self.acquire_admission(request.message.size()).await?;

        let repeat = self.idempotency_key(call, &request);
        let Some(target) = self.directory().target(&call.agent) else {
            return Ok(Admitted { reader: Box::pin(self.repeat_or(repeat, agent_not_found())).await?, turn: 0 });
        };
        let turn = self.first_turn(&target, repeat.unwrap_or_else(IdempotencyKey::unique), request, &call.headers)?;
        let (kind, revision) = kind_and_revision(&target);
        let opens_context = context_id.is_empty();
        let header = TaskHeader {
            id,
            owner: owner.clone(),
            agent: call.agent.clone(),
            kind,
            revision,
            context_id: if opens_context { id.new_context() } else { context_id },
            opens_context,
            lineage: None,
            trace: headers::trace(&call.headers),
            hops,
        };
        let mut draft = Box::new(Draft::create(header, turn, now));
        if let Some((_, command)) = set_webhook {
            draft.apply_command(command, now);
        }
        let mut reader = self.launch(draft, target, repeat, Some(&call.principal), Some(admitting)).await?;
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
            None => self.follow_up_turn(record.header(), idempotency_key, request, &call.headers).await?,
        };
        let follow_up = Command::FollowUp(Box::new(turn));
        if let Some(config) = webhook {
            // A message that is refused must not leave its webhook behind.
            self.check_command(&mut reader, &follow_up)?;
            let webhook = self.set_webhook(&mut reader, *config, call.version).await?;
            if reader.record().turn_with(idempotency_key, Timestamp::now()).is_some() {
                self.tell_after_repeat(&mut reader, webhook).await?;
            }
        }
        let turn = self.command(&mut reader, follow_up).await?.expect("the outcome of a follow-up is its turn");
        Ok(Admitted { reader, turn })
    }

    /// Starts a branch of a flow, in a context of its own. Its id must be on record in the flow
    /// first, so that recovery can tell a branch that was never made from one that was.
    pub(super) async fn start_branch(
        &self,
        flow: &TaskHeader,
        child: &Child,
        lineage: Lineage,
        request: SendRequest,
        headers: &http::HeaderMap,
    ) -> Result<Box<Reader>, Error> {
        let (id, agent) = (child.task, self.current_name(&child.agent));
        let target = self.directory().target(&agent).ok_or_else(agent_not_found)?;
        let turn = self.first_turn(&target, IdempotencyKey::unique(), request, headers)?;
        let (kind, revision) = kind_and_revision(&target);
        let header = TaskHeader {
            id,
            owner: flow.owner.clone(),
            agent,
            kind,
            revision,
            context_id: id.new_context(),
            opens_context: true,
            lineage: Some(lineage),
            trace: flow.trace.child(),
            hops: flow.hops,
        };
        let principal = self.access().principal_of(&flow.owner);
        // The branches of a flow that was let in are not shed.
        self.launch(Draft::create(header, turn, Timestamp::now()).into(), target, None, principal.as_ref(), None).await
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

    /// Hands a new task to a driver and waits for its first commit.
    async fn launch(
        &self,
        draft: Box<Draft>,
        target: Target,
        repeat: Option<IdempotencyKey>,
        principal: Option<&Principal>,
        admitting: Option<OwnedSemaphorePermit>,
    ) -> Result<Box<Reader>, Error> {
        let id = draft.record().header().id;
        self.check_store()?;
        let (callers_permit, agent_permit) = match self.acquire_permits(&target, principal) {
            Ok(permits) => permits,
            Err(error) => return Box::pin(self.repeat_or(repeat, error)).await,
        };
        let lookups = Lookups::read(self, draft.record(), &target).await?;
        let prepared = Prepared::new_task(self, draft, target, agent_permit, lookups)?;
        let (outcome, committed) = oneshot::channel();
        let origin = Origin::New(FirstCommit { repeat, outcome, _admitting: admitting });
        let live_log = runner::spawn(self, prepared, origin, callers_permit, None);
        match committed.await.unwrap_or_else(|_| Err(stopping()))? {
            stored if stored == id => Reader::new(self.clone(), id, live_log).ok_or_else(Error::task_not_found),
            first => Box::pin(self.first_task(first)).await,
        }
    }

    /// The task that a refused send repeats, or else the refusal. A repeat does no new work, so it needs no room.
    async fn repeat_or(&self, repeat: Option<IdempotencyKey>, refusal: Error) -> Result<Box<Reader>, Error> {
        let Some(idempotency_key) = repeat else { return Err(refusal) };
        self.first_task(self.store().repeated(idempotency_key).await?.ok_or(refusal)?).await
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
        target: &Target,
        principal: Option<&Principal>,
    ) -> Result<(Option<Permit>, Option<AgentPermit>), Error> {
        if self.is_stopping() {
            return Err(stopping());
        }
        let permit = principal.map(|principal| self.access().task_permit(principal)).transpose()?;
        let Target::Agent(listing) = target else { return Ok((permit, None)) };
        let agent = &listing.name;
        if self.verifier().quarantined(agent) {
            return Err(Error::new(
                ErrorKind::Unavailable,
                format!("Agent {agent} is quarantined, and gets no new tasks"),
            ));
        }
        Ok((permit, self.limiter(agent).map(|limiter| limiter.admit()).transpose()?))
    }

    /// The task that a send repeats, as it stands.
    async fn first_task(&self, id: TaskId) -> Result<Box<Reader>, Error> {
        let erased = || Error::new(ErrorKind::Unavailable, "The task was erased as it was repeated; try again");
        let mut reader = self.follow(id).await?.ok_or_else(erased)?;
        reader.catch_up();
        Ok(reader)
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

fn kind_and_revision(target: &Target) -> (Kind, Option<Revision>) {
    match target {
        Target::Agent(listing) => (Kind::Remote, Some(listing.revision)),
        Target::Flow(_) | Target::BuiltIn => (Kind::Flow, None),
    }
}

fn agent_not_found() -> Error {
    Error::new(ErrorKind::AgentNotFound, "Agent not found")
}
