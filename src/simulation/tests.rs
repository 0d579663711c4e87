//! Runs the simulation, and tests the simulation itself.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;

use super::rules::{Facts, RULES, cause_of_failure};
use super::{run, trace};
use crate::a2a::TaskState;

/// How many tasks `cargo test` simulates.
const QUICK_TASKS: u64 = 600;
/// How many violations of each rule are named.
const EXAMPLES: usize = 8;

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|value| value.parse().unwrap_or_else(|_| panic!("{name} is not a number")))
}

/// What many runs add up to.
#[derive(Default)]
struct Tally {
    runs: u64,
    tasks: u64,
    /// The tasks by how they ended, and why.
    endings: BTreeMap<&'static str, u64>,
    violations: BTreeMap<&'static str, Vec<String>>,
}

impl Tally {
    fn add(&mut self, seed: u64, facts: &Facts<'_>) {
        self.runs += 1;
        self.tasks += facts.tasks.len() as u64;
        for task in &facts.tasks {
            let ending = match task.summary.state {
                TaskState::Completed => "completed",
                state if state.is_terminal() => cause_of_failure(facts, task).unwrap_or("no fair cause"),
                _ => "never ended",
            };
            *self.endings.entry(ending).or_default() += 1;
        }
        for rule in &RULES {
            for violation in rule.violations(facts) {
                let task = violation.task.and_then(|id| facts.task(id));
                let task =
                    task.map(|task| format!(", job {}, task {}", task.job.number, trace::short(task.summary.id)));
                let line = format!("seed {seed}{}: {}", task.unwrap_or_default(), violation.what);
                self.violations.entry(rule.name).or_default().push(line);
            }
        }
    }

    fn report(&self) -> String {
        let mut text = format!("{} tasks in {} runs\n", self.tasks, self.runs);
        self.endings.iter().for_each(|(ending, count)| _ = writeln!(text, "{count:>9}  {ending}"));
        for (rule, lines) in &self.violations {
            _ = writeln!(text, "{rule}: {} violations", lines.len());
            let shown = setting("SIMULATION_EXAMPLES").map_or(EXAMPLES, |count| count as usize);
            lines.iter().take(shown).for_each(|line| _ = writeln!(text, "  {line}"));
        }
        text
    }
}

#[test]
fn replicas_keep_every_rule() {
    let tally = Mutex::new(Tally::default());
    if let Some(seed) = setting("SIMULATION_SEED") {
        let history = run(seed);
        let facts = Facts::new(&history);
        print!("{}", trace::render(&facts, setting("SIMULATION_JOB").map(|job| job as usize)));
        tally.lock().add(seed, &facts);
    } else {
        let wanted = setting("SIMULATION_TASKS");
        let threads = wanted.map_or(1, |_| std::thread::available_parallelism().map_or(1, usize::from));
        let next_seed = AtomicU64::new(setting("SIMULATION_FIRST_SEED").unwrap_or(1));
        let work = || {
            while tally.lock().tasks < wanted.unwrap_or(QUICK_TASKS) {
                let seed = next_seed.fetch_add(1, Ordering::Relaxed);
                let history = run(seed);
                let facts = Facts::new(&history);
                tally.lock().add(seed, &facts);
            }
        };
        std::thread::scope(|scope| (0..threads).for_each(|_| _ = scope.spawn(work)));
    }
    let tally = tally.into_inner();
    println!("{}", tally.report());
    assert!(tally.violations.is_empty(), "replay one with SIMULATION_SEED and SIMULATION_JOB");
}

#[test]
fn a_seed_gives_the_same_trace_every_time() {
    let first = setting("SIMULATION_FIRST_SEED").unwrap_or(1);
    for seed in first..first + setting("SIMULATION_REPLAYS").unwrap_or(1) {
        let [one, other] = [seed; 2].map(|seed| trace::render(&Facts::new(&run(seed)), None));
        let difference = one.lines().zip(other.lines()).find(|(one, other)| one != other);
        assert_eq!((difference, one.len()), (None, other.len()), "seed {seed}");
    }
}
