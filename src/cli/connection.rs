//! etcdctl's flags and variables for reaching a cluster.

use std::path::PathBuf;
use std::time::Duration;

use crate::config::{self, ClientSettings, Secret, TlsSettings};
use crate::net::client::GrpcConnector;

#[derive(clap::Args)]
#[command(next_help_heading = "Connection")]
pub struct ConnectionFlags {
    /// Any of the members. A command that needs the rest finds them in the member list
    #[arg(
        long,
        env = "ETCDCTL_ENDPOINTS",
        value_delimiter = ',',
        default_value = "127.0.0.1:2379"
    )]
    endpoints: Vec<String>,
    /// Takes the endpoints from this domain's _etcd-client SRV records
    #[arg(short, long, env = "ETCDCTL_DISCOVERY_SRV")]
    discovery_srv: Option<String>,
    /// A suffix to the SRV service's name
    #[arg(long, env = "ETCDCTL_DISCOVERY_SRV_NAME")]
    discovery_srv_name: Option<String>,
    /// Accepts SRV records of endpoints without TLS
    #[arg(long, env = "ETCDCTL_INSECURE_DISCOVERY", num_args = 0..=1, require_equals = true, default_value = "true", default_missing_value = "true")]
    insecure_discovery: bool,
    /// The CAs of the members' certificates
    #[arg(long, env = "ETCDCTL_CACERT")]
    cacert: Option<PathBuf>,
    /// The certificate to show
    #[arg(long, env = "ETCDCTL_CERT", requires = "key")]
    cert: Option<PathBuf>,
    /// Its private key
    #[arg(long, env = "ETCDCTL_KEY", requires = "cert")]
    key: Option<PathBuf>,
    /// An endpoint without a scheme is reached without TLS, unless a certificate or CA is given
    #[arg(long, env = "ETCDCTL_INSECURE_TRANSPORT", num_args = 0..=1, require_equals = true, default_value = "true", default_missing_value = "true")]
    insecure_transport: bool,
    /// Accepts any certificate
    #[arg(long, env = "ETCDCTL_INSECURE_SKIP_TLS_VERIFY", num_args = 0..=1, require_equals = true, default_value = "false", default_missing_value = "true")]
    insecure_skip_tls_verify: bool,
    /// NAME, or NAME:PASSWORD
    #[arg(long, env = "ETCDCTL_USER", hide_env_values = true)]
    user: Option<String>,
    /// That user's password
    #[arg(long, env = "ETCDCTL_PASSWORD", hide_env_values = true)]
    password: Option<String>,
    /// How long a connection may take to open
    #[arg(long, env = "ETCDCTL_DIAL_TIMEOUT", default_value = "2s", value_parser = humantime::parse_duration)]
    dial_timeout: Duration,
    /// How long each request may take. Hashing many gigabytes needs more
    #[arg(long, env = "ETCDCTL_COMMAND_TIMEOUT", default_value = "5s", value_parser = humantime::parse_duration)]
    command_timeout: Duration,
    /// How long a member may be silent before it is pinged
    #[arg(long, env = "ETCDCTL_KEEPALIVE_TIME", default_value = "2s", value_parser = humantime::parse_duration)]
    keepalive_time: Duration,
    /// How long it has to answer a ping
    #[arg(long, env = "ETCDCTL_KEEPALIVE_TIMEOUT", default_value = "6s", value_parser = humantime::parse_duration)]
    keepalive_timeout: Duration,
}

impl ConnectionFlags {
    /// Runs a command's work, with the endpoints and the means to reach them.
    pub fn run<T>(
        self,
        work: impl AsyncFnOnce(&GrpcConnector, &[String]) -> Result<T, String>,
    ) -> Result<T, String> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        runtime.map_err(quorate_runtime::thread::advise)?.block_on(async {
            let (connector, endpoints) = self.resolve().await?;
            work(&connector, &endpoints).await
        })
    }

    async fn resolve(self) -> Result<(GrpcConnector, Vec<String>), String> {
        let login = config::login(&self.user.map(Secret), &self.password.map(Secret));
        let settings = ClientSettings {
            tls: TlsSettings {
                client_pair: config::pair(&self.cert, &self.key),
                trusted_ca: self.cacert,
                auto: self.insecure_skip_tls_verify,
                ..TlsSettings::default()
            },
            secure: !self.insecure_transport,
            login: login.map_err(|cause| format!("--user {cause}"))?,
            dial_timeout: self.dial_timeout,
            request_timeout: self.command_timeout,
            keepalive_time: self.keepalive_time,
            keepalive_timeout: self.keepalive_timeout,
        };
        let endpoints = match &self.discovery_srv {
            None => self.endpoints,
            Some(domain) => {
                let found =
                    crate::net::srv::urls("etcd-client", &self.discovery_srv_name, domain).await?;
                let usable = found.iter().filter(|url| url.tls || self.insecure_discovery);
                usable.map(ToString::to_string).collect()
            }
        };
        for endpoint in &endpoints {
            settings.url(endpoint).map_err(|cause| format!("--endpoints: {cause}"))?;
        }
        Ok((GrpcConnector::new(settings)?, endpoints))
    }
}
