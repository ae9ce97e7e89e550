//! Copies the source's revisions. One watch on all keys gives them in order, and one entry is in flight
//! at a time, with all that has arrived since the last.

use std::time::Duration;

use quorate_model::{Error, Revision};
use quorate_proto::mvccpb::Event;
use quorate_proto::mvccpb::event::EventType;
use quorate_proto::quorate::source_change::Kind;
use quorate_proto::quorate::{CopiedVersion, CopiedVersions};
use quorate_proto::quoratepb::StandbyPhase;

use super::LeaderJobs;
use super::seeding::VersionBatches;
use crate::remote::Watched;

const TASK: &str = "copy the source's keys";
/// So that a snapshot that cannot be loaded is not downloaded without a break.
const PAUSE_AFTER_A_FAILED_SEEDING: Duration = Duration::from_secs(5);

impl LeaderJobs {
    pub(super) async fn copy_revisions(&self) {
        let failed_seeding = std::cell::Cell::new(false);
        let turn = async || {
            if failed_seeding.take() {
                tokio::time::sleep(PAUSE_AFTER_A_FAILED_SEEDING).await;
            }
            self.settle().await?;
            if self.jobs.state().phase() != StandbyPhase::Seeding {
                self.watch().await?;
                let revision = self.jobs.revision().0;
                tracing::warn!(
                    revision,
                    "standby: the source has compacted the next revision away"
                );
            }
            let snapshot = self.download_seed().await?;
            self.load_seed(snapshot).await.inspect_err(|_| failed_seeding.set(true))
        };
        self.jobs.repeat(TASK, Duration::ZERO, turn).await;
    }

    /// Succeeds when it can go on only from a snapshot.
    async fn watch(&self) -> Result<(), String> {
        let (source, own) = (self.jobs.source(), self.jobs.revision());
        if source.revision().await? < own {
            return Err(Error::Diverged.to_string());
        }
        // Before 3.5.16, a watch from the very compaction point may lack that revision's deletions.
        if source.compacted_after(own).await?.is_some() {
            return Ok(());
        }
        let (mut changes, mut batches) =
            (source.changes_after(own).await?, VersionBatches::after(own, false));
        if own == source.revision().await? {
            self.jobs.clear_problem(TASK);
        }
        while let Watched::Revisions(revisions) = changes.next().await? {
            let mut last = own;
            for (revision, events) in revisions {
                for (sub, event) in (0..).zip(events) {
                    self.copy_versions(batches.add(copied(revision, sub, event))?).await?;
                }
                last = revision;
            }
            self.copy_versions(Some(batches.cut(last))).await?;
            self.jobs.clear_problem(TASK);
        }
        Ok(())
    }

    pub(super) async fn copy_versions(&self, batch: Option<CopiedVersions>) -> Result<(), String> {
        let Some(batch) = batch else { return Ok(()) };
        self.copy(Kind::Versions(batch)).await
    }
}

fn copied(Revision(revision): Revision, sub: u32, event: Event) -> CopiedVersion {
    let tombstone = event.r#type() == EventType::Delete;
    let key_value = event.kv.unwrap_or_default().encoded().clone();
    CopiedVersion { revision, sub, tombstone, key_value }
}
