//! Decides when the config's files have changed and are completely written: half a config may still be valid.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::bail;

use super::shortened;
use super::writers::{FileState, Writers, open_for_writing, resolve};
use crate::a2a::Text;
use crate::config::{Config, ConfigError, read_text};

/// How long a file that may be incomplete must stay unchanged before it is loaded.
const DOUBT_WAIT: Duration = Duration::from_secs(30);
/// The pause between checks, while start-up waits for a writer.
const START_PAUSE: Duration = Duration::from_millis(200);

/// What each file holds, if it can be read. Contents are compared and not times, because mounted
/// secrets change by swapping links.
type Contents = BTreeMap<PathBuf, Option<Text>>;

pub(super) struct Watcher {
    path: PathBuf,
    writers: Writers,
    /// The files of the config in force, as they were when it was loaded.
    in_force: Contents,
    /// The watched files at the last load that was applied or refused.
    tried: Contents,
    /// The watched files at the last check, and when they last changed.
    seen: Contents,
    seen_since: Instant,
    /// A SIGHUP has yet to lead to a load.
    asked: bool,
    /// Why the reload waits, so that it is logged once.
    obstacle: Option<String>,
}

impl Watcher {
    /// Loads the config at `path`, and begins to watch its files. While one of them is being written it
    /// waits, and fails once it is out of `time_limit`.
    pub async fn start(path: &Path, time_limit: Duration) -> anyhow::Result<(Self, Config)> {
        let (began, mut announced) = (Instant::now(), false);
        loop {
            // Look for writers both before and after the load, since one may begin or end during it.
            let mut open = open_for_writing();
            let before = read_text(path).ok().map(Text::from);
            let loaded = Config::load(path);
            let files = named_files(path, &loaded);
            let writers = Writers::new(&files);
            let seen = read(&files);
            open.extend(open_for_writing());
            // Devices such as `/dev/null` are always open somewhere.
            let held = files.iter().map(PathBuf::as_path).find(|file| file.is_file() && open.contains(&resolve(file)));
            let Some(file) = held.or((seen[path] != before).then_some(path)) else {
                let watcher = Self {
                    path: path.to_owned(),
                    writers,
                    in_force: seen.clone(),
                    tried: seen.clone(),
                    seen,
                    seen_since: Instant::now(),
                    asked: false,
                    obstacle: None,
                };
                return Ok((watcher, loaded?));
            };
            let name = file.display();
            if began.elapsed() >= time_limit {
                bail!("{name} is still open for writing after {time_limit:?}, and may not be whole");
            }
            if !std::mem::replace(&mut announced, true) {
                // Logging is set up from the config, so it is not available yet. Write to stderr directly.
                writeln!(io::stderr(), "the start waits, for up to {time_limit:?}: {name} is open for writing").ok();
            }
            tokio::time::sleep(START_PAUSE).await;
        }
    }

    /// Warns if writes to the files cannot be detected. Separate from `start`, because logging is set up after it.
    pub fn warn_if_writes_undetectable(&self) {
        if let Some(cause) = self.writers.fault() {
            tracing::warn!(%cause, "cannot see whether the config is being written; replace it only by a rename");
        }
    }

    /// Asks for a load, whether or not the files changed. Files with no visible writer are then assumed to be complete.
    pub fn ask(&mut self) {
        self.asked = true;
    }

    /// Looks at the files, and loads the config if it is time to. It blocks.
    pub fn load_if_due(&mut self, in_force: &Config) -> Option<Result<Config, ConfigError>> {
        let changing = self.look(self.seen.keys().cloned().collect());
        if !self.asked && (changing || self.seen == self.tried) {
            return None;
        }
        // Before the load, or a writer that finishes during it would be missed.
        let held = self.writers.confirmed();
        let loaded = Config::load(&self.path);
        let named = named_files(&self.path, &loaded);
        // The load is valid only if the files read the same before and after it.
        let (before, watched) = (self.seen.clone(), self.in_force.keys().chain(&named).cloned().collect());
        self.look(watched);
        if named.iter().any(|file| before.get(file) != self.seen.get(file)) {
            return None;
        }
        let obstacle = self.obstacle(&named, &held, in_force, loaded.as_ref().ok());
        if let Some(cause) = obstacle.as_ref().filter(|_| obstacle != self.obstacle) {
            tracing::warn!(cause, "the reload waits; the old config stays in force");
        }
        self.obstacle = obstacle;
        if self.obstacle.is_some() {
            return None;
        }
        self.asked = false;
        self.writers.assume_closed(&named);
        self.tried = self.seen.clone();
        Some(loaded)
    }

    /// Notes that the config which was last loaded is now in force.
    pub fn applied(&mut self, config: &Config) {
        let files: BTreeSet<_> = config.files.iter().collect();
        self.seen.retain(|file, _| files.contains(file));
        self.tried.retain(|file, _| files.contains(file));
        self.in_force = self.tried.clone();
        self.writers.forget_replacements();
    }

    /// Reads these files, and watches them from now on. Returns whether they differ from the last look.
    fn look(&mut self, files: BTreeSet<PathBuf>) -> bool {
        let now = read(&files);
        // After reading, so that the writer of what was read is known.
        self.writers.update(&files);
        let changed = now != self.seen;
        if changed {
            self.seen = now;
            self.seen_since = Instant::now();
        }
        changed
    }

    /// Why the `named` files may be incomplete, if they may. `held` are the files that a writer is seen to have open.
    fn obstacle(
        &self,
        named: &BTreeSet<PathBuf>,
        held: &BTreeSet<PathBuf>,
        old: &Config,
        new: Option<&Config>,
    ) -> Option<String> {
        if let Some(file) = named.intersection(held).next() {
            return Some(format!("{} is still open for writing", file.display()));
        }
        if self.asked {
            return None;
        }
        let is_recent = self.seen_since.elapsed() < DOUBT_WAIT;
        // The writer may be invisible because it is another user's, or there may be none: `touch` and `ln` open
        // nothing.
        if is_recent && let Some(file) = named.iter().find(|file| self.writers.state(file) == FileState::Open) {
            let name = file.display();
            return Some(format!("{name} was changed and not closed; it counts after {DOUBT_WAIT:?}, or at SIGHUP"));
        }
        // A writer that reopens the file for each piece can be detected only from the text.
        let new = new?;
        named.iter().filter(|file| self.writers.state(file) != FileState::Replaced).find_map(|file| {
            let (before, after) = (self.in_force.get(file)?.as_ref()?, self.seen.get(file)?.as_ref()?);
            let name = file.display();
            if *file == self.path
                && !shortened::ends_alike(before, after)
                && let Some(view) = shortened::lost_view(old, new)
            {
                return Some(format!("{name} was rewritten in place without {view}; if it is whole, send SIGHUP"));
            }
            (shortened::is_cut_off(before, after) && is_recent).then(|| {
                format!("{name} is only the start of what it was; it counts after {DOUBT_WAIT:?}, or at SIGHUP")
            })
        })
    }
}

/// The config and the files that it names. A refused config's files are included, since a change to one may fix it.
fn named_files(path: &Path, loaded: &Result<Config, ConfigError>) -> BTreeSet<PathBuf> {
    let named = loaded.as_ref().map_or_else(|error| &error.files, |config| &config.files);
    named.iter().cloned().chain([path.to_owned()]).collect()
}

fn read(files: &BTreeSet<PathBuf>) -> Contents {
    files.iter().map(|file| (file.clone(), read_text(file).ok().map(Text::from))).collect()
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::fs::{self, File};
    use std::time::SystemTime;

    use super::*;

    const CONFIG: &str = "callers.a = { api_key = '${file:key}', agents = ['*'] }\n";

    fn config_in(directory: &Path) -> PathBuf {
        fs::write(directory.join("key"), "secret").unwrap();
        fs::write(directory.join("gateway.toml"), CONFIG).unwrap();
        directory.join("gateway.toml")
    }

    #[tokio::test]
    async fn a_change_that_no_close_follows_counts_at_sighup_or_in_time() {
        let touch: fn(&Path) = |path| File::open(path).unwrap().set_modified(SystemTime::now()).unwrap();
        let link: fn(&Path) = |path| {
            let new = path.with_extension("new");
            fs::copy(path, &new).unwrap();
            fs::remove_file(path).unwrap();
            fs::hard_link(&new, path).unwrap();
            fs::remove_file(new).unwrap();
        };
        for (change, sighup) in [(touch, true), (touch, false), (link, true), (link, false)] {
            let directory = tempfile::tempdir().unwrap();
            let path = config_in(directory.path());
            let (mut watcher, config) = Watcher::start(&path, DOUBT_WAIT).await.unwrap();
            fs::write(&path, format!("# Edited\n{CONFIG}")).unwrap();
            change(&path);
            assert!((0..2).all(|_| watcher.load_if_due(&config).is_none()));
            assert!(watcher.obstacle.as_ref().unwrap().contains("not closed"));

            if sighup {
                watcher.ask();
            } else {
                watcher.seen_since -= DOUBT_WAIT;
            }
            watcher.load_if_due(&config).unwrap().unwrap();
            assert_eq!(watcher.writers.state(&path), FileState::Closed);
        }
    }

    #[tokio::test]
    async fn a_start_is_refused_if_a_writer_never_closes() {
        for name in ["gateway.toml", "key"] {
            let directory = tempfile::tempdir().unwrap();
            let path = config_in(directory.path());
            let file = File::options().append(true).open(directory.path().join(name)).unwrap();
            let _writer =
                tokio::process::Command::new("sleep").arg("600").stdout(file).kill_on_drop(true).spawn().unwrap();
            let error = Watcher::start(&path, Duration::ZERO).await.err().unwrap().to_string();
            assert!(error.contains(&format!("{name} is still open for writing")), "{error}");
        }
    }
}
