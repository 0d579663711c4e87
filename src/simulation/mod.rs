//! Whole replicas on a fake clock, network and database. `docs/simulation.md` says how to run and replay it.
//!
//! A run follows from its seed alone. It leaves a [`History`], which the [`rules`] then judge.

mod agents;
mod callers;
mod history;
mod network;
mod operator;
mod process;
mod rules;
mod settings;
mod tests;
mod trace;
mod work;

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::{Arc, LazyLock, Once};
use std::time::Duration;

use futures_util::FutureExt;
use parking_lot::Mutex;

use self::agents::{Abilities, PROFILES};
use self::history::History;
use self::network::Hosts;
use self::process::Process;
use crate::store::simulated::Database;
use crate::units::{self, Timestamp};

/// When every run begins: at noon, so that none spans two days' budgets.
const START: Timestamp = Timestamp(1_800_014_400_000);

/// What the parts of one run share. They all run on one thread, and the locks are there only to make it `Send`.
struct World {
    database: Database,
    hosts: Mutex<Hosts>,
    /// The processes that callers can reach.
    serving: Mutex<Vec<Arc<Process>>>,
    history: Mutex<History>,
}

thread_local! {
    /// The panics on a simulation's thread, which tokio would catch and hide.
    static PANICS: RefCell<Option<Vec<String>>> = const { RefCell::new(None) };
}

/// Runs the simulation that `seed` stands for, on a thread of its own.
fn run(seed: u64) -> History {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let previous = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            PANICS.with_borrow_mut(|panics| panics.as_mut().map(|panics| panics.push(panic.to_string())));
            previous(panic);
        }));
    });
    let thread = std::thread::Builder::new().name(format!("seed {seed}")).spawn(move || {
        PANICS.set(Some(Vec::new()));
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
        let history = runtime.expect("a runtime").block_on(simulate(seed));
        History { panics: PANICS.take().unwrap_or_default(), ..history }
    });
    thread.expect("a thread").join().unwrap_or_else(|_| panic!("the simulation of seed {seed} panicked"))
}

async fn simulate(seed: u64) -> History {
    units::simulated::start_clock(START);
    LazyLock::force(&process::KEY);
    fastrand::seed(seed);
    // The plan draws from a generator of its own, so that a change to the gateway leaves it as it is.
    let mut rng = fastrand::Rng::with_seed(!seed);
    let shared = rng.u8(..3) > 0;
    let abilities = PROFILES.iter().map(|profile| (profile.name, Abilities::draw(profile, &mut rng))).collect();
    let world = Arc::new(World {
        database: Database::new(shared),
        hosts: Mutex::default(),
        serving: Mutex::default(),
        history: Mutex::new(History { shared, abilities, ..History::default() }),
    });
    let network = world.clone();
    crate::egress::simulated::install(Rc::new(move |process, request| {
        network::exchange(network.clone(), process, request).boxed()
    }));
    operator::play(&world, rng).await;
    let history = std::mem::take(&mut *world.history.lock());
    History { tasks: world.database.tasks(), works: world.hosts.lock().works(), ..history }
}

/// Sleeps for this many milliseconds.
async fn pause(millis: u64) {
    tokio::time::sleep(Duration::from_millis(millis)).await;
}
