//! Replies of the right size and shape. Nothing is stored.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use quorate_proto::etcdserverpb::watch_request::RequestUnion;
use quorate_proto::etcdserverpb::{
    self as pb, kv_server, lease_server, maintenance_server, watch_server,
};
use quorate_proto::{KeyValueFields, mvccpb};
use tokio::sync::mpsc;
use tonic::codegen::BoxStream;
use tonic::{Request, Response, Status, Streaming};

type Answer<T> = Result<Response<T>, Status>;
type Watcher = (i64, mpsc::UnboundedSender<pb::WatchResponse>);

const HEADER: Option<pb::ResponseHeader> = Some(pb::ResponseHeader {
    cluster_id: u64::MAX,
    member_id: u64::MAX,
    revision: 1,
    raft_term: 1,
});

#[derive(Clone, Default)]
pub struct Floor {
    watchers: Arc<Mutex<HashMap<Bytes, Vec<Watcher>>>>,
}

#[tonic::async_trait]
impl kv_server::Kv for Floor {
    async fn range(&self, request: Request<pb::RangeRequest>) -> Answer<pb::RangeResponse> {
        let pb::RangeRequest { key, limit, .. } = request.into_inner();
        let value: &[u8] = if limit > 0 { &[1; 1000] } else { &[1; 256] };
        let kv = KeyValueFields { key: &key, value, ..Default::default() }.encode();
        let kvs = vec![kv; limit.max(1) as usize];
        Ok(Response::new(pb::RangeResponse { header: HEADER, kvs, more: false, count: 1 }))
    }

    async fn put(&self, request: Request<pb::PutRequest>) -> Answer<pb::PutResponse> {
        let pb::PutRequest { key, value, .. } = request.into_inner();
        if let Some(watchers) =
            self.watchers.lock().unwrap_or_else(PoisonError::into_inner).get(&key)
        {
            let kv =
                Some(KeyValueFields { key: &key, value: &value, ..Default::default() }.encode());
            for (watch_id, stream) in watchers {
                let events = vec![mvccpb::Event { kv: kv.clone(), ..Default::default() }];
                let _ = stream.send(pb::WatchResponse {
                    header: HEADER,
                    watch_id: *watch_id,
                    events,
                    ..Default::default()
                });
            }
        }
        Ok(Response::new(pb::PutResponse { header: HEADER, prev_kv: None }))
    }

    async fn txn(&self, _: Request<pb::TxnRequest>) -> Answer<pb::TxnResponse> {
        Ok(Response::new(pb::TxnResponse {
            header: HEADER,
            succeeded: true,
            responses: Vec::new(),
        }))
    }
}

#[tonic::async_trait]
impl watch_server::Watch for Floor {
    async fn watch(
        &self,
        request: Request<Streaming<pb::WatchRequest>>,
    ) -> Answer<BoxStream<pb::WatchResponse>> {
        let (floor, mut requests, (sender, mut responses)) =
            (self.clone(), request.into_inner(), mpsc::unbounded_channel());
        tokio::spawn(async move {
            for watch_id in 0.. {
                let next =
                    requests.message().await.ok().flatten().and_then(|next| next.request_union);
                let Some(RequestUnion::CreateRequest(create)) = next else { return };
                let _ = sender.send(pb::WatchResponse {
                    header: HEADER,
                    watch_id,
                    created: true,
                    ..Default::default()
                });
                let mut watchers = floor.watchers.lock().unwrap_or_else(PoisonError::into_inner);
                watchers.entry(create.key).or_default().push((watch_id, sender.clone()));
            }
        });
        Ok(Response::new(stream::poll_fn(move |cx| responses.poll_recv(cx)).map(Ok).boxed()))
    }
}

#[tonic::async_trait]
impl lease_server::Lease for Floor {
    async fn lease_grant(
        &self,
        request: Request<pb::LeaseGrantRequest>,
    ) -> Answer<pb::LeaseGrantResponse> {
        let ttl = request.into_inner().ttl;
        Ok(Response::new(pb::LeaseGrantResponse {
            header: HEADER,
            id: 1,
            ttl,
            ..Default::default()
        }))
    }

    async fn lease_keep_alive(
        &self,
        request: Request<Streaming<pb::LeaseKeepAliveRequest>>,
    ) -> Answer<BoxStream<pb::LeaseKeepAliveResponse>> {
        let renew = |pb::LeaseKeepAliveRequest { id }| pb::LeaseKeepAliveResponse {
            header: HEADER,
            id,
            ttl: 600,
        };
        Ok(Response::new(request.into_inner().map_ok(renew).boxed()))
    }
}

#[tonic::async_trait]
impl maintenance_server::Maintenance for Floor {
    async fn status(&self, _: Request<pb::StatusRequest>) -> Answer<pb::StatusResponse> {
        Ok(Response::new(pb::StatusResponse {
            header: HEADER,
            leader: u64::MAX,
            ..Default::default()
        }))
    }
}
