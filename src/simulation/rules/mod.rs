//! The rules that every run has to keep: one for each invariant, and a few more. They only read its history.

mod causes;
mod content;
mod effects;
mod facts;
mod limits;
mod tests;
mod webhooks;

pub use self::causes::cause_of_failure;
pub use self::facts::{Facts, TaskFacts};
use crate::tasks::TaskId;

/// What a rule found.
#[derive(Debug)]
pub struct Violation {
    pub task: Option<TaskId>,
    pub what: String,
}

pub struct Rule {
    pub name: &'static str,
    check: fn(&Facts<'_>, &mut Findings),
}

/// The first eleven are the invariants of `docs/architecture.md`, in its order.
pub const RULES: [Rule; 17] = [
    Rule { name: "durable-before-visible", check: content::durable_before_visible },
    Rule { name: "never-twice", check: effects::never_twice },
    Rule { name: "belongs-to-principal", check: content::belongs_to_principal },
    Rule { name: "terminal-is-final-and-true", check: effects::terminal_is_final_and_true },
    Rule { name: "outlives-connection", check: effects::outlives_connection },
    Rule { name: "payloads-untouched", check: content::payloads_untouched },
    Rule { name: "credentials-stay", check: effects::credentials_stay },
    Rule { name: "bounded", check: limits::bounded },
    Rule { name: "never-worse", check: content::never_worse },
    Rule { name: "no-healthy-task-fails", check: causes::no_healthy_task_fails },
    Rule { name: "memory-follows-work", check: limits::memory_follows_work },
    Rule { name: "budgets-hold", check: limits::budgets_hold },
    Rule { name: "concurrency-holds", check: limits::concurrency_holds },
    Rule { name: "webhooks-in-order", check: webhooks::in_order },
    Rule { name: "webhooks-from-holder", check: webhooks::from_holder },
    Rule { name: "every-task-ends", check: effects::every_task_ends },
    Rule { name: "no-panic", check: no_panic },
];

impl Rule {
    pub fn violations(&self, facts: &Facts<'_>) -> Vec<Violation> {
        let mut findings = Findings(Vec::new());
        (self.check)(facts, &mut findings);
        findings.0
    }
}

struct Findings(Vec<Violation>);

impl Findings {
    fn of_task(&mut self, task: &TaskFacts<'_>, what: impl Into<String>) {
        self.0
            .push(Violation { task: Some(task.summary.id), what: format!("{}: {}", task.summary.agent, what.into()) });
    }

    fn of_run(&mut self, what: impl Into<String>) {
        self.0.push(Violation { task: None, what: what.into() });
    }
}

fn no_panic(facts: &Facts<'_>, found: &mut Findings) {
    facts.history.panics.iter().for_each(|panic| found.of_run(panic));
}
