//! What goes on around the callers: caches that watch, and an operator.

use quorate_proto::etcdserverpb as pb;
use quorate_proto::etcdserverpb::auth_client::AuthClient;
use quorate_proto::etcdserverpb::kv_client::KvClient;
use quorate_proto::etcdserverpb::maintenance_client::MaintenanceClient;
use quorate_proto::etcdserverpb::watch_client::WatchClient;

use crate::Outcome;
use crate::client::create_watch;
use crate::cluster::Member;

/// It ends only if it fails.
pub async fn watch_everything(member: &Member) -> Outcome {
    let (key, range_end) = ("/".into(), "0".into());
    let requests = create_watch(pb::WatchCreateRequest {
        key,
        range_end,
        prev_kv: true,
        ..Default::default()
    });
    let mut watches = WatchClient::new(member.grpc()).max_decoding_message_size(usize::MAX);
    let mut responses = watches.watch(requests).await?.into_inner();
    while responses.message().await?.is_some_and(|response| !response.canceled) {}
    Err("a watch ended".into())
}

pub async fn enable_auth(members: &mut [Member]) -> Outcome {
    let (mut auth, root) = (AuthClient::new(members[0].grpc()), || "root".to_owned());
    auth.user_add(pb::AuthUserAddRequest { name: root(), password: root(), ..Default::default() })
        .await?;
    auth.user_grant_role(pb::AuthUserGrantRoleRequest { user: root(), role: root() }).await?;
    auth.auth_enable(pb::AuthEnableRequest {}).await?;
    let login =
        auth.authenticate(pb::AuthenticateRequest { name: root(), password: root() }).await?;
    let token = login.into_inner().token.parse()?;
    members.iter_mut().for_each(|member| member.token = Some(Clone::clone(&token)));
    Ok(())
}

/// Compacts, compares hashes, defragments and takes a backup. Returns the revision.
pub async fn maintain(members: &[Member]) -> Outcome<i64> {
    let mut kv = KvClient::new(members[0].grpc());
    let written = kv.put(pb::PutRequest { key: "maintained".into(), ..Default::default() }).await?;
    let revision = written.into_inner().header.unwrap_or_default().revision;
    kv.compact(pb::CompactionRequest { revision, physical: true }).await?;
    let mut hashes = Vec::new();
    for member in members {
        // This waits until the member has the compaction.
        KvClient::new(member.grpc())
            .range(pb::RangeRequest { key: "maintained".into(), ..Default::default() })
            .await?;
        let mut maintenance = MaintenanceClient::new(member.grpc());
        maintenance.defragment(pb::DefragmentRequest {}).await?;
        hashes
            .push(maintenance.hash_kv(pb::HashKvRequest { revision: 0 }).await?.into_inner().hash);
        member.http("GET /metrics", "").await?;
    }
    if hashes.iter().any(|hash| *hash != hashes[0]) {
        return Err(format!("the members' hashes differ: {hashes:?}").into());
    }
    let mut backup = MaintenanceClient::new(members[0].grpc())
        .snapshot(pb::SnapshotRequest {})
        .await?
        .into_inner();
    while backup.message().await?.is_some() {}
    Ok(revision)
}
