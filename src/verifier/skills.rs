//! Asks a skill its known-answer probes.

use std::time::Duration;

use serde_json::json;

use super::subject::Subject;
use super::trial::{self, Trial};
use crate::a2a::{ErrorKind, Failure, Json, SendRequest, TaskState, Text};
use crate::trust::{Claim, Contract, Due, Evidence, Finding, Origin, Outcome, Question, TrustRecord};
use crate::units::Timestamp;

impl Subject {
    /// Runs one round, starting from what `trust_record` knows. The findings are about the protocol too.
    /// `pause` waits between attempts.
    pub async fn probe_skill<F: Future<Output = ()>>(
        &self,
        due: &Due,
        id: &Text,
        contract: &Contract,
        trust_record: &TrustRecord,
        pause: impl Fn(Duration) -> F,
    ) -> Vec<Finding> {
        let (mut round, mut findings) = (trust_record.round(due, id, contract.probes.len()), Vec::new());
        let mut rng = fastrand::Rng::with_seed(uuid::Uuid::new_v4().as_u64_pair().1);
        while let Some(index) = round.next_probe() {
            if !round.pause().is_zero() {
                pause(round.pause()).await;
            }
            let name = Text::from(format!("probe {}", index + 1));
            let evidence = match contract.probes[index].ask(&mut rng) {
                Ok(question) => {
                    let mut trial = Trial::new(
                        self,
                        name,
                        self.request_for(id, &question),
                        trust_record.may_stream(Timestamp::now()),
                    );
                    let ran = trial.run().await;
                    let now = Timestamp::now();
                    let (outcome, seen) = self.judge(&trial, ran, &question, contract, now);
                    let evidence = trial.watch.timed(outcome, question.expected().into(), seen, now);
                    findings.extend(trial.finish().await);
                    evidence
                }
                Err(cause) => {
                    let (origin, expected) = (Origin::Trial(name), "templates that work for every value".into());
                    Evidence::new(Timestamp::now(), Outcome::Inconclusive, origin, expected, cause.into())
                }
            };
            round.answered(&evidence);
            findings.push((Claim::Skill(id.clone()), evidence));
        }
        findings
    }

    /// The send that asks a skill this question.
    pub fn request_for(&self, skill: &Text, question: &Question) -> SendRequest {
        let mut request = trial::request(question.parts.clone());
        // Callers need not name an agent's only skill, so naming it could reveal that this is a probe.
        request.message.metadata = (self.card.skills.len() > 1).then(|| Json::of(&json!({"skillId": skill})));
        request
    }

    fn judge(
        &self,
        trial: &Trial,
        ran: Result<(), Failure>,
        question: &Question,
        contract: &Contract,
        now: Timestamp,
    ) -> (Outcome, Text) {
        match (ran, trial.state()) {
            (Err(failure), _) if !trial.has_task() && turns_down(&failure) => {
                (Outcome::Fail, failure.describe().into())
            }
            (Err(failure), _) => (Outcome::Inconclusive, failure.describe().into()),
            (Ok(()), TaskState::Completed) => {
                let outputs = trial.outputs();
                let wrong = (outputs.iter().try_for_each(|parts| contract.check(parts)))
                    .and_then(|()| question.judge(trial.answer(), self.quote));
                match wrong.err().map(Text::from).or_else(|| trial.watch.too_slow(now)) {
                    Some(seen) => (Outcome::Fail, seen),
                    None => (Outcome::Pass, "the right answer".into()),
                }
            }
            (Ok(()), state) => {
                let unable = matches!(state, TaskState::Failed | TaskState::Rejected);
                (if unable { Outcome::Fail } else { Outcome::Inconclusive }, format!("the task is {state}").into())
            }
        }
    }
}

/// Whether the agent says that it does not do this, rather than that it cannot just now.
fn turns_down(failure: &Failure) -> bool {
    use ErrorKind::{ContentTypeNotSupported, InvalidParams, UnsupportedOperation};

    matches!(failure, Failure::Refused(error) if matches!(error.kind, InvalidParams | UnsupportedOperation | ContentTypeNotSupported))
}
