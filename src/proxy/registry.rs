//! Proxies list themselves under a prefix, in the form that clientv3's resolver reads, and
//! MemberList names them in the place of the members.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use quorate_model::prefix_end;
use quorate_proto::etcdserverpb::cluster_client::ClusterClient;
use quorate_proto::etcdserverpb::kv_client::KvClient;
use quorate_proto::etcdserverpb::lease_client::LeaseClient;
use quorate_proto::etcdserverpb::{self as pb, cluster_server::Cluster};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;
use tonic::{Request, Response, Status};

use super::caller::CallMetadata;
use super::{Answer, Proxy, ProxyService, client};
use crate::config::Url;

const RETRY_PAUSE: Duration = Duration::from_secs(1);

fn host_name() -> String {
    dns_lookup::get_hostname().unwrap_or_default()
}

fn listed(record: &[u8]) -> Option<pb::Member> {
    let record: Value = serde_json::from_slice(record).ok()?;
    let metadata: Value = record["Metadata"]
        .as_str()
        .and_then(|text| serde_json::from_str(text).ok())
        .unwrap_or_default();
    let name = metadata["name"].as_str().unwrap_or_default().to_owned();
    Some(pb::Member {
        name,
        client_ur_ls: vec![record["Addr"].as_str()?.to_owned()],
        ..Default::default()
    })
}

#[tonic::async_trait]
impl Cluster for ProxyService {
    async fn member_list(
        &self,
        request: Request<pb::MemberListRequest>,
    ) -> Answer<pb::MemberListResponse> {
        let ((caller, request), options) = (CallMetadata::open(request), &self.0.options);
        let mut list =
            client!(ClusterClient, self.0).member_list(caller.request(request)).await?.into_inner();
        if options.advertise_url.is_empty() {
            return Ok(Response::new(list));
        }
        list.members.clear();
        if let Some((prefix, _)) = &options.resolver {
            let key = format!("{prefix}/");
            let all = pb::RangeRequest {
                range_end: prefix_end(key.as_bytes()),
                key: key.into(),
                ..Default::default()
            };
            // A caller who may not read the prefix learns of this proxy alone.
            let records = self.0.range(&caller, all).await.unwrap_or_default().kvs;
            list.members.extend(records.iter().filter_map(|kv| listed(kv.fields().value)));
        }
        if list.members.is_empty() {
            let client_ur_ls = vec![options.advertise_url.clone()];
            list.members.push(pb::Member { name: host_name(), client_ur_ls, ..Default::default() });
        }
        Ok(Response::new(list))
    }
}

impl Proxy {
    /// Keeps this proxy listed until it stops.
    pub async fn stay_registered(self: Arc<Self>, stopping: CancellationToken) {
        let Some((prefix, ttl)) = &self.options.resolver else { return };
        let (mut lease, mut last_failure) = (None, String::new());
        while let Some(Err(failure)) =
            stopping.run_until_cancelled(self.register(prefix, *ttl, &mut lease)).await
        {
            if std::mem::replace(&mut last_failure, failure.message().to_owned()) != last_failure {
                tracing::warn!(
                    error = failure.message(),
                    detail = "cannot register this proxy",
                    "failed to create a session"
                );
            }
            stopping.run_until_cancelled(tokio::time::sleep(RETRY_PAUSE)).await;
        }
        if let Some(id) = lease {
            // If this fails, the entry goes when its time is up.
            let _ = client!(LeaseClient, self).lease_revoke(pb::LeaseRevokeRequest { id }).await;
        }
    }

    async fn register(
        &self,
        prefix: &str,
        ttl: i64,
        lease: &mut Option<i64>,
    ) -> Result<Infallible, Status> {
        let granted = client!(LeaseClient, self)
            .lease_grant(pb::LeaseGrantRequest { ttl, id: 0 })
            .await?
            .into_inner();
        let (id, address) = (*lease.insert(granted.id), &self.options.advertise_url);
        let record = json!({ "Op": 0, "Addr": address, "Metadata": json!({ "name": host_name() }).to_string() });
        let (key, value) = (format!("{prefix}/{address}").into(), record.to_string().into());
        client!(KvClient, self)
            .put(self.namespace.add_prefix(pb::PutRequest {
                key,
                value,
                lease: id,
                ..Default::default()
            }))
            .await?;
        tracing::info!(address, ttl, "registered session with lease");
        let shared = self.keep_alives.join(&self.upstream, CallMetadata::default());
        while shared.clone().renew(Ok(pb::LeaseKeepAliveRequest { id })).await?.ttl > 0 {
            tokio::time::sleep(Duration::from_secs(granted.ttl.unsigned_abs()) / 3).await;
        }
        Err(Status::not_found("its lease has ended"))
    }

    /// Takes the endpoints from the member list, now and then.
    pub async fn sync_endpoints(self: Arc<Self>) {
        while !self.options.sync_interval.is_zero() {
            tokio::time::sleep(self.options.sync_interval).await;
            match client!(ClusterClient, self)
                .member_list(pb::MemberListRequest { linearizable: true })
                .await
            {
                Ok(list) => {
                    let voters =
                        list.into_inner().members.into_iter().filter(|member| !member.is_learner);
                    let urls = voters.flat_map(|member| member.client_ur_ls);
                    self.upstream
                        .set_endpoints(urls.filter_map(|url| Url::new(&url).ok()).collect());
                }
                Err(failure) => {
                    tracing::warn!(error = failure.message(), "cannot list the members")
                }
            }
        }
    }
}
