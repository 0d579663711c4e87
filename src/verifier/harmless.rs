//! Probes that start no work: reads of a task that does not exist, and of the extended card.

use std::collections::HashSet;

use futures_util::StreamExt;
use futures_util::future::join_all;

use super::subject::{Subject, fresh_id, get_task, with_call_timeout};
use crate::a2a::{
    Binding, ErrorKind, Failure, Interface, ListTasks, Operation, PushConfigId, Request, Subscribe, Tenant, Text,
    Version,
};
use crate::trust::{Claim, Evidence, Finding, Origin, Outcome};
use crate::units::Timestamp;
use crate::upstream::{Client, other_version};

/// How an agent responded to a call, with a description for the evidence.
type Reply = (Taken, Text);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Taken {
    /// It carried out the operation, if only to find no such task.
    Served,
    /// It says that it lacks the feature.
    Declined,
    /// It does not know the method, or the version.
    Unknown,
    /// It wants other credentials.
    Denied,
    /// It answered, but shows nothing by that.
    Unclear,
    /// It broke off, or answered with a server error.
    Broken,
    /// It is down, slow or busy.
    Silent,
}

/// How far the harmless probes got.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Contact {
    /// The agent did not answer, so real work would fail too.
    None,
    /// The calls were denied or broke off, but some agents do that only for unknown tasks.
    Poor,
    Good,
}

impl Taken {
    fn contact(self) -> Contact {
        match self {
            Self::Silent => Contact::None,
            Self::Denied | Self::Broken => Contact::Poor,
            Self::Served | Self::Declined | Self::Unknown | Self::Unclear => Contact::Good,
        }
    }
}

fn taken<T>(result: Result<T, Failure>) -> Reply {
    use ErrorKind::*;

    let Err(failure) = result else { return (Taken::Served, "a result".into()) };
    let taken = match &failure {
        Failure::Refused(error) => match error.kind {
            TaskNotFound => Taken::Served,
            UnsupportedOperation | PushNotSupported | ExtendedCardNotConfigured => Taken::Declined,
            _ => Taken::Unclear,
        },
        Failure::Unsupported(_) | Failure::NoRoute(_) => Taken::Unknown,
        Failure::Denied(_) => Taken::Denied,
        Failure::Invalid(_) | Failure::TooLarge(_) => Taken::Unclear,
        Failure::Interrupted(_) => Taken::Broken,
        Failure::NotSent { .. } => Taken::Silent,
    };
    (taken, failure.describe().into())
}

fn finding(claim: Claim, outcome: Outcome, probe: String, expected: &str, seen: Text) -> Finding {
    (claim, Evidence::new(Timestamp::now(), outcome, Origin::Probe(probe.into()), expected.into(), seen))
}

fn on_unknown_task(operation: Operation) -> String {
    format!("{} on an unknown task", operation.name())
}

impl Subject {
    /// Tries every interface and declared capability, and with `security` a call without credentials.
    pub async fn probe_harmlessly(&self, security: bool) -> (Vec<Finding>, Contact) {
        // One interface for each claim, the best first, as live traffic would choose them.
        let mut claims = HashSet::new();
        let mut interfaces = self.client.interfaces();
        interfaces.retain(|it| self.profile.makes(&it.into()) && claims.insert((it.binding, it.version)));

        let context = self.context();
        let reads =
            join_all(interfaces.iter().map(|it| with_call_timeout(self.client.read_unknown_task(it, &context)))).await;
        let replies: Vec<_> = reads.iter().cloned().map(taken).collect();
        let mut contact = replies.iter().map(|(taken, _)| taken.contact()).max().unwrap_or(Contact::None);
        let first = |wanted| replies.iter().position(|(taken, _)| *taken == wanted).map(|at| interfaces[at].clone());
        let (mut working, guarded) = (first(Taken::Served), first(Taken::Denied));

        let mut findings = Vec::new();
        let others_work = working.is_some();
        for ((interface, read), (taken, seen)) in interfaces.iter().zip(reads).zip(replies) {
            // An agent that keeps no tasks may lack GetTask, and a proxy may answer 404 during a deployment. So a
            // refusal contradicts the claim only if the same call works in another version or at another interface.
            let (outcome, seen) = match (taken, read.err().zip(other_version(interface))) {
                (Taken::Served | Taken::Declined, _) => (Outcome::Pass, seen),
                (_, Some((failure, other))) if self.speaks_other_version(interface, &failure).await => {
                    let seen = format!("{seen}; the address answers in {}", other.version.name());
                    working.get_or_insert(other);
                    contact = Contact::Good;
                    (Outcome::Fail, seen.into())
                }
                (Taken::Unknown, _) if self.lists_tasks(interface).await => (Outcome::Pass, "ListTasks answers".into()),
                (Taken::Unknown, _) if others_work => {
                    (Outcome::Fail, format!("{seen}; another interface answers").into())
                }
                _ => (Outcome::Inconclusive, seen),
            };
            findings.push(finding(
                interface.into(),
                outcome,
                on_unknown_task(Operation::GetTask),
                "task not found",
                seen,
            ));
        }
        if let Some(interface) = &working {
            findings.extend(self.probe_capabilities(&self.client.only(interface)).await);
        }
        if let Some(interface) = working.or(guarded).filter(|_| security && self.profile.makes(&Claim::Security)) {
            findings.push(self.probe_security(&self.client.only(&interface)).await);
        }
        (findings, contact)
    }

    async fn speaks_other_version(&self, interface: &Interface, failure: &Failure) -> bool {
        let check = async { Ok(self.client.speaks_other_version(interface, failure, &self.context()).await) };
        with_call_timeout(check).await.unwrap_or(false)
    }

    /// In HTTP+JSON a bare 404 may mean no such route or no such task. Listing an unknown context tells which.
    async fn lists_tasks(&self, interface: &Interface) -> bool {
        let list = Request::ListTasks(ListTasks { context_id: fresh_id(), page_size: Some(1), ..ListTasks::default() });
        interface.binding == Binding::Rest && self.call(&self.client.only(interface), list).await.is_ok()
    }

    async fn probe_capabilities(&self, client: &Client) -> Vec<Finding> {
        let probes = [
            (Claim::Streaming, Request::Subscribe(Subscribe { id: fresh_id(), ..Subscribe::default() })),
            (
                Claim::Push,
                Request::GetPushConfig(PushConfigId { task_id: fresh_id(), id: fresh_id(), ..PushConfigId::default() }),
            ),
            (Claim::ExtendedCard, Request::GetExtendedCard(Tenant::default())),
        ];
        let made = probes.into_iter().filter(|(claim, _)| self.profile.makes(claim));
        join_all(made.map(|(claim, request)| self.probe_capability(client, claim, request))).await
    }

    async fn probe_capability(&self, client: &Client, claim: Claim, request: Request) -> Finding {
        let operation = request.operation();
        let (taken, seen) = if operation.streams() {
            let first_event = async {
                let silence = || Failure::Invalid("a stream with no event".into());
                client.stream(&request, &self.context()).await?.next().await.ok_or_else(silence)?
            };
            taken(with_call_timeout(first_event).await)
        } else {
            taken(self.call(client, request).await)
        };
        // A 0.2 agent, which is spoken to as 0.3, rightly serves its extended card by a plain GET instead.
        let optional = claim == Claim::ExtendedCard && client.interfaces().iter().all(|it| it.version == Version::V03);
        let outcome = match taken {
            Taken::Served => Outcome::Pass,
            Taken::Unknown if optional => Outcome::Inconclusive,
            Taken::Declined | Taken::Unknown => Outcome::Fail,
            Taken::Denied | Taken::Unclear | Taken::Broken | Taken::Silent => Outcome::Inconclusive,
        };
        match operation {
            Operation::GetExtendedCard => finding(claim, outcome, operation.name().into(), "a card", seen),
            _ => finding(claim, outcome, on_unknown_task(operation), "task not found", seen),
        }
    }

    async fn probe_security(&self, client: &Client) -> Finding {
        let (taken, seen) = taken(self.call(&client.without_credentials(), get_task(fresh_id())).await);
        let outcome = match taken {
            Taken::Denied => Outcome::Pass,
            Taken::Served => Outcome::Fail,
            _ => Outcome::Inconclusive,
        };
        let probe = format!("{}, without credentials", on_unknown_task(Operation::GetTask));
        finding(Claim::Security, outcome, probe, "a refusal for lack of credentials", seen)
    }
}
