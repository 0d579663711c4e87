//! The gateway's config, and the changes that an operator makes to it.

use std::fmt::Write;
use std::path::Path;
use std::time::Duration;

use super::agents::{Manner, PRICE, PROFILES, Profile};
use crate::a2a::Text;
use crate::config::Config;
use crate::units::Amount;

pub const CALLERS: [&str; 3] = ["alice", "bob", "carol"];
/// The caller with a daily budget, and that budget.
pub const BUDGETED_CALLER: (&str, Amount) = ("carol", Amount(6 * PRICE.0));

pub const CONCURRENCY: usize = 2;
pub const DEADLINE: Duration = Duration::from_secs(4);
pub const INPUT_TIMEOUT: Duration = Duration::from_secs(60);
pub const TASK_LIMIT: usize = 64 << 10;

/// A flow. Each branch has a name of its own.
pub struct Flow {
    pub name: &'static str,
    pub deadline: Option<Duration>,
    pub budget: Option<Amount>,
    pub stages: &'static [Stage],
}

pub struct Stage {
    /// Its keys other than `branches`.
    keys: &'static str,
    pub agents: &'static [&'static str],
    /// Of each branch.
    pub timeout: Option<Duration>,
}

const fn stage(keys: &'static str, agents: &'static [&'static str]) -> Stage {
    Stage { keys, agents, timeout: None }
}

const fn flow(name: &'static str, stages: &'static [Stage]) -> Flow {
    Flow { name, deadline: None, budget: None, stages }
}

const FIRST: &str = r#"reduce = { kind = "first" }"#;

pub static FLOWS: [Flow; 6] = [
    flow("pipeline", &[stage("", &["plain", "slow"]), stage(FIRST, &["other"])]),
    flow("race", &[stage(FIRST, &["plain", "other", "bare"])]),
    flow("interview", &[stage("", &["asking", "narrow"])]),
    flow("nested", &[stage("", &["race", "confiding"]), stage("", &["pipeline"])]),
    Flow {
        deadline: Some(Duration::from_secs(5)),
        ..flow(
            "hurried",
            &[
                Stage { timeout: Some(Duration::from_secs(3)), ..stage("min_success = 1", &["plain", "other"]) },
                stage("", &["timed"]),
            ],
        )
    },
    Flow {
        budget: Some(Amount(3 * PRICE.0)),
        ..flow("thrifty", &[stage("", &["priced", "unpriced"]), stage("min_success = 1", &["priced", "priced"])])
    },
];

/// One version of the config.
#[derive(Clone, Debug)]
pub struct Settings {
    pub agents: Vec<AgentSettings>,
    /// The change that made this version.
    pub change: String,
}

#[derive(Clone, Debug)]
pub struct AgentSettings {
    pub profile: &'static Profile,
    /// `None` while the agent is not in the config.
    pub name: Option<Text>,
    /// How often it has moved.
    address: u32,
    /// How often its secret has changed.
    secret: u32,
    pub has_view: bool,
}

impl AgentSettings {
    pub fn host(&self) -> Text {
        format!("{}.{}.test", self.profile.name, self.address).into()
    }
}

/// How the `Authorization` header begins that an operator meant for `host`.
pub fn credential_for(host: &str) -> String {
    format!("Bearer {host}/")
}

impl Settings {
    pub fn first(rng: &mut fastrand::Rng) -> Self {
        let agent = |profile: &'static Profile| AgentSettings {
            profile,
            name: (profile.name != "guest" || rng.bool()).then(|| profile.name.into()),
            address: 0,
            secret: 0,
            has_view: profile.manner == Manner::Confides && rng.bool(),
        };
        Self { agents: PROFILES.iter().map(agent).collect(), change: "the first config".into() }
    }

    /// Makes one change to the agent at `place`.
    pub fn change(&mut self, place: usize, rng: &mut fastrand::Rng) {
        let agent = &mut self.agents[place];
        let (name, is_guest) = (agent.profile.name, agent.profile.name == "guest");
        let what = match rng.u8(..5) {
            _ if agent.name.is_none() => {
                agent.name = Some(name.into());
                "is added".into()
            }
            0 if is_guest => {
                agent.name = None;
                "is removed".into()
            }
            1 | 2 if is_guest => {
                let new_name = agent.name.insert(format!("{name}-{}", rng.u16(..)).into());
                format!("is renamed to {new_name}")
            }
            0..3 if agent.profile.manner == Manner::Confides => {
                agent.has_view = !agent.has_view;
                if agent.has_view { "gets a view" } else { "loses its view" }.into()
            }
            0 | 3 => {
                agent.address += 1;
                format!("moves to {}", agent.host())
            }
            _ => {
                agent.secret += 1;
                "gets a new secret".into()
            }
        };
        self.change = format!("{name} {what}");
    }

    /// The config of the process with this number.
    pub fn config(&self, process: usize) -> Config {
        let mut text = format!("[limits]\ntask = {TASK_LIMIT}\n");
        self.write(&mut text).expect("a string takes any text");
        let mut config = Config::parse(&text, Path::new("")).unwrap_or_else(|error| panic!("{error}\n{text}"));
        config.egress.simulated_process = process;
        config
    }

    fn write(&self, text: &mut String) -> std::fmt::Result {
        for caller in CALLERS {
            writeln!(text, "[callers.{caller}]\napi_key = 'the-api-key-of-{caller}'\nagents = ['*']")?;
            if caller == BUDGETED_CALLER.0 {
                writeln!(text, "budget = {}", BUDGETED_CALLER.1)?;
            }
        }
        for agent in &self.agents {
            let (Some(name), host) = (&agent.name, agent.host()) else { continue };
            writeln!(text, "[agents.{name}]\nurl = 'https://{host}'\nauth.bearer = '{host}/{}'", agent.secret)?;
            writeln!(text, "input_timeout = '{}s'", INPUT_TIMEOUT.as_secs())?;
            match agent.profile.manner {
                Manner::Idempotent => writeln!(text, "idempotent = true")?,
                Manner::Narrow => writeln!(text, "concurrency = {CONCURRENCY}")?,
                Manner::Timed => writeln!(text, "deadline = '{}s'", DEADLINE.as_secs())?,
                Manner::ReportsCost => writeln!(text, "usage_path = '$.usage.cost'")?,
                _ => {}
            }
            if agent.profile.name == "priced" {
                writeln!(text, "cost = {PRICE}")?;
            }
            if agent.has_view {
                writeln!(text, "view = {{ keep = ['$.public'], questions = true }}")?;
            }
        }
        FLOWS.iter().try_for_each(|flow| flow.write(text))
    }
}

impl Flow {
    pub fn named(name: &str) -> Option<&'static Self> {
        FLOWS.iter().find(|flow| flow.name == name)
    }

    /// The stage of the branch with this name.
    pub fn stage_of(&self, branch: &str) -> Option<&Stage> {
        self.stages.get(branch.split('-').nth(1)?.parse::<usize>().ok()?)
    }

    fn write(&self, text: &mut String) -> std::fmt::Result {
        writeln!(text, "[flows.{}]", self.name)?;
        self.deadline.iter().try_for_each(|deadline| writeln!(text, "deadline = '{}s'", deadline.as_secs()))?;
        self.budget.iter().try_for_each(|budget| writeln!(text, "budget = {budget}"))?;
        for (number, stage) in self.stages.iter().enumerate() {
            writeln!(text, "[[flows.{}.stages]]\n{}", self.name, stage.keys)?;
            for (place, agent) in stage.agents.iter().enumerate() {
                writeln!(text, "[[flows.{}.stages.branches]]\nname = 'branch-{number}-{place}'", self.name)?;
                writeln!(text, "agent = '{agent}'")?;
                stage.timeout.iter().try_for_each(|timeout| writeln!(text, "timeout = '{}s'", timeout.as_secs()))?;
            }
        }
        Ok(())
    }
}
