//! Compares this member's history with the source's, by HashKV.

use std::time::Duration;

use quorate_model::Revision;
use quorate_proto::quoratepb::Verdict;
use quorate_proto::quoratepb::verdict::Outcome;
use tokio::time::{sleep, timeout};

use super::Jobs;

/// A hash depends on the compaction point, and etcd's can differ while a compaction is under way.
const ATTEMPTS: usize = 3;
const RETRY_PAUSE: Duration = Duration::from_millis(500);
const HASH_TIMEOUT: Duration = Duration::from_secs(300);
const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(5);

impl Jobs {
    pub(super) async fn compare_hashes(&self) -> Verdict {
        let mut verdict = Verdict::default();
        for attempt in 0..ATTEMPTS {
            sleep(if attempt == 0 { Duration::ZERO } else { RETRY_PAUSE }).await;
            match self.compare_once().await {
                Ok(found) if found.outcome() == Outcome::Passed => return found,
                Ok(found) => verdict = found,
                Err(cause) => return Verdict::new(Outcome::Unknown, cause),
            }
        }
        verdict
    }

    async fn compare_once(&self) -> Result<Verdict, String> {
        let theirs = timeout(HASH_TIMEOUT, self.source().hash(0)).await;
        let theirs =
            theirs.map_err(|_| format!("the source gave no hash in {HASH_TIMEOUT:?}"))??;
        let (revision, compacted) =
            (Revision(theirs.hash_revision), Revision(theirs.compact_revision));
        let state = self.state();
        if !state.phase().has_source() && revision.0 != state.takeover_revision {
            return Err("the former source is not at the revision of the take-over".into());
        }
        let mut store = self.store.clone();
        // A compaction at revision 1 changes nothing that a read could show, so none is ever copied.
        let caught_up =
            store.wait_for(|own| own.revision >= revision && own.compacted.0.max(1) >= compacted.0);
        if timeout(CATCH_UP_TIMEOUT, caught_up).await.is_err() {
            return Err(format!("the standby has not reached revision {revision}"));
        }
        Ok(match self.read_local(move |local| local.hash(revision, compacted)).await? {
            Some(own) if own == theirs.hash => {
                Verdict::new(Outcome::Passed, format!("both are {own} at revision {revision}"))
            }
            Some(own) => Verdict::new(
                Outcome::Failed,
                format!(
                    "at revision {revision} it is {own} here, and {} on the source",
                    theirs.hash
                ),
            ),
            None => Verdict::new(Outcome::Unknown, "the two are compacted at different revisions"),
        })
    }
}
