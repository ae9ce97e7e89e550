//! Copies the source's revisions. One watch on all keys gives them in order, and one entry is in flight
//! at a time, with all that has arrived since the last.

use std::time::Duration;

use quorate_model::{Error, Revision};
use quorate_proto::mvccpb::Event;
use quorate_proto::mvccpb::event::EventType;
use quorate_proto::quorate::source_change::Kind;
use quorate_proto::quorate::{CopiedVersion, CopiedVersions, StandbyState, command};
use quorate_proto::quoratepb::StandbyPhase;

use super::seeding::VersionBatches;
use super::{DIVERGED, LeaderJobs};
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
        let ended = self.copy_from_watch().await;
        if ended.as_ref().is_err_and(|cause| Error::from_text(cause) == Some(Error::Diverged)) {
            // First, since the commit ends this job.
            tracing::error!(revision = self.jobs.revision().0, "standby: {DIVERGED}");
            let state = self.jobs.state();
            self.commit(command::Kind::Standby(StandbyState {
                diverged: true,
                ..state.then(state.phase())
            }))
            .await?;
        }
        ended
    }

    async fn copy_from_watch(&self) -> Result<(), String> {
        let (source, own) = (self.jobs.source(), self.jobs.revision());
        if source.revision().await? < own {
            return Err(Error::Diverged.to_string());
        }
        // Before 3.5.16, a watch from the very compaction point may lack that revision's deletions.
        if source.compacted_after(own).await?.is_some() {
            return Ok(());
        }
        // The watch begins with the store's last revision, to show that the source still has the same one.
        let overlaps = own > Revision(1) && source.compacted_after(own.previous()).await?.is_none();
        let mut changes = source.changes_after(if overlaps { own.previous() } else { own }).await?;
        if !overlaps {
            self.jobs.clear_problem(TASK);
        }
        let mut batches = VersionBatches::after(own, false);
        while let Watched::Revisions(revisions) = changes.next().await? {
            let mut last = None;
            for (revision, events) in revisions {
                if revision == own {
                    self.check_overlap(revision, events).await?;
                    continue;
                }
                for (sub, event) in (0..).zip(events) {
                    self.copy_versions(batches.add(copied(revision, sub, event))?).await?;
                }
                last = Some(revision);
            }
            self.copy_versions(last.map(|last| batches.cut(last))).await?;
            self.jobs.clear_problem(TASK);
        }
        Ok(())
    }

    async fn check_overlap(&self, revision: Revision, events: Vec<Event>) -> Result<(), String> {
        let own = self.jobs.read_local(move |local| local.versions_at(revision)).await?;
        let is_the_same = events.into_iter().map(|event| event.kv.unwrap_or_default()).eq(own);
        if is_the_same { Ok(()) } else { Err(Error::Diverged.to_string()) }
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
