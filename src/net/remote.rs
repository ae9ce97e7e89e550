//! The connections of a standby to its source, and of a feed to its two clusters.

use futures_util::future::BoxFuture;
use quorate_standby::Dial;
use tonic::transport::Channel;

use super::client::GrpcConnector;
use crate::config::RemoteSettings;

impl RemoteSettings {
    /// Fails if one of the files cannot be used now.
    pub fn check_files(&self) -> Result<(), String> {
        self.read_login().and(self.connector()).map(drop)
    }

    /// The files are read for each connection, so they can be replaced while a member runs.
    fn connector(&self) -> Result<GrpcConnector, String> {
        GrpcConnector::new(self.client()?)
    }
}

impl Dial for RemoteSettings {
    fn channel(&self, endpoint: &str) -> Result<Channel, String> {
        Dial::channel(&self.connector()?, endpoint)
    }

    fn login(&self) -> Result<Option<(String, String)>, String> {
        self.read_login()
    }

    fn diagnose<'a>(&'a self, endpoint: &'a str) -> BoxFuture<'a, Option<String>> {
        Box::pin(async {
            let cause = self.connector().ok()?.diagnose(endpoint).await?;
            Some(cause.replace(" --c", &format!(" --{}-c", self.prefix.trim_start_matches('-'))))
        })
    }

    fn metrics_page<'a>(&'a self, endpoint: &'a str) -> BoxFuture<'a, Result<String, String>> {
        Box::pin(async { self.connector()?.metrics_page(endpoint).await })
    }
}

impl Dial for GrpcConnector {
    fn channel(&self, endpoint: &str) -> Result<Channel, String> {
        Ok(self.channel(self.settings.url(endpoint)?))
    }

    fn login(&self) -> Result<Option<(String, String)>, String> {
        Ok(self.settings.login.clone().map(|(name, password)| (name, password.0)))
    }

    fn diagnose<'a>(&'a self, endpoint: &'a str) -> BoxFuture<'a, Option<String>> {
        Box::pin(self.diagnose(endpoint))
    }

    fn metrics_page<'a>(&'a self, endpoint: &'a str) -> BoxFuture<'a, Result<String, String>> {
        Box::pin(self.page(endpoint, "/metrics"))
    }
}
