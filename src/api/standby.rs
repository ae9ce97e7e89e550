//! The Standby service, which is Quorate's own. The standby actor answers it.

use quorate_messages::Reply;
use quorate_messages::standby::{StandbyReply, StandbyRequest};
use quorate_proto::quoratepb as pb;
use quorate_proto::quoratepb::standby_server::Standby;
use quorate_runtime::{Inbox, Stage};
use tonic::{Request, Response, Status};

use super::request::open;
use super::subjects::Subject;
use crate::rpc::Answer;

pub struct StandbyService {
    pub actor: Inbox<StandbyRequest>,
}

impl StandbyService {
    async fn ask<T: Subject, R>(
        &self,
        request: Request<T>,
        message: fn(T, StandbyReply<R>) -> StandbyRequest,
    ) -> Answer<R> {
        let ((envelope, request), (reply, answer)) = (open(request)?, Reply::channel());
        envelope.timeline.enter(Stage::Source);
        self.actor.do_send(message(request, reply));
        answer.await?.map(Response::new).map_err(Status::failed_precondition)
    }
}

#[tonic::async_trait]
impl Standby for StandbyService {
    async fn status(
        &self,
        request: Request<pb::StandbyStatusRequest>,
    ) -> Answer<pb::StandbyStatusResponse> {
        self.ask(request, StandbyRequest::Status).await
    }

    async fn promote(&self, request: Request<pb::PromoteRequest>) -> Answer<pb::PromoteResponse> {
        self.ask(request, StandbyRequest::Promote).await
    }

    async fn hand_over(
        &self,
        request: Request<pb::HandOverRequest>,
    ) -> Answer<pb::HandOverResponse> {
        self.ask(request, StandbyRequest::HandOver).await
    }
}
