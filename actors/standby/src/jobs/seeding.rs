//! Loads the source's snapshot through the log, so that every member gets it as it gets any write.
//!
//! The phase stays as it is until the whole file is here and has been checked. So a standby that has
//! fallen behind can still be promoted by force while it downloads.

use std::io::Write;
use std::time::Duration;

use prost::Message;
use quorate_model::{Error, Revision};
use quorate_proto::quorate::command::Kind;
use quorate_proto::quorate::{CopiedVersion, CopiedVersions, StandbyState};
use quorate_proto::quoratepb::{SeedProgress, StandbyPhase};
use quorate_runtime::encryption::{ScratchFile, ScratchWriter};
use quorate_runtime::{Fault, Stopwatch};
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::{Jobs, LeaderJobs};
use crate::local::SeedPart;
use crate::remote::RemoteError;

const ENTRY_BYTES: usize = 2 << 20;
/// A revision is never split, and this is the largest entry that any request can make.
const ENTRY_BYTES_MAX: usize = 64 << 20;
const WRITE_BYTES: usize = 4 << 20;
const STALL_TIMEOUT: Duration = Duration::from_secs(60);
const LOG_INTERVAL: Duration = Duration::from_secs(5);

/// Cuts versions into entries.
pub struct VersionBatches {
    open: CopiedVersions,
    bytes: usize,
}

impl VersionBatches {
    pub fn after(Revision(after_revision): Revision, has_gaps: bool) -> Self {
        Self { open: CopiedVersions { after_revision, has_gaps, ..Default::default() }, bytes: 0 }
    }

    /// Returns an entry that is full without this version.
    pub fn add(&mut self, version: CopiedVersion) -> Result<Option<CopiedVersions>, String> {
        let last = self.open.versions.last().map_or(0, |last| last.revision);
        // A seeding's own tombstones go into a revision that the store has, so they may be split.
        let may_cut = version.revision != last || last == self.open.after_revision;
        let full = (may_cut && self.bytes >= ENTRY_BYTES).then(|| self.cut(Revision(last)));
        self.bytes += version.encoded_len();
        if self.bytes > ENTRY_BYTES_MAX {
            return Err(format!(
                "revision {last} changes over {} MiB of keys and values; compact the source past it, \
                 and the standby seeds again",
                ENTRY_BYTES_MAX >> 20
            ));
        }
        self.open.versions.push(version);
        Ok(full)
    }

    /// The entry that brings the store to `revision`.
    pub fn cut(&mut self, revision: Revision) -> CopiedVersions {
        let full = std::mem::replace(self, Self::after(revision, self.open.has_gaps));
        CopiedVersions { revision: revision.0, ..full.open }
    }
}

/// Shows a stage's progress for as long as it lives.
struct SeedStage<'a> {
    jobs: &'a Jobs,
    progress: SeedProgress,
    logged: Stopwatch,
}

impl<'a> SeedStage<'a> {
    fn begin(jobs: &'a Jobs, is_loading: bool) -> Self {
        let progress = SeedProgress { is_loading, ..Default::default() };
        Self { jobs, progress, logged: Stopwatch::start() }
    }

    fn set(&mut self, bytes_done: u64, bytes_total: u64) {
        self.progress = SeedProgress { bytes_done, bytes_total, ..self.progress };
        self.jobs.report().seeding = Some(self.progress);
        if self.logged.elapsed() >= LOG_INTERVAL {
            self.logged.lap();
            let doing = if self.progress.is_loading { "loading" } else { "downloading" };
            tracing::info!(bytes_done, bytes_total, "standby: {doing} the source's snapshot");
        }
    }
}

impl Drop for SeedStage<'_> {
    fn drop(&mut self) {
        self.jobs.report().seeding = None;
    }
}

impl Jobs {
    /// `progress` is told the bytes so far, and how many there are.
    pub(super) async fn download(
        &self,
        mut progress: impl FnMut(u64, u64),
    ) -> Result<ScratchFile, String> {
        let on_disk = |error| {
            format!("cannot keep the source's snapshot in {}: {error}", self.spool_dir.display())
        };
        let stalled =
            |_| format!("the source has sent nothing of its snapshot for {STALL_TIMEOUT:?}");
        let mut file = ScratchWriter::create(&self.spool_dir).map_err(on_disk)?;
        let mut parts =
            timeout(STALL_TIMEOUT, self.source().snapshot()).await.map_err(stalled)??;
        let (mut buffer, mut bytes, mut is_over) = (Vec::new(), 0, false);
        while !is_over {
            let part = timeout(STALL_TIMEOUT, parts.message()).await.map_err(stalled)?;
            match part.map_err(RemoteError::from)? {
                Some(part) => {
                    bytes += part.blob.len() as u64;
                    progress(bytes, bytes.saturating_add(part.remaining_bytes));
                    buffer.extend_from_slice(&part.blob);
                }
                None => is_over = true,
            }
            if is_over || buffer.len() >= WRITE_BYTES {
                let full = std::mem::take(&mut buffer);
                let write =
                    tokio::task::spawn_blocking(move || file.write_all(&full).map(|()| file));
                file = write.await.map_err(|_| Error::Stopped.to_string())?.map_err(on_disk)?;
            }
        }
        file.finish().map_err(on_disk)
    }
}

impl LeaderJobs {
    pub(super) async fn download_seed(&self) -> Result<ScratchFile, String> {
        let (state, source) = (self.jobs.state(), self.jobs.source());
        source.check_as_source(self.jobs.config.quota_bytes).await?;
        if state.source_cluster_id == 0 {
            let known = StandbyState {
                source_cluster_id: source.cluster_id().await?,
                source_endpoints: self.jobs.link.endpoints(&state).to_vec(),
                fence_nonce: self.jobs.config.seed as u32,
                ..state.then(StandbyPhase::Seeding)
            };
            self.commit(Kind::Standby(known)).await?;
        }
        tracing::info!("standby: downloading the source's snapshot");
        let mut stage = SeedStage::begin(&self.jobs, false);
        self.jobs.download(|done, total| stage.set(done, total)).await
    }

    pub(super) async fn load_seed(&self, snapshot: ScratchFile) -> Result<(), String> {
        let total = snapshot.bytes();
        let (sender, parts) = mpsc::channel(2);
        let read = self.jobs.read_local(move |local| {
            let mut batches = VersionBatches::after(Revision(0), true);
            let send = |step| sender.blocking_send(step).map_err(|_| Fault::new(Error::Stopped));
            local.read_seed(snapshot, &mut |part| match part {
                SeedPart::Begin(revision) => {
                    batches = VersionBatches::after(revision, true);
                    send(SeedStep::Enter(StandbyPhase::Seeding))
                }
                SeedPart::Command(command) => send(SeedStep::Commit(command)),
                SeedPart::Version(version) => {
                    let full = batches.add(version).map_err(Fault::new)?;
                    full.map_or(Ok(()), |full| send(SeedStep::Copy(full)))
                }
                SeedPart::End(revision) => {
                    send(SeedStep::Copy(batches.cut(revision)))?;
                    send(SeedStep::Enter(StandbyPhase::Following))
                }
            })
        });
        let (read, committed) = tokio::join!(read, self.commit_seed(parts, total));
        committed.and(read)?;
        self.jobs.metrics.seedings.inc();
        tracing::info!(revision = self.jobs.revision().0, "standby: loaded the source's snapshot");
        Ok(())
    }

    async fn commit_seed(
        &self,
        mut steps: mpsc::Receiver<SeedStep>,
        total: u64,
    ) -> Result<(), String> {
        let (mut stage, mut done) = (SeedStage::begin(&self.jobs, true), 0);
        stage.set(done, total);
        while let Some(step) = steps.recv().await {
            match (step, self.jobs.state()) {
                (SeedStep::Enter(_), state) if state.phase() == StandbyPhase::Fencing => {
                    return Err(Error::PhaseChanged.to_string());
                }
                (SeedStep::Enter(phase), state) => {
                    self.commit(Kind::Standby(state.then(phase))).await?
                }
                (SeedStep::Commit(command), _) => self.commit(*command).await?,
                (SeedStep::Copy(versions), _) => {
                    done += versions.encoded_len() as u64;
                    self.copy_versions(Some(versions)).await?;
                    stage.set(done, total);
                }
            }
        }
        Ok(())
    }
}

enum SeedStep {
    Enter(StandbyPhase),
    Commit(Box<Kind>),
    Copy(CopiedVersions),
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The revisions before and after each full entry, and how many versions it has.
    fn entries(after: i64, revisions: &[i64]) -> Result<Vec<(i64, i64, usize)>, String> {
        let (mut batches, mut full) = (VersionBatches::after(Revision(after), true), Vec::new());
        for &revision in revisions {
            let key_value = vec![0; 1 << 20].into();
            full.extend(batches.add(CopiedVersion {
                revision,
                key_value,
                ..Default::default()
            })?);
        }
        Ok(full.iter().map(|one| (one.after_revision, one.revision, one.versions.len())).collect())
    }

    #[test]
    fn an_entry_ends_with_a_revision_unless_the_store_has_that_revision_already() {
        assert_eq!(entries(1, &[2, 3, 3, 3, 5, 6, 7]).unwrap(), [(1, 3, 4), (3, 6, 2)]);
        assert_eq!(entries(4, &[4, 4, 4, 9, 10]).unwrap(), [(4, 4, 2), (4, 9, 2)]);
    }

    #[test]
    fn a_revision_past_the_limit_is_refused_with_the_way_out() {
        assert!(entries(1, &[2; 64]).unwrap_err().contains("compact the source past it"));
    }
}
