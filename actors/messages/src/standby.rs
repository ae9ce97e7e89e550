//! What the standby actor receives.

use quorate_proto::quoratepb as pb;
use quorate_runtime::one_way;

use crate::Reply;

/// The inner error says, in words for the operator, why the request was not carried out.
pub type StandbyReply<T> = Reply<Result<T, String>>;

pub enum StandbyRequest {
    Status(pb::StandbyStatusRequest, StandbyReply<pb::StandbyStatusResponse>),
    Promote(pb::PromoteRequest, StandbyReply<pb::PromoteResponse>),
    HandOver(pb::HandOverRequest, StandbyReply<pb::HandOverResponse>),
}

one_way!(StandbyRequest);
