//! A connection to one member of another cluster, logged in.

use bytes::Bytes;
use futures_util::future::BoxFuture;
use quorate_model::Error;
use quorate_proto::etcdserverpb::auth_client::AuthClient;
use quorate_proto::etcdserverpb::kv_client::KvClient;
use quorate_proto::etcdserverpb::lease_client::LeaseClient;
use quorate_proto::etcdserverpb::maintenance_client::MaintenanceClient;
use quorate_proto::etcdserverpb::{self as pb, ResponseHeader};
use tokio_util::sync::CancellationToken;
use tonic::metadata::AsciiMetadataValue;
use tonic::service::Interceptor;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::Channel;
use tonic::{Request, Status};

use super::error::RemoteError;

/// How this member reaches another cluster's client ports.
pub trait Dial: Send + Sync {
    /// It connects at the first call.
    fn channel(&self, endpoint: &str) -> Result<Channel, String>;

    /// A user's name and password, as they are now.
    fn login(&self) -> Result<Option<(String, String)>, String>;

    /// Whether TLS is why a call has failed.
    fn diagnose<'a>(&'a self, endpoint: &'a str) -> BoxFuture<'a, Option<String>>;

    fn metrics_page<'a>(&'a self, endpoint: &'a str) -> BoxFuture<'a, Result<String, String>>;
}

#[derive(Clone)]
pub struct SessionHeaders {
    token: Option<AsciiMetadataValue>,
}

impl Interceptor for SessionHeaders {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        let headers = request.metadata_mut();
        headers.insert("client-api-version", AsciiMetadataValue::from_static(crate::CLIENT_LABEL));
        // A member without a leader then refuses a call, and ends a watch.
        headers.insert("hasleader", AsciiMetadataValue::from_static("true"));
        self.token.iter().for_each(|token| drop(headers.insert("token", token.clone())));
        Ok(request)
    }
}

pub type SessionChannel = InterceptedService<Channel, SessionHeaders>;

pub struct RemoteSession {
    pub endpoint: String,
    pub channel: SessionChannel,
    pub cluster_id: u64,
    /// When it was opened. False if the member would not say.
    pub is_leader: bool,
    probe_key: Bytes,
    /// Cancelled when a call has shown that another member would do better.
    pub abandoned: CancellationToken,
}

impl RemoteSession {
    /// Succeeds only if the member reaches a quorum.
    pub async fn open(
        dial: &dyn Dial,
        endpoint: &str,
        probe_key: Bytes,
    ) -> Result<Self, RemoteError> {
        let channel = dial.channel(endpoint).map_err(RemoteError::NotSent)?;
        let with = |token| InterceptedService::new(channel.clone(), SessionHeaders { token });
        let mut token = None;
        if let Some((name, password)) = dial.login().map_err(RemoteError::NotSent)? {
            let request = pb::AuthenticateRequest { name, password };
            match AuthClient::new(with(None)).authenticate(request).await.map_err(Into::into) {
                Ok(response) => token = response.into_inner().token.parse().ok(),
                Err(RemoteError::Refused(Error::AuthNotEnabled)) => {}
                Err(error) => return Err(error),
            }
        }
        let session = Self {
            endpoint: endpoint.into(),
            channel: with(token),
            cluster_id: 0,
            is_leader: false,
            probe_key,
            abandoned: Default::default(),
        };
        let ResponseHeader { cluster_id, member_id, .. } = session.read_at(0).await?;
        let status = session.maintenance().status(pb::StatusRequest {}).await;
        let is_leader = status.is_ok_and(|status| status.get_ref().leader == member_id);
        Ok(Self { cluster_id, is_leader, ..session })
    }

    /// A linearizable read of nothing. Afterwards this member has all that was acknowledged before.
    pub async fn read_at(&self, revision: i64) -> Result<ResponseHeader, Status> {
        let request = pb::RangeRequest {
            key: self.probe_key.clone(),
            count_only: true,
            revision,
            ..Default::default()
        };
        Ok(self.kv().range(request).await?.into_inner().header.unwrap_or_default())
    }

    pub fn kv(&self) -> KvClient<SessionChannel> {
        KvClient::new(self.channel.clone()).max_decoding_message_size(usize::MAX)
    }

    pub fn lease(&self) -> LeaseClient<SessionChannel> {
        LeaseClient::new(self.channel.clone()).max_decoding_message_size(usize::MAX)
    }

    pub fn auth(&self) -> AuthClient<SessionChannel> {
        AuthClient::new(self.channel.clone()).max_decoding_message_size(usize::MAX)
    }

    pub fn maintenance(&self) -> MaintenanceClient<SessionChannel> {
        MaintenanceClient::new(self.channel.clone()).max_decoding_message_size(usize::MAX)
    }
}
