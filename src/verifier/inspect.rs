//! Checks an agent once, with no gateway and no store.

use std::sync::Arc;
use std::time::Duration;

use super::harmless::Contact;
use super::subject::{Subject, fresh_id};
use super::trial::{self, Trial};
use super::{Webhook, profile};
use crate::a2a::{AgentCard, ErrorKind, Failure, Part, PushConfig, SendRequest, Text};
use crate::config;
use crate::trust::{Claim, Due, Evidence, Finding, Origin, Outcome, Report, TrustRecord};
use crate::units::{Span, Timestamp};
use crate::upstream::Client;

/// How long after its task has ended a notification may take.
const PUSH_WAIT: Duration = Duration::from_secs(5);

/// Real work for an agent, to test streaming, push, cancel and the modes by.
pub struct Exercise {
    /// What to send. By default, the question of the first probe in the contracts, if there is one.
    pub text: Option<String>,
    /// Where the agent can deliver notifications; without it, none is asked for.
    pub webhook: Option<Webhook>,
}

/// Judges every claim of `card`. Work is started only for the exercise's text, or for the probes
/// in `settings.skills`.
pub async fn inspect(
    client: Client,
    card: Arc<AgentCard>,
    settings: &config::Agent,
    exercise: Exercise,
) -> Vec<Report> {
    let profile = Arc::new(profile(&card, settings));
    let subject = Subject { time_limit: settings.deadline, ..Subject::new(client, card, profile.clone(), settings) };
    let mut trust_record = TrustRecord::default();
    trust_record.align(&profile);
    let record = |trust_record: &mut TrustRecord, findings: Vec<Finding>| {
        findings.iter().for_each(|it| _ = trust_record.add(&profile, it))
    };

    let (findings, contact) = subject.probe_harmlessly(true).await;
    record(&mut trust_record, findings);
    if contact == Contact::None {
        return trust_record.reports();
    }
    let asked = exercise.text.map(|text| trial::request(vec![Part::text(text)]));
    let probed = || {
        let (id, contract) = profile.probed_skills().next()?;
        Some(subject.request_for(id, &contract.probes.first()?.ask(&mut fastrand::Rng::new()).ok()?))
    };
    if let Some(request) = asked.or_else(probed) {
        let findings =
            subject.exercise(&request, trust_record.may_stream(Timestamp::now()), exercise.webhook.as_ref()).await;
        record(&mut trust_record, findings);
    }
    for (id, contract) in profile.probed_skills() {
        let findings = subject.probe_skill(&Due::Everything, id, contract, &trust_record, tokio::time::sleep).await;
        record(&mut trust_record, findings);
    }
    trust_record.reports()
}

impl Subject {
    /// Starts up to three tasks: one to follow, one to be notified of, and one to cancel.
    async fn exercise(&self, like: &SendRequest, stream: bool, webhook: Option<&Webhook>) -> Vec<Finding> {
        let another = || {
            let mut request = trial::request(like.message.parts.clone());
            request.message.metadata.clone_from(&like.message.metadata);
            request
        };
        let mut trial = Trial::new(self, "a task followed to its end".into(), another(), stream);
        let ran = trial.run().await;
        let keeps_tasks = trial.has_task();
        let mut findings = trial.finish().await;
        if let Err(failure) = ran {
            let (expected, name) = ("a task or a reply".into(), "a task followed to its end");
            findings.push(found(Claim::Lifecycle, Outcome::Inconclusive, name, expected, failure.describe().into()));
            return findings;
        }
        if !keeps_tasks {
            return findings;
        }
        if let Some(webhook) = webhook.filter(|_| self.profile.makes(&Claim::Push)) {
            findings.extend(self.try_push(another(), webhook).await);
        }
        let mut trial = Trial::new(self, "a task canceled at once".into(), another(), false);
        if trial.send().await.is_ok() {
            findings.extend(trial.finish().await);
        }
        findings
    }

    async fn try_push(&self, mut request: SendRequest, webhook: &Webhook) -> Vec<Finding> {
        const NAME: &str = "a task with a webhook";

        let config = PushConfig { id: fresh_id(), url: webhook.url.clone(), ..PushConfig::default() };
        request.configuration.task_push_notification_config = Some(Box::new(config));
        let mut trial = Trial::new(self, NAME.into(), request, false);
        let (outcome, seen) = match trial.run().await {
            Err(failure) => {
                let lacks = matches!(&failure, Failure::Refused(error) if error.kind == ErrorKind::PushNotSupported);
                (if lacks { Outcome::Fail } else { Outcome::Inconclusive }, failure.describe().into())
            }
            Ok(()) => match tokio::time::timeout(PUSH_WAIT, webhook.called.notified()).await {
                Ok(()) => (Outcome::Pass, "a notification".into()),
                Err(_) if trial.has_task() && trial.state().is_terminal() => {
                    (Outcome::Fail, format!("none within {} of the task's end", Span(PUSH_WAIT)).into())
                }
                Err(_) => (Outcome::Inconclusive, "no task that ran to its end".into()),
            },
        };
        // An agent may rightly refuse to call a private address, without saying so.
        let (outcome, seen) = match outcome {
            Outcome::Fail if webhook.is_private => {
                (Outcome::Inconclusive, format!("{seen}, but the webhook's address is private").into())
            }
            _ => (outcome, seen),
        };
        let mut findings = trial.finish().await;
        findings.push(found(Claim::Push, outcome, NAME, "a notification".into(), seen));
        findings
    }
}

fn found(claim: Claim, outcome: Outcome, trial: &str, expected: Text, seen: Text) -> Finding {
    (claim, Evidence::new(Timestamp::now(), outcome, Origin::Trial(trial.into()), expected, seen))
}
