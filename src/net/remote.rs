//! The connections of a standby to its source, and of a feed to its two clusters.

use futures_util::future::BoxFuture;
use quorate_standby::Dial;
use tonic::transport::Channel;

use super::client::GrpcConnector;
use crate::config::RemoteSettings;

pub struct RemoteDialer {
    connector: GrpcConnector,
    /// Without it, the connector has the login.
    settings: Option<RemoteSettings>,
}

impl RemoteDialer {
    /// Fails if one of the files cannot be used.
    pub fn new(settings: RemoteSettings) -> Result<Self, String> {
        settings.login()?;
        Ok(Self { connector: GrpcConnector::new(settings.client()?)?, settings: Some(settings) })
    }

    pub fn like(connector: &GrpcConnector) -> Self {
        Self { connector: connector.without_request_timeout(), settings: None }
    }
}

impl Dial for RemoteDialer {
    fn channel(&self, endpoint: &str) -> Result<Channel, String> {
        Ok(self.connector.channel(self.connector.settings.url(endpoint)?))
    }

    fn login(&self) -> Result<Option<(String, String)>, String> {
        let given =
            self.connector.settings.login.clone().map(|(name, password)| (name, password.0));
        self.settings.as_ref().map_or(Ok(given), RemoteSettings::login)
    }

    fn diagnose<'a>(&'a self, endpoint: &'a str) -> BoxFuture<'a, Option<String>> {
        Box::pin(self.connector.diagnose(endpoint))
    }

    fn metrics_page<'a>(&'a self, endpoint: &'a str) -> BoxFuture<'a, Result<String, String>> {
        Box::pin(self.connector.page(endpoint, "/metrics"))
    }
}
