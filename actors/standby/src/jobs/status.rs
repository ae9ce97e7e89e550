//! What a member can tell of the standby and its source.

use std::time::Duration;

use quorate_model::Revision;
use quorate_proto::quoratepb::{self as pb, StandbyPhase};

use super::{DIVERGED, Jobs};

const MEASURE_INTERVAL: Duration = Duration::from_millis(500);
const TASK: &str = "reach the source";

impl Jobs {
    pub async fn measure(&self) {
        self.repeat(TASK, MEASURE_INTERVAL, async || self.measure_lag().await.map(drop)).await;
    }

    /// Returns the source's revision, and the lag.
    async fn measure_lag(&self) -> Result<(Revision, i64), String> {
        let answer = self.source().revision().await;
        let is_hindered =
            self.state().diverged || self.report().problems.keys().any(|task| *task != TASK);
        self.metrics.source_up.set((answer.is_ok() && !is_hindered).into());
        let theirs = answer?;
        let lag = (theirs.0 - self.revision().0).max(0);
        self.metrics.lag.set(lag);
        self.report().last_contact = Some((self.clock.now(), theirs));
        Ok((theirs, lag))
    }

    pub fn with_last_contact(&self, response: pb::PromoteResponse) -> pb::PromoteResponse {
        let Some((at, Revision(last_source_revision))) = self.report().last_contact else {
            return response;
        };
        let last_contact_ms = (self.clock.now() - at).as_millis() as u64;
        pb::PromoteResponse { last_source_revision, last_contact_ms, ..response }
    }

    pub async fn status(&self, request: pb::StandbyStatusRequest) -> pb::StandbyStatusResponse {
        let (state, mut status) = (self.state(), pb::StandbyStatusResponse::default());
        let is_watched = state.source_cluster_id != 0 && self.link.is_configured();
        let mut problems = self.report().problems.clone();
        if state.phase().has_source() || is_watched {
            status.source_endpoints = self.link.endpoints(&state).to_vec();
        }
        // A standby asks this of its source, and must not wait for that one's former source.
        if !status.source_endpoints.is_empty()
            && (request.compare_hashes || request.look_for_clients)
        {
            problems.remove(TASK);
            let measured = match state.phase().has_source() {
                true => self.measure_lag().await,
                false => self.source().revision().await.map(|at| (at, 0)).map_err(Into::into),
            };
            match measured {
                Ok((Revision(theirs), lag)) => (status.source_revision, status.lag) = (theirs, lag),
                Err(cause) => problems = [(TASK, cause)].into(),
            }
        }
        status.revision = self.revision().0;
        if status.source_revision != 0 {
            let compares = request.compare_hashes && state.phase() != StandbyPhase::Seeding;
            (status.hashes, status.clients) = tokio::join!(
                async { if compares { Some(self.compare_hashes().await) } else { None } },
                async {
                    if request.look_for_clients {
                        Some(self.look_for_clients().await)
                    } else {
                        None
                    }
                },
            );
        }
        let problems = problems.iter().map(|(task, cause)| format!("cannot {task}: {cause}"));
        let state = self.state();
        pb::StandbyStatusResponse {
            phase: state.phase,
            problem: if state.diverged {
                DIVERGED.into()
            } else {
                Vec::from_iter(problems).join("; ")
            },
            seeding: self.report().seeding,
            takeover_revision: state.takeover_revision,
            source_moved_to: state.source_moved_to,
            ..status
        }
    }

    /// Whether this member could follow the cluster that is to take over.
    pub async fn check_target(
        &self,
        request: pb::HandOverRequest,
    ) -> Result<pb::HandOverResponse, String> {
        let target = self.link.other(request.endpoints, request.cluster_id);
        target.check_as_source(self.config.quota_bytes).await.map(|()| Default::default())
    }
}
