//! The files by which one run of a member tells the next that its database is damaged.
//!
//! ```text
//! member/wal/peers         the other members' URLs, since the database that lists them may be unreadable
//! member/snap/damage       what was found. The next start replaces the database.
//! member/snap/db.damaged   the last file that was replaced
//! member/snap/repairs      when that was done, in Unix time, one line each
//! ```

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use quorate_model::MemberId;
use quorate_proto::quorate::Cluster;
use quorate_runtime::{Clock, Fault};

use super::{DataDir, io_fault};
use crate::config::{Settings, Url};

pub const SET_ASIDE: &str = "db.damaged";
/// A disk that damages this many databases in this time would damage the next one too.
const REPAIRS_MAX: usize = 3;
const REPAIRS_PERIOD: Duration = Duration::from_secs(24 * 3600);
/// The file of peers is not synced, and counts only if it ends in this.
const END_OF_PEERS: &str = "end\n";

pub fn note_path(settings: &Settings) -> PathBuf {
    settings.data_dir().join("member/snap/damage")
}

/// Leaves a note for the next start, if the fault is damage. Returns the fault, which counts as
/// damage only if that start will repair it.
pub fn note(path: &Path, fault: Fault) -> Fault {
    match fault.is_damage().then(|| fs::write(path, fault.to_string())) {
        Some(Err(error)) => {
            Fault::new(format_args!("{fault}. It cannot be repaired: {}", io_fault(path, error)))
        }
        _ => fault,
    }
}

pub fn write_peers(wal: &Path, cluster: &Cluster, own: MemberId) -> io::Result<()> {
    let others = cluster.members.iter().filter(|member| member.id != own.0);
    let urls = others.flat_map(|member| &member.peer_ur_ls).map(|url| format!("{url}\n"));
    let (path, text) = (wal.join("peers"), String::from_iter(urls) + END_OF_PEERS);
    if fs::read_to_string(&path).is_ok_and(|found| found == text) {
        Ok(())
    } else {
        fs::write(path, text)
    }
}

impl DataDir {
    /// `None` if they are not known.
    pub fn peers(&self) -> Option<Vec<Url>> {
        let text = fs::read_to_string(self.wal.join("peers")).ok()?;
        Some(
            text.strip_suffix(END_OF_PEERS)?.lines().filter_map(|url| Url::new(url).ok()).collect(),
        )
    }

    pub fn noted_damage(&self) -> Option<String> {
        let note = fs::read(self.snap.join("damage")).ok()?;
        Some(String::from_utf8_lossy(&note).trim().to_owned())
    }

    pub fn forget_damage(&self) -> Result<(), Fault> {
        let removed = fs::remove_file(self.snap.join("damage"));
        removed
            .and_then(|()| File::open(&self.snap)?.sync_all())
            .map_err(|e| io_fault(&self.snap, e))
    }

    fn recent_repairs(&self) -> Vec<u64> {
        let text = fs::read_to_string(self.snap.join("repairs")).unwrap_or_default();
        let since = Clock::since_unix_epoch().saturating_sub(REPAIRS_PERIOD).as_secs();
        text.lines().filter_map(|line| line.parse().ok()).filter(|at| *at > since).collect()
    }

    pub fn check_repairs_left(&self) -> Result<(), String> {
        if self.recent_repairs().len() < REPAIRS_MAX {
            return Ok(());
        }
        Err(format!(
            "It has been replaced {REPAIRS_MAX} times within a day, so the disk is probably failing. \
             Replace this member, or remove {} to allow more repairs",
            self.snap.join("repairs").display()
        ))
    }

    /// Returns where the file is now. Damage that struck before there was one counts as a repair too.
    pub fn set_database_aside(&self) -> Result<PathBuf, Fault> {
        let times = self.recent_repairs().into_iter().chain([Clock::since_unix_epoch().as_secs()]);
        let (times, aside) =
            (String::from_iter(times.map(|at| format!("{at}\n"))), self.snap.join(SET_ASIDE));
        fs::write(self.snap.join("repairs"), times)
            .and_then(|()| {
                if self.has_database { fs::rename(self.snap.join("db"), &aside) } else { Ok(()) }
            })
            .and_then(|()| File::open(&self.snap)?.sync_all())
            .map_err(|error| io_fault(&self.snap, error))?;
        Ok(aside)
    }
}
