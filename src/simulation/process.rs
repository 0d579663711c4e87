//! One replica's process: the real services, put together as `gateway` does, without listeners.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::history::{Ending, NEVER, ProcessRecord};
use super::settings::Settings;
use super::{World, pause};
use crate::access::Access;
use crate::config::Config;
use crate::directory::Directory;
use crate::keys::GatewayKey;
use crate::runtime::{Runtime, Services};
use crate::store::Store;
use crate::store::simulated::Link;
use crate::units::Timestamp;
use crate::verifier::Verifier;

/// Shared by all runs. Making it draws random numbers.
pub static KEY: LazyLock<GatewayKey> = LazyLock::new(|| {
    let directory = tempfile::tempdir().expect("a temporary directory");
    GatewayKey::load_or_create(&directory.path().join("key.pem")).expect("a new key")
});

pub struct Process {
    pub number: usize,
    pub runtime: Runtime,
    /// Cancelled when callers lose their connections.
    pub gone: CancellationToken,
}

impl ProcessRecord {
    pub fn has_ended(&self) -> bool {
        self.ending.as_ref().is_some_and(|(_, period)| *period.end() != NEVER)
    }
}

async fn start_runtime(config: Arc<Config>, store: Store) -> anyhow::Result<Runtime> {
    let (key, url) = (KEY.clone(), "https://gateway.test".parse()?);
    let directory = Directory::start(config.clone(), url, store.clone(), key.clone()).await?;
    let rest = async {
        let access = Access::start(&config, store.clone(), directory.clone()).await?;
        let verifier = Verifier::start(directory.clone(), store.clone()).await?;
        anyhow::Ok(
            Runtime::start(config, Services { store, key, directory: directory.clone(), access, verifier }).await,
        )
    };
    rest.await.inspect_err(|_| directory.stop())
}

impl Process {
    /// Starts a replica, again and again while the store keeps it from starting.
    pub async fn start(world: &World, replica: usize, settings: &Settings) -> Arc<Self> {
        loop {
            let (number, started_at) = (world.history.lock().processes.len(), Timestamp::now());
            let configs = vec![(started_at..=NEVER, settings.clone())];
            let record = ProcessRecord { replica, started_at, configs, store_outages: Vec::new(), ending: None };
            world.history.lock().processes.push(record);
            let store = world.database.connect(number);
            if let Ok(runtime) = start_runtime(Arc::new(settings.config(number)), store.clone()).await {
                let process = Arc::new(Self { number, runtime, gone: CancellationToken::new() });
                world.serving.lock().push(process.clone());
                return process;
            }
            disconnect(world, number, Ending::Crash, Timestamp::now());
            store.close().await;
            pause(1000).await;
        }
    }

    /// Applies a config, again and again while the store keeps it from that.
    pub async fn reload(&self, world: &World, settings: &Settings) {
        world.history.lock().processes[self.number].configs.push((Timestamp::now()..=NEVER, settings.clone()));
        let config = Arc::new(settings.config(self.number));
        let apply_callers = self.runtime.access().prepare_reload(&config).expect("the callers are valid");
        while self.runtime.directory().reload(config.clone()).await.is_err() {
            pause(1000).await;
        }
        apply_callers();
        self.runtime.reload(config);
        if let [.., (period, _), _] = &mut world.history.lock().processes[self.number].configs[..] {
            *period = *period.start()..=Timestamp::now();
        }
    }

    pub async fn stop(&self, world: &World) {
        let (began, time_limit) = (Timestamp::now(), self.runtime.config().server.shutdown_timeout);
        self.runtime.stop(time_limit).await;
        let ending = if Timestamp::now().since(began) < time_limit { Ending::Stop } else { Ending::OverdueStop };
        // The last replies leave.
        pause(5).await;
        self.drop_callers(world);
        self.stop_services().await;
        disconnect(world, self.number, ending, began);
    }

    /// Cuts the process off from everything at once. Its tasks are then stopped, which can have no effect.
    pub fn crash(self: Arc<Self>, world: &World) {
        disconnect(world, self.number, Ending::Crash, Timestamp::now());
        self.drop_callers(world);
        tokio::spawn(async move {
            self.runtime.stop(Duration::ZERO).await;
            self.stop_services().await;
        });
    }

    fn drop_callers(&self, world: &World) {
        world.serving.lock().retain(|process| process.number != self.number);
        self.gone.cancel();
    }

    async fn stop_services(&self) {
        self.runtime.directory().stop();
        self.runtime.verifier().stop().await;
        self.runtime.store().close().await;
    }
}

/// Ends a process as the store and the network see it.
fn disconnect(world: &World, number: usize, ending: Ending, began: Timestamp) {
    world.history.lock().processes[number].ending = Some((ending, began..=Timestamp::now()));
    world.database.set_link(number, Link::Refused);
    world.hosts.lock().cut(|_, process| process == number);
}
