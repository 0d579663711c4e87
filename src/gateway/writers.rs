//! What the system can tell of how files are being written.
//!
//! Linux reports each write and each close, whichever user or container they come from. Elsewhere,
//! and for writes from another host, only a replaced file can be told from a rewritten one.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fs;
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use self::system::Notifier;

/// How a file was last changed.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum FileState {
    /// It is unchanged, or was written in place and closed.
    #[default]
    Closed,
    /// It was changed, and no close has followed. None will, if it was changed without being opened.
    Open,
    /// It was replaced atomically, by a rename or a swapped link.
    Replaced,
}

pub(super) struct Writers {
    notifier: io::Result<Notifier>,
    files: BTreeMap<PathBuf, Watched>,
}

#[derive(Default)]
struct Watched {
    /// Where its links lead, and the inode there.
    target: PathBuf,
    inode: Option<u64>,
    file_watch: Option<i32>,
    directory_watch: Option<i32>,
    state: FileState,
}

/// Something that happened to a watched file, or to the file `name` in a watched directory.
struct Notice {
    watch: i32,
    name: Option<OsString>,
    kind: NoticeKind,
}

#[cfg_attr(not(target_os = "linux"), expect(dead_code, reason = "only Linux gives notices"))]
enum NoticeKind {
    Created,
    Written,
    Closed,
    MovedIn,
    /// Notices were dropped, of any file.
    Overflow,
}

impl Writers {
    /// Watches files that have just been loaded, and so count as whole.
    pub fn new(files: &BTreeSet<PathBuf>) -> Self {
        let mut writers = Self { notifier: Notifier::new(), files: BTreeMap::new() };
        writers.follow_links(files);
        writers
    }

    /// Why writes cannot be detected, on a system that should support it.
    pub fn fault(&self) -> Option<&io::Error> {
        self.notifier.as_ref().err()
    }

    pub fn state(&self, file: &Path) -> FileState {
        self.files.get(file).map(|watched| watched.state).unwrap_or_default()
    }

    /// Watches these files and no others, and takes in what has happened to them.
    pub fn update(&mut self, files: &BTreeSet<PathBuf>) {
        let newly_watched = self.follow_links(files);
        for notice in self.notifier.iter().flat_map(Notifier::notices) {
            self.files.values_mut().for_each(|watched| watched.apply(&notice));
        }
        // Nothing was reported of writes that came before a file was watched.
        if !newly_watched.is_empty() {
            let open = open_for_writing();
            for (file, watched) in &mut self.files {
                if newly_watched.contains(file) && open.contains(&watched.target) {
                    watched.state = FileState::Open;
                }
            }
        }
    }

    /// The files that were written and not closed, and that a process is seen to have open.
    pub fn confirmed(&self) -> BTreeSet<PathBuf> {
        let awaited = Vec::from_iter(self.files.iter().filter(|(_, watched)| watched.state == FileState::Open));
        let open = if awaited.is_empty() { BTreeSet::new() } else { open_for_writing() };
        awaited
            .into_iter()
            .filter(|(_, watched)| open.contains(&watched.target))
            .map(|(file, _)| file.clone())
            .collect()
    }

    /// Stops waiting for a close of these files, until they are written again.
    pub fn assume_closed(&mut self, files: &BTreeSet<PathBuf>) {
        for (file, watched) in &mut self.files {
            if files.contains(file) && watched.state == FileState::Open {
                watched.state = FileState::Closed;
            }
        }
    }

    /// Resets replaced files to `Closed`, so that only a later replacement counts.
    pub fn forget_replacements(&mut self) {
        for watched in self.files.values_mut().filter(|watched| watched.state == FileState::Replaced) {
            watched.state = FileState::Closed;
        }
    }

    /// Moves the watches to what the paths lead to now. Returns the paths whose file is newly watched.
    fn follow_links(&mut self, files: &BTreeSet<PathBuf>) -> BTreeSet<PathBuf> {
        self.files.retain(|file, _| files.contains(file));
        let (notifier, mut newly_watched) = (self.notifier.as_ref().ok(), BTreeSet::new());
        for file in files {
            let target = resolve(file);
            let directory_watch = notifier.and_then(|notifier| notifier.watch_directory(target.parent()?));
            let file_watch = notifier.and_then(|notifier| notifier.watch_file(&target));
            let inode = fs::metadata(&target).ok().map(|metadata| metadata.ino());
            let old = self.files.remove(file);
            let state = match &old {
                None => FileState::Closed,
                Some(old) if old.target != target || old.directory_watch != directory_watch => FileState::Replaced,
                // A watched directory reports whether a new file was moved in or is being written there.
                Some(old) if old.inode != inode && directory_watch.is_none() => FileState::Replaced,
                Some(old) => old.state,
            };
            if file_watch.is_some() && old.is_none_or(|old| old.file_watch != file_watch) {
                newly_watched.insert(file.clone());
            }
            self.files.insert(file.clone(), Watched { target, inode, file_watch, directory_watch, state });
        }
        newly_watched
    }
}

impl Watched {
    fn apply(&mut self, notice: &Notice) {
        let is_ours = match &notice.name {
            Some(name) => self.directory_watch == Some(notice.watch) && self.target.file_name() == Some(name),
            None => self.file_watch == Some(notice.watch),
        };
        self.state = match notice.kind {
            // The close may be among what was dropped, and a wait for it would never end.
            NoticeKind::Overflow => FileState::Closed,
            _ if !is_ours => self.state,
            // A hard link is made without being opened, so no close follows.
            NoticeKind::Created if fs::metadata(&self.target).is_ok_and(|file| file.nlink() > 1) => FileState::Replaced,
            NoticeKind::Created | NoticeKind::Written => FileState::Open,
            NoticeKind::Closed if self.state == FileState::Open => FileState::Closed,
            NoticeKind::Closed => self.state,
            NoticeKind::MovedIn => FileState::Replaced,
        };
    }
}

/// The path without links, also of a file that is missing from its directory.
pub(super) fn resolve(file: &Path) -> PathBuf {
    let absolute = std::path::absolute(file).unwrap_or_else(|_| file.to_owned());
    let missing = || Some(absolute.parent()?.canonicalize().ok()?.join(absolute.file_name()?));
    absolute.canonicalize().ok().or_else(missing).unwrap_or(absolute)
}

/// The files that other processes have open for writing, as far as `/proc` shows them to this user.
/// A descriptor that this process inherited does not count: nothing here writes to it, or will close it.
pub(super) fn open_for_writing() -> BTreeSet<PathBuf> {
    let entries = |directory: PathBuf| fs::read_dir(directory).into_iter().flatten().flatten();
    let is_other = |name: &str| name.parse().is_ok_and(|id: u32| id != std::process::id());
    let processes = entries("/proc".into()).filter(|entry| entry.file_name().to_str().is_some_and(is_other));
    let descriptors = processes.flat_map(|process| entries(process.path().join("fd")));
    // The link of a descriptor has the mode in which it was opened.
    let writable = |link: &fs::DirEntry| link.metadata().is_ok_and(|link| link.permissions().mode() & 0o200 != 0);
    descriptors.filter(writable).filter_map(|link| fs::read_link(link.path()).ok()).collect()
}

#[cfg(target_os = "linux")]
mod system {
    use std::ffi::OsStr;
    use std::io;
    use std::mem::MaybeUninit;
    use std::os::fd::OwnedFd;
    use std::os::unix::ffi::OsStrExt;
    use std::path::Path;

    use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};

    use super::{Notice, NoticeKind};

    pub struct Notifier(OwnedFd);

    impl Notifier {
        pub fn new() -> io::Result<Self> {
            Ok(Self(inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?))
        }

        /// A file that is already watched keeps its watch descriptor.
        pub fn watch_file(&self, file: &Path) -> Option<i32> {
            inotify::add_watch(&self.0, file, WatchFlags::MODIFY | WatchFlags::CLOSE_WRITE).ok()
        }

        /// Writes are not watched here: the store is often in the same directory, and each commit would be reported.
        pub fn watch_directory(&self, directory: &Path) -> Option<i32> {
            let events = WatchFlags::CREATE | WatchFlags::CLOSE_WRITE | WatchFlags::MOVED_TO;
            inotify::add_watch(&self.0, directory, events | WatchFlags::EXCL_UNLINK).ok()
        }

        /// What has happened since the last call, in order.
        pub(super) fn notices(&self) -> Vec<Notice> {
            let mut buffer = [MaybeUninit::uninit(); 4096];
            let (mut reader, mut notices) = (inotify::Reader::new(&self.0, &mut buffer), Vec::new());
            while let Ok(event) = reader.next() {
                let kind = match event.events() {
                    ReadFlags::CREATE => NoticeKind::Created,
                    ReadFlags::MODIFY => NoticeKind::Written,
                    ReadFlags::CLOSE_WRITE => NoticeKind::Closed,
                    ReadFlags::MOVED_TO => NoticeKind::MovedIn,
                    ReadFlags::QUEUE_OVERFLOW => NoticeKind::Overflow,
                    _ => continue,
                };
                let name = event.file_name().map(|name| OsStr::from_bytes(name.to_bytes()).to_owned());
                notices.push(Notice { watch: event.wd(), name, kind });
            }
            notices
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod system {
    use std::path::Path;

    pub struct Notifier;

    impl Notifier {
        pub fn new() -> std::io::Result<Self> {
            Ok(Self)
        }

        pub fn watch_file(&self, _: &Path) -> Option<i32> {
            None
        }

        pub fn watch_directory(&self, _: &Path) -> Option<i32> {
            None
        }

        pub(super) fn notices(&self) -> Vec<super::Notice> {
            Vec::new()
        }
    }
}
