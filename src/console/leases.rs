//! Leases, and the locks and elections that are made of them.
//!
//! The store keeps no list of locks. One named N is the keys `N/LEASE`, each attached to that lease and named in
//! hexadecimal, and the oldest of them holds it. So they are found through the leases' keys.

use std::collections::BTreeMap;

use bytes::Bytes;
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use quorate_proto::etcdserverpb::lease_client::LeaseClient;
use quorate_proto::etcdserverpb::{self as pb, LeaseTimeToLiveResponse, RangeRequest};
use serde::{Deserialize, Serialize};
use tonic::Code;

use super::keys::{JsonBytes, kv_client};
use crate::net::client::GrpcChannel;

const PAGE_LEASES: usize = 100;
const SHOWN_KEYS_MAX: usize = 100;
const SEARCHED_LEASES_MAX: usize = 10_000;
const LOCKS_MAX: usize = 200;
const SHOWN_PLACES_MAX: usize = 100;
const CALLS_AT_ONCE: usize = 16;

#[derive(Deserialize)]
pub struct LeasesRequest {
    #[serde(default)]
    page: usize,
    /// Just this one, in hexadecimal.
    id: Option<String>,
}

#[derive(Serialize)]
pub struct LeasePage {
    total: usize,
    page_size: usize,
    leases: Vec<ShownLease>,
}

#[derive(Serialize)]
struct ShownLease {
    id: String,
    left_s: i64,
    granted_s: i64,
    /// `None` if the caller may not read them all.
    key_count: Option<usize>,
    keys: Vec<JsonBytes>,
}

#[derive(Serialize)]
pub struct LockList {
    locks: Vec<ShownLock>,
    /// There are more leases or locks than are looked at.
    is_partial: bool,
}

#[derive(Serialize)]
struct ShownLock {
    name: JsonBytes,
    length: usize,
    /// The holder, and then those who wait.
    queue: Vec<LockPlace>,
}

#[derive(Serialize)]
struct LockPlace {
    key: JsonBytes,
    lease: String,
    left_s: i64,
    #[serde(skip)]
    created: i64,
    /// A candidate's name, in an election.
    value: JsonBytes,
}

/// As etcdctl shows it.
fn hex(lease: i64) -> String {
    format!("{lease:016x}")
}

fn client(channel: &GrpcChannel) -> LeaseClient<GrpcChannel> {
    LeaseClient::new(channel.clone()).max_decoding_message_size(usize::MAX)
}

async fn all_ids(channel: &GrpcChannel) -> tonic::Result<Vec<i64>> {
    let leases = client(channel).lease_leases(pb::LeaseLeasesRequest {}).await?.into_inner().leases;
    let mut ids = Vec::from_iter(leases.iter().map(|lease| lease.id));
    ids.sort_unstable();
    Ok(ids)
}

/// Those that are still there, each with whether its keys may be read.
fn details(
    channel: &GrpcChannel,
    ids: impl Iterator<Item = i64>,
) -> impl Stream<Item = tonic::Result<(LeaseTimeToLiveResponse, bool)>> {
    let ask = async |id, keys| {
        let answer =
            client(channel).lease_time_to_live(pb::LeaseTimeToLiveRequest { id, keys }).await;
        answer.map(|answer| (answer.into_inner(), keys))
    };
    let detail = move |id| async move {
        match ask(id, true).await {
            Err(status) if status.code() == Code::PermissionDenied => ask(id, false).await,
            answer => answer,
        }
    };
    stream::iter(ids)
        .map(detail)
        .buffered(CALLS_AT_ONCE)
        .try_filter(|(lease, _)| std::future::ready(lease.granted_ttl > 0))
}

pub async fn page(channel: GrpcChannel, request: &LeasesRequest) -> tonic::Result<LeasePage> {
    let ids = match &request.id {
        Some(id) => {
            let id = u64::from_str_radix(id, 16).map(u64::cast_signed);
            vec![id.or(Err(tonic::Status::invalid_argument(
                "A lease's id has up to 16 hexadecimal digits.",
            )))?]
        }
        None => all_ids(&channel).await?,
    };
    let shown = |(mut lease, has_keys): (LeaseTimeToLiveResponse, bool)| {
        lease.keys.sort_unstable();
        // A copy, so that the rest of the response is freed.
        let keys = lease
            .keys
            .iter()
            .take(SHOWN_KEYS_MAX)
            .map(|key| JsonBytes(Bytes::copy_from_slice(key)))
            .collect();
        ShownLease {
            id: hex(lease.id),
            left_s: lease.ttl,
            granted_s: lease.granted_ttl,
            key_count: has_keys.then_some(lease.keys.len()),
            keys,
        }
    };
    let on_page = ids.chunks(PAGE_LEASES).nth(request.page).unwrap_or_default();
    let leases = details(&channel, on_page.iter().copied()).map_ok(shown).try_collect().await?;
    Ok(LeasePage { total: ids.len(), page_size: PAGE_LEASES, leases })
}

fn lock_name(key: &[u8], lease: i64) -> Option<&[u8]> {
    let sign = if lease < 0 { "-" } else { "" };
    key.strip_suffix(format!("/{sign}{:x}", lease.unsigned_abs()).as_bytes())
}

pub async fn locks(channel: GrpcChannel) -> tonic::Result<LockList> {
    let (ids, mut queues) = (all_ids(&channel).await?, BTreeMap::<Bytes, Vec<_>>::new());
    let mut leases =
        std::pin::pin!(details(&channel, ids.iter().copied().take(SEARCHED_LEASES_MAX)));
    while let Some((lease, _)) = leases.try_next().await? {
        for key in &lease.keys {
            if let Some(name) = lock_name(key, lease.id) {
                queues.entry(Bytes::copy_from_slice(name)).or_default().push((
                    Bytes::copy_from_slice(key),
                    lease.id,
                    lease.ttl,
                ));
            }
        }
    }
    let (is_partial, mut locks) =
        (ids.len() > SEARCHED_LEASES_MAX || queues.len() > LOCKS_MAX, Vec::new());
    let place = async |(key, lease, left_s): (Bytes, i64, i64)| -> tonic::Result<_> {
        let range =
            RangeRequest { key: key.clone(), serializable: true, ..RangeRequest::default() };
        let found = kv_client(channel.clone()).range(range).await?.into_inner().kvs.pop();
        Ok(found.map(|kv| {
            let (created, value) = (kv.fields().create_revision, kv.fields().value);
            let value = JsonBytes(Bytes::copy_from_slice(
                &value[..value.len().min(quorate_model::text::SHOWN_BYTES_MAX)],
            ));
            LockPlace { key: JsonBytes(key), lease: hex(lease), left_s, created, value }
        }))
    };
    for (name, keys) in queues.into_iter().take(LOCKS_MAX) {
        let places: Vec<_> =
            stream::iter(keys).map(place).buffered(CALLS_AT_ONCE).try_collect().await?;
        let mut queue = Vec::from_iter(places.into_iter().flatten());
        queue.sort_by_key(|place| place.created);
        let length = queue.len();
        queue.truncate(SHOWN_PLACES_MAX);
        locks.extend((length > 0).then_some(ShownLock { name: JsonBytes(name), length, queue }));
    }
    Ok(LockList { locks, is_partial })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_belongs_to_a_lock_only_if_it_ends_in_its_own_lease() {
        assert_eq!(lock_name(b"jobs/a/7f", 0x7f), Some(&b"jobs/a"[..]));
        assert_eq!(lock_name(b"jobs/-7f", -0x7f), Some(&b"jobs"[..]));
        assert_eq!([lock_name(b"jobs/17f", 0x7f), lock_name(b"7f", 0x7f)], [None, None]);
    }
}
