//! Makes the target the primary, and this cluster its standby.
//!
//! The leader holds writes, the feed replays the last revisions, and the leader then commits the new
//! phase. If the feed takes too long or dies, the leader ends the hold and the cluster stays the primary.
//! The target takes no client's write before that commit, so no write is acknowledged by both.

use std::process::ExitCode;

use quorate_model::{LeaseId, Revision};
use quorate_proto::quoratepb::hand_over_request::Step;
use quorate_proto::quoratepb::standby_client::StandbyClient;
use quorate_proto::quoratepb::{self as pb, StandbyPhase};
use quorate_runtime::Stopwatch;

use super::error::RESTORE_AGAIN;
use super::follower::Feed;
use crate::cli::output;
use crate::cli::standby::leader;
use crate::client::members::{self, own_call_failure};
use crate::net::client::{GrpcChannel, GrpcConnector};

const LEFT_TO_DO: &str = "Left to do:
  1. Point the clients at the target, one at a time. Until then this cluster passes their writes on.
  2. Stop this cluster once no client uses it, or keep it as the target's standby.
";

pub struct HandOverSteps<'a> {
    pub connector: &'a GrpcConnector,
    pub endpoints: &'a [String],
    pub to: &'a [String],
    pub cluster_id: u64,
}

impl HandOverSteps<'_> {
    async fn step(
        &self,
        member: &mut StandbyClient<GrpcChannel>,
        step: Step,
        epoch: u64,
    ) -> Result<pb::HandOverResponse, String> {
        let (endpoints, cluster_id) = (self.to.to_vec(), self.cluster_id);
        let request = pb::HandOverRequest { step: step.into(), endpoints, cluster_id, epoch };
        Ok(member.hand_over(request).await.map_err(|error| own_call_failure(&error))?.into_inner())
    }

    async fn leader(&self) -> Result<StandbyClient<GrpcChannel>, String> {
        leader::find(self.connector, self.endpoints).await?
    }

    pub async fn check_primary(&self) -> Result<(), String> {
        let status = self.leader().await?.status(pb::StandbyStatusRequest::default()).await;
        let status = status.map_err(|error| own_call_failure(&error))?.into_inner();
        match status.phase() {
            StandbyPhase::Primary => Ok(()),
            StandbyPhase::HandingOver => {
                Err("a hand-over is under way; run this again when it has ended".into())
            }
            _ => Err(format!(
                "this cluster is a standby of {}, and only a primary feeds another",
                status.source_endpoints.join(",")
            )),
        }
    }

    /// A restored cluster may have the id and the addresses of the former source, and would raise its alert.
    pub async fn announce(&self) -> Result<(), String> {
        self.step(&mut self.leader().await?, Step::Announce, 0).await.map(drop)
    }

    /// A member that is down is passed over. It says so itself if it cannot reach the target later.
    async fn check_members(&self) -> Result<(), String> {
        let patient = self.connector.without_request_timeout();
        for (member, connection) in members::connect_to_all(&patient, self.endpoints).await? {
            let name = members::name(&member);
            match connection {
                Ok(connection) if !member.is_learner => {
                    self.step(&mut StandbyClient::new(connection.channel), Step::Check, 0).await.map_err(|cause| {
                        format!(
                            "member {name} could not follow the target: {cause}. Members reach it with their \
                             own --standby-cacert, -cert, -key, -user and -password-file"
                        )
                    })?;
                }
                Ok(_) => {}
                Err(cause) => eprintln!(
                    "Warning: {}",
                    crate::printable(&format!("member {name} is not checked: {cause}"))
                ),
            }
        }
        Ok(())
    }

    pub async fn run(&self, feed: &mut Feed<'_>) -> Result<ExitCode, String> {
        feed.check_users().await?;
        self.check_members().await?;
        feed.catch_up().await?;
        feed.compare_hashes().await?;
        let mut leader = self.leader().await?;
        feed.leases.reconcile(feed.origin).await?;
        let ids = feed.origin.lease_ids().await?.into_iter().collect();
        if let Some(lease) = feed.leases.align(feed.origin, ids).await? {
            return Err(format!(
                "lease {} has a shorter TTL on the target, and would end early; revoke it, or {RESTORE_AGAIN}",
                LeaseId(lease)
            ));
        }
        feed.catch_up().await?;
        output::print("The target is in step, and the hashes agree.\n");

        let began = Stopwatch::start();
        let held = self.step(&mut leader, Step::Hold, 0).await?;
        let drained = async {
            feed.drain(Revision(held.revision)).await?;
            feed.check_users().await?;
            feed.leases.reconcile(feed.origin).await?;
            feed.leases.renew_all().await?;
            feed.copy_compaction().await
        };
        let still_primary =
            |cause| format!("{}. This cluster stays the primary", String::from(cause));
        drained.await.map_err(still_primary)?;
        self.step(&mut leader, Step::Finish, held.epoch).await.map_err(|cause| {
            format!("{cause}. `quorate standby status` shows whether this cluster is still the primary; if it is, run this again")
        })?;
        Ok(output::print(&format!(
            "Handed over at revision {}. This cluster follows the target, and writes were held for {} ms.\n{LEFT_TO_DO}",
            held.revision,
            began.elapsed().as_millis()
        )))
    }
}
