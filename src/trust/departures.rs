//! How often an agent has strayed from the specification, by kind.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::a2a::{Departure, Departures, Text};
use crate::tasks::TaskId;

/// The count of tasks for each departure. Keys are codes, so that a record from another release can still be read.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct DepartureCounts(BTreeMap<Text, Seen>);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Seen {
    count: u64,
    task: TaskId,
}

/// One kind of departure, as operators see it.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct DepartureReport {
    pub kind: &'static str,
    pub meaning: &'static str,
    /// How many tasks showed it.
    pub count: u64,
    /// The newest of them.
    pub task: TaskId,
}

impl DepartureCounts {
    /// Counts one task for each of `departures`.
    pub fn count(&mut self, departures: Departures, task: TaskId) {
        for departure in departures.iter() {
            self.add_one(Text::new_static(departure.code()), Seen { count: 1, task });
        }
    }

    pub(super) fn add(&mut self, other: &Self) {
        other.0.iter().for_each(|(code, seen)| self.add_one(code.clone(), *seen));
    }

    fn add_one(&mut self, code: Text, more: Seen) {
        let seen = self.0.entry(code).or_insert(Seen { count: 0, ..more });
        *seen = Seen { count: seen.count + more.count, task: seen.task.max(more.task) };
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Those that were seen, in a fixed order.
    pub fn reports(&self) -> Vec<DepartureReport> {
        let report = |departure: &Departure| {
            let Seen { count, task } = *self.0.get(departure.code())?;
            Some(DepartureReport { kind: departure.code(), meaning: departure.meaning(), count, task })
        };
        Departure::ALL.iter().filter_map(report).collect()
    }
}
