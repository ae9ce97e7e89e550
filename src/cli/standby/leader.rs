//! Finds the leader, which copies the source and changes the phase.

use std::time::Duration;

use futures_util::future::join_all;
use quorate_proto::quoratepb::standby_client::StandbyClient;
use quorate_runtime::Stopwatch;

use crate::client::members;
use crate::net::client::{GrpcChannel, GrpcConnector};

/// Longer than an election takes.
const ELECTION_WAIT: Duration = Duration::from_secs(5);
const RETRY_PAUSE: Duration = Duration::from_millis(200);

/// The leader's connection, or why there is none. Its calls may hash gigabytes, so they have no time limit.
pub async fn find(
    connector: &GrpcConnector,
    endpoints: &[String],
) -> Result<Result<StandbyClient<GrpcChannel>, String>, String> {
    let (patient, began) = (connector.without_request_timeout(), Stopwatch::start());
    loop {
        let known = members::connect_to_all(&patient, endpoints).await?;
        let connections = known.iter().flat_map(|(_, connection)| connection);
        let statuses =
            join_all(connections.map(|connection| members::status(&connection.channel))).await;
        let latest =
            statuses.into_iter().flatten().max_by_key(|status| (status.raft_term, status.leader));
        let is_leader = |id| latest.as_ref().is_some_and(|status| status.leader == id);
        let found = match known.into_iter().find(|(member, _)| is_leader(member.id)) {
            Some((_, Ok(connection))) => return Ok(Ok(StandbyClient::new(connection.channel))),
            Some((member, Err(cause))) => {
                format!(
                    "the leader, {}, is out of reach: {cause}",
                    crate::printable(&members::name(&member))
                )
            }
            None => "the cluster has no leader".to_owned(),
        };
        if began.elapsed() > ELECTION_WAIT {
            return Ok(Err(found));
        }
        tokio::time::sleep(RETRY_PAUSE).await;
    }
}
