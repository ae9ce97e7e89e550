//! The Lock service. Whoever is at the head of a queue holds its lock.

use std::sync::Arc;

use bytes::Bytes;
use quorate_proto::etcdserverpb::DeleteRangeRequest;
use quorate_proto::v3lockpb::{self as pb, lock_server::Lock};
use tonic::Request;

use super::queue::{Queue, Queues};
use super::status;
use crate::api::request::{answer, open_noted};
use crate::rpc::Answer;

pub struct LockService(pub Arc<Queues>);

#[tonic::async_trait]
impl Lock for LockService {
    async fn lock(&self, request: Request<pb::LockRequest>) -> Answer<pb::LockResponse> {
        let (envelope, pb::LockRequest { name, lease }, notes) = open_noted(request)?;
        let queue = Queue { queues: self.0.clone(), envelope, name };
        let turn = queue.await_turn(lease, Bytes::new()).await.map_err(status)?;
        Ok(answer(
            &notes,
            pb::LockResponse { header: self.0.status.header(turn.reached), key: turn.key },
        ))
    }

    async fn unlock(&self, request: Request<pb::UnlockRequest>) -> Answer<pb::UnlockResponse> {
        let (envelope, pb::UnlockRequest { key }, notes) = open_noted(request)?;
        let delete = DeleteRangeRequest { key, ..Default::default() };
        let header = self.0.kv.delete(&envelope, delete).await.map_err(status)?.header;
        Ok(answer(&notes, pb::UnlockResponse { header }))
    }
}
