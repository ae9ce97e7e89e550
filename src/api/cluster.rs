//! The Cluster service. Membership is fixed when the cluster is founded.

use std::sync::Arc;

use quorate_proto::etcdserverpb::{self as pb, cluster_server::Cluster};
use tonic::{Request, Response, Status};

use super::Member;
use super::grpc::open;

pub struct ClusterService(pub Arc<Member>);

#[tonic::async_trait]
impl Cluster for ClusterService {
    async fn member_list(
        &self,
        request: Request<pb::MemberListRequest>,
    ) -> Result<Response<pb::MemberListResponse>, Status> {
        let (envelope, request) = open(request)?;
        if request.linearizable {
            self.0.linearize(&envelope).await?;
        }
        // etcd leaves the revision out of this header.
        let header = self.0.header(quorate_messages::Revision(0));
        Ok(Response::new(pb::MemberListResponse {
            header,
            members: self.0.cluster().members.clone(),
        }))
    }
}
