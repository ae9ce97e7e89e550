//! One caller, who picks each operation at random.

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use quorate_proto::etcdserverpb::compare::{CompareTarget, TargetUnion};
use quorate_proto::etcdserverpb::kv_client::KvClient;
use quorate_proto::etcdserverpb::lease_client::LeaseClient;
use quorate_proto::etcdserverpb::range_request::SortTarget;
use quorate_proto::etcdserverpb::request_op::Request;
use quorate_proto::etcdserverpb::watch_client::WatchClient;
use quorate_proto::etcdserverpb::watch_request::RequestUnion;
use quorate_proto::etcdserverpb::{self as pb};
use rand::prelude::*;

use crate::Outcome;
use crate::cluster::Member;

const FOLDERS: u32 = 40;
const KEYS_PER_FOLDER: u32 = 1500;

pub struct Client {
    member: Member,
    rng: StdRng,
}

fn op(request: Request) -> pb::RequestOp {
    pb::RequestOp { request: Some(request) }
}

pub fn create_watch(
    create: pb::WatchCreateRequest,
) -> impl futures_util::Stream<Item = pb::WatchRequest> {
    let request = pb::WatchRequest { request_union: Some(RequestUnion::CreateRequest(create)) };
    stream::iter([request]).chain(stream::pending())
}

impl Client {
    pub fn new((seed, member): (u64, &Member)) -> Self {
        Self { member: member.clone(), rng: StdRng::seed_from_u64(seed) }
    }

    pub async fn run(mut self, operations: usize) -> Outcome {
        for _ in 0..operations {
            let mut kv = KvClient::new(self.member.grpc());
            match self.rng.random_range(0..1000) {
                0..350 => _ = kv.put(self.put()).await?,
                350..600 => {
                    let (key, serializable) = (self.key(), self.rng.random_ratio(1, 4));
                    kv.range(pb::RangeRequest { key, serializable, ..Default::default() }).await?;
                }
                600..850 => self.read_and_update().await?,
                850..920 => {
                    let key = self.key();
                    kv.delete_range(pb::DeleteRangeRequest { key, ..Default::default() }).await?;
                }
                920..945 => self.put_several().await?,
                945..960 => self.list().await?,
                960..980 => self.use_a_lease().await?,
                980..995 => self.watch_a_write().await?,
                _ => {
                    self.member
                        .http("POST /v3/kv/range", r#"{"key":"Lw==","range_end":"MA==","limit":5}"#)
                        .await?
                }
            }
        }
        Ok(())
    }

    fn folder(&mut self) -> String {
        format!("/services/{}", self.rng.random_range(0..FOLDERS))
    }

    /// Some are short enough to be held in place, and some are not.
    fn key(&mut self) -> Bytes {
        let number = self.rng.random_range(0..KEYS_PER_FOLDER);
        let kind = if number % 2 == 0 { "" } else { "instances/" };
        format!("{}/{kind}{number}", self.folder()).into()
    }

    fn put(&mut self) -> pb::PutRequest {
        let bytes_max =
            if self.rng.random_ratio(1, 300) { 200_000 } else { 1 << self.rng.random_range(4..13) };
        let value = vec![b'v'; self.rng.random_range(0..bytes_max)].into();
        pb::PutRequest { key: self.key(), value, ..Default::default() }
    }

    async fn read_and_update(&mut self) -> Outcome {
        let (mut kv, put) = (KvClient::new(self.member.grpc()), self.put());
        let get = pb::RangeRequest { key: put.key.clone(), ..Default::default() };
        let found = kv.range(get.clone()).await?.into_inner().kvs;
        let revision = found.first().map_or(0, |kv| kv.fields().mod_revision);
        let unchanged = pb::Compare {
            key: put.key.clone(),
            target: CompareTarget::Mod.into(),
            target_union: Some(TargetUnion::ModRevision(revision)),
            ..Default::default()
        };
        let (success, failure) =
            (vec![op(Request::RequestPut(put))], vec![op(Request::RequestRange(get))]);
        kv.txn(pb::TxnRequest { compare: vec![unchanged], success, failure }).await?;
        Ok(())
    }

    async fn put_several(&mut self) -> Outcome {
        let mut puts = Vec::from_iter((0..12).map(|_| self.put()));
        puts.sort_by(|a, b| a.key.cmp(&b.key));
        puts.dedup_by(|a, b| a.key == b.key);
        let success = puts.into_iter().map(Request::RequestPut).map(op).collect();
        KvClient::new(self.member.grpc())
            .txn(pb::TxnRequest { success, ..Default::default() })
            .await?;
        Ok(())
    }

    async fn list(&mut self) -> Outcome {
        let (mut kv, folder) = (KvClient::new(self.member.grpc()), self.folder());
        let (key, range_end) = (format!("{folder}/").into(), format!("{folder}0").into());
        let mut request = pb::RangeRequest { key, range_end, limit: 150, ..Default::default() };
        match self.rng.random_range(0..6) {
            0 => request.count_only = true,
            1 => request.keys_only = true,
            2 => request.sort_target = SortTarget::Create.into(),
            _ => {}
        }
        loop {
            let page = kv.range(request.clone()).await?.into_inner();
            let is_paged = page.more && request.sort_target() == SortTarget::Key;
            let Some(last) = page.kvs.last().filter(|_| is_paged) else { return Ok(()) };
            request.key = [last.fields().key, &[0]].concat().into();
            if request.revision == 0 {
                request.revision = page.header.unwrap_or_default().revision;
            }
        }
    }

    async fn use_a_lease(&mut self) -> Outcome {
        let (mut leases, mut kv) =
            (LeaseClient::new(self.member.grpc()), KvClient::new(self.member.grpc()));
        let id =
            leases.lease_grant(pb::LeaseGrantRequest { ttl: 600, id: 0 }).await?.into_inner().id;
        kv.put(pb::PutRequest { lease: id, ..self.put() }).await?;
        let renewals = stream::repeat(pb::LeaseKeepAliveRequest { id }).take(20);
        let mut answers = leases.lease_keep_alive(renewals).await?.into_inner();
        while answers.message().await?.is_some() {}
        leases.lease_revoke(pb::LeaseRevokeRequest { id }).await?;
        Ok(())
    }

    /// It begins in the past.
    async fn watch_a_write(&mut self) -> Outcome {
        let put = self.put();
        let (key, written) = (put.key.clone(), KvClient::new(self.member.grpc()).put(put).await?);
        let start_revision = written.into_inner().header.unwrap_or_default().revision;
        let requests =
            create_watch(pb::WatchCreateRequest { key, start_revision, ..Default::default() });
        let mut responses =
            WatchClient::new(self.member.grpc()).watch(requests).await?.into_inner();
        while responses
            .message()
            .await?
            .filter(|r| !r.canceled)
            .ok_or("a watch ended")?
            .events
            .is_empty()
        {}
        Ok(())
    }
}
