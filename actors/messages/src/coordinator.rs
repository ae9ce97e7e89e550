//! What the coordinator receives.

use quorate_proto::quorate::{HashQuery, MemberChange, Publish, leader_response};
use quorate_runtime::one_way;

use crate::{Envelope, Reply};

pub enum CoordinatorRequest {
    /// Announces this member, once, when its ports are open. By the time of the answer it has
    /// applied all that was committed before its start.
    Join(Publish, Reply<()>),
    /// `Error::NotLeader` means that it should be asked again, of whoever leads then.
    ChangeMembers(Envelope, Box<MemberChange>, Reply<leader_response::Kind>),
    /// From a member that compares its history with this one's.
    Hash(Envelope, HashQuery, Reply<leader_response::Kind>),
    /// From a leader that asks which feature level this release has.
    FeatureLevel(Reply<leader_response::Kind>),
    /// From a member that asks whether to hold its heavy writers back.
    HasLightCallers(Reply<leader_response::Kind>),
}

one_way!(CoordinatorRequest => |request, visit| match request {
    CoordinatorRequest::Join(..)
    | CoordinatorRequest::FeatureLevel(_)
    | CoordinatorRequest::HasLightCallers(_) => {}
    CoordinatorRequest::ChangeMembers(envelope, ..) | CoordinatorRequest::Hash(envelope, ..) => {
        visit(envelope.trace);
    }
});
