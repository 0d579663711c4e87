//! Decides when the config's files have changed, and are whole: half a config can be a valid one.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::shortened;
use super::writers::{FileState, Writers};
use crate::a2a::Text;
use crate::config::{Config, ConfigError, read_text};

/// How long a file that looks cut off has to stay the same before it counts.
const CUT_OFF_WAIT: Duration = Duration::from_secs(30);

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
    /// The watched files at the last look, and since when they have been so.
    seen: Contents,
    seen_since: Instant,
    /// A SIGHUP has yet to lead to a load.
    asked: bool,
    /// Why the reload waits, so that it is logged once.
    obstacle: Option<String>,
}

impl Watcher {
    /// Loads the config at `path`, and begins to watch its files.
    pub fn start(path: &Path) -> Result<(Self, Config), ConfigError> {
        let before = read(&BTreeSet::from([path.to_owned()]));
        let config = Config::load(path)?;
        let files = config.files.iter().cloned().collect();
        let writers = Writers::new(&files);
        let mut seen = read(&files);
        seen.extend(before);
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
        Ok((watcher, config))
    }

    /// Says so if writers cannot be seen. Logs exist only once the config is loaded.
    pub fn warn_of_blind_spots(&self) {
        if let Some(cause) = self.writers.fault() {
            tracing::warn!(%cause, "cannot see whether the config is being written; replace it only by a rename");
        }
    }

    /// Asks for a load, changed or not. It is the operator's word that files which are closed are whole.
    pub fn ask(&mut self) {
        self.asked = true;
    }

    /// Looks at the files, and loads the config if it is time to. It blocks.
    pub fn load_if_due(&mut self, in_force: &Config) -> Option<Result<Config, ConfigError>> {
        let changing = self.look(self.seen.keys().cloned().collect());
        if !self.asked && (changing || self.seen == self.tried) {
            return None;
        }
        let loaded = Config::load(&self.path);
        // The cure for a refused config may be in a file that only it names.
        let named = loaded.as_ref().map_or_else(|error| &error.files, |config| &config.files);
        let named: BTreeSet<_> = named.iter().chain([&self.path]).cloned().collect();
        // What was loaded is known only if the files read the same before and after.
        let (before, watched) = (self.seen.clone(), self.in_force.keys().chain(&named).cloned().collect());
        self.look(watched);
        if named.iter().any(|file| before.get(file) != self.seen.get(file)) {
            return None;
        }
        let obstacle = self.obstacle(&named, in_force, loaded.as_ref().ok());
        if let Some(cause) = obstacle.as_ref().filter(|_| obstacle != self.obstacle) {
            tracing::warn!(cause, "the reload waits; the old config stays in force");
        }
        self.obstacle = obstacle;
        if self.obstacle.is_some() {
            return None;
        }
        self.asked = false;
        self.tried = self.seen.clone();
        Some(loaded)
    }

    /// Notes that the config which was last loaded is now in force.
    pub fn applied(&mut self, config: &Config) {
        let files: BTreeSet<_> = config.files.iter().collect();
        self.seen.retain(|file, _| files.contains(file));
        self.tried = self.seen.clone();
        self.in_force = self.seen.clone();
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

    /// Why the `named` files may not be whole.
    fn obstacle(&self, named: &BTreeSet<PathBuf>, old: &Config, new: Option<&Config>) -> Option<String> {
        if let Some(file) = named.iter().find(|file| self.writers.state(file) == FileState::Open) {
            return Some(format!("{} is still open for writing", file.display()));
        }
        if self.asked {
            return None;
        }
        // A writer that opens the file once for each piece leaves no sign but the text.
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
            (shortened::is_cut_off(before, after) && self.seen_since.elapsed() < CUT_OFF_WAIT).then(|| {
                format!("{name} is only the start of what it was; it counts after {CUT_OFF_WAIT:?}, or at SIGHUP")
            })
        })
    }
}

fn read(files: &BTreeSet<PathBuf>) -> Contents {
    files.iter().map(|file| (file.clone(), read_text(file).ok().map(Text::from))).collect()
}
