//! Another cluster's leases.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::{StreamExt, TryStreamExt, stream};
use quorate_proto::etcdserverpb as pb;

use super::{LOOKUPS_IN_FLIGHT, RemoteCluster, RemoteError};

/// So many renewals share a stream.
const RENEWALS_PER_STREAM: usize = 1000;

impl RemoteCluster {
    /// etcd lists what the asked member has, so that member first catches up.
    pub async fn lease_ids(&self) -> Result<BTreeSet<i64>, RemoteError> {
        let listed = self.read(|session| async move {
            session.read_at(0).await?;
            session.lease().lease_leases(pb::LeaseLeasesRequest {}).await
        });
        Ok(listed.await?.into_inner().leases.iter().map(|lease| lease.id).collect())
    }

    /// A lease that is gone has a granted TTL of 0.
    pub async fn time_to_live(
        &self,
        request: pb::LeaseTimeToLiveRequest,
    ) -> Result<pb::LeaseTimeToLiveResponse, RemoteError> {
        let answer =
            self.read(|session| async move { session.lease().lease_time_to_live(request).await });
        Ok(answer.await?.into_inner())
    }

    /// The TTL that each was granted with, in seconds. Those that are gone are left out.
    pub async fn granted_ttls(&self, ids: Vec<i64>) -> Result<BTreeMap<i64, i64>, RemoteError> {
        let look_up = |id| async move {
            let found = self.time_to_live(pb::LeaseTimeToLiveRequest { id, keys: false }).await?;
            Ok::<_, RemoteError>((found.granted_ttl > 0).then_some((id, found.granted_ttl)))
        };
        let found = stream::iter(ids).map(look_up).buffer_unordered(LOOKUPS_IN_FLIGHT);
        Ok(found.try_collect::<Vec<_>>().await?.into_iter().flatten().collect())
    }

    /// One answer for each, in order. A lease that is gone has a TTL of 0.
    pub async fn renew(&self, ids: &[i64]) -> Result<Vec<pb::LeaseKeepAliveResponse>, RemoteError> {
        let mut answers = Vec::with_capacity(ids.len());
        for ids in ids.chunks(RENEWALS_PER_STREAM) {
            let renewed = self.read(|session| async move {
                let requests =
                    Vec::from_iter(ids.iter().map(|&id| pb::LeaseKeepAliveRequest { id }));
                let responses = session.lease().lease_keep_alive(stream::iter(requests)).await?;
                let responses: Vec<_> = responses.into_inner().try_collect().await?;
                let cut = || tonic::Status::unavailable("a stream of keep-alives has ended early");
                if responses.len() == ids.len() { Ok(responses) } else { Err(cut()) }
            });
            answers.extend(renewed.await?);
        }
        Ok(answers)
    }
}
