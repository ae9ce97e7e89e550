//! Who gets the files that a restore makes. It is often run as root, for a member that is not.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::{Path, PathBuf};

use quorate_runtime::Fault;
use rustix::fs::{CWD, Dir, Mode, OFlags, openat};
use rustix::process::geteuid;

use crate::node::data_dir::io_fault;

const ROOT: u32 = 0;
/// The owner can write to these directories, and must not get another's file by putting a link there.
const NO_LINKS: OFlags = OFlags::NOFOLLOW.union(OFlags::NONBLOCK).union(OFlags::CLOEXEC);

pub struct Owner {
    user: u32,
    group: u32,
    /// The directory that has this owner.
    model: PathBuf,
    /// The data directory, if the restore has to make it.
    new_data_dir: Option<PathBuf>,
    /// The log directory and its user, if it exists and is somebody else's.
    foreign_wal_dir: Option<(PathBuf, u32)>,
}

impl Owner {
    /// The owner of the data directory; or else of the log directory; or else of the directory in
    /// which the data directory will be made.
    pub fn of(data_dir: &Path, wal_dir: Option<&Path>) -> Result<Self, Fault> {
        let absolute = |dir| std::path::absolute(dir).map_err(|error| io_fault(dir, error));
        let (data_dir, wal_dir) = (absolute(data_dir)?, wal_dir.map(absolute).transpose()?);
        let found = |dir: &Path| Some((dir.to_owned(), fs::metadata(dir).ok()?));
        let wal_dir = wal_dir.as_deref().and_then(found);
        let (model, metadata) = (found(&data_dir).or_else(|| wal_dir.clone()))
            .or_else(|| data_dir.ancestors().find_map(found))
            .ok_or_else(|| io_fault(&data_dir, io::ErrorKind::NotFound.into()))?;
        let (user, group) = (metadata.uid(), metadata.gid());
        let foreign_wal_dir = wal_dir
            .map(|(dir, metadata)| (dir, metadata.uid()))
            .filter(|(_, other)| *other != user);
        let new_data_dir = (model != data_dir).then_some(data_dir);
        Ok(Self { user, group, model, new_data_dir, foreign_wal_dir })
    }

    /// Gives it one file or directory.
    pub fn take(&self, path: &Path) -> Result<(), Fault> {
        self.open_and(path, |file| self.change(file))
    }

    /// Gives it a directory and all that is in it.
    pub fn take_tree(&self, path: &Path) -> Result<(), Fault> {
        self.open_and(path, |file| self.change_tree(file))
    }

    fn open_and(&self, path: &Path, change: impl Fn(&File) -> io::Result<()>) -> Result<(), Fault> {
        // Nobody else can give a file away.
        if !geteuid().is_root() {
            return Ok(());
        }
        let opened = openat(CWD, path, NO_LINKS, Mode::empty()).map_err(io::Error::from);
        opened.and_then(|file| change(&file.into())).map_err(|error| {
            Fault::new(format_args!(
                "cannot give {} to user {}, who owns {}: {error}; run the restore as that user",
                path.display(),
                self.user,
                self.model.display()
            ))
        })
    }

    /// A directory comes after its contents, so that its new owner cannot add to them meanwhile.
    fn change_tree(&self, file: &File) -> io::Result<()> {
        if file.metadata()?.is_dir() {
            for entry in Dir::read_from(file)? {
                let entry = entry?;
                if ![c".", c".."].contains(&entry.file_name()) {
                    let child = openat(file, entry.file_name(), NO_LINKS, Mode::empty())?;
                    self.change_tree(&child.into())?;
                }
            }
        }
        self.change(file)
    }

    fn change(&self, file: &File) -> io::Result<()> {
        let metadata = file.metadata()?;
        if (metadata.uid(), metadata.gid()) == (self.user, self.group) {
            return Ok(());
        }
        fchown(file, Some(self.user), Some(self.group))?;
        file.sync_all()
    }

    /// What was done, wherever the member's user might not be the one who ran the restore.
    pub fn notes(&self) -> Vec<String> {
        let (Self { user, group, .. }, model) = (self, self.model.display());
        let made = self.new_data_dir.as_ref().map(|dir| format!("Made {}. ", dir.display()));
        let made = made.unwrap_or_default();
        let mut notes = Vec::from_iter(match geteuid().as_raw() {
            ROOT if *user == ROOT => Some(format!(
                "{made}The new files belong to root, as {model} does. If the member runs as another \
                 user, give them to that user with `chown -R` before the start"
            )),
            ROOT => Some(format!(
                "{made}The new files belong to user {user} and group {group}, as {model} does"
            )),
            // A container's volume is root's, and open to the member's group.
            own if [own, ROOT].contains(user) => None,
            own => Some(format!(
                "Warning: the new files belong to user {own}, though {model} belongs to user {user}. \
                 If the member runs as that user, have root give them to it with `chown -R`"
            )),
        });
        notes.extend(self.foreign_wal_dir.iter().map(|(dir, other)| {
            format!(
                "Warning: wal-dir {} belongs to user {other}, and {model} to user {user}. The member \
                 must be able to write to both",
                dir.display()
            )
        }));
        notes
    }
}
