//! `quorate grpc-proxy start`.

use std::error::Error;
use std::path::PathBuf;
use std::time::Duration;

use super::daemon::{self, Signals};
use super::discovery::DiscoveryFlags;
use crate::Config;
use crate::config::{self, ClientSettings, TlsSettings};
use crate::proxy::{self, ProxyOptions};

const DIAL_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct ProxyFlags {
    /// The members' client URLs
    #[arg(long, value_delimiter = ',', default_value = "127.0.0.1:2379")]
    endpoints: Vec<String>,
    /// How often to take the endpoints from the member list; 0 is never
    #[arg(long, default_value = "0", value_parser = humantime::parse_duration)]
    endpoints_auto_sync_interval: Duration,
    #[command(flatten)]
    discovery: DiscoveryFlags,
    /// A prefix for all keys
    #[arg(long, default_value = "")]
    namespace: String,
    /// Where clients reach this proxy; the default is --listen-addr. If empty, MemberList names the members
    #[arg(long)]
    advertise_client_url: Option<String>,
    /// Registers this proxy under this prefix, which all proxies of a set share
    #[arg(long, default_value = "")]
    resolver_prefix: String,
    /// The registration's TTL, in seconds
    #[arg(long, default_value_t = 0)]
    resolver_ttl: i64,
    /// The certificate to show to members. It must have no common name
    #[arg(long, requires = "key")]
    cert: Option<PathBuf>,
    /// Its private key
    #[arg(long, requires = "cert")]
    key: Option<PathBuf>,
    /// The CAs of the members' certificates
    #[arg(long)]
    cacert: Option<PathBuf>,
    /// Accepts any certificate from a member
    #[arg(long, num_args = 0..=1, require_equals = true, default_value = "false", default_missing_value = "true", hide_possible_values = true)]
    insecure_skip_tls_verify: bool,
    /// How long a member may be silent before it is pinged; 0 is for ever
    #[arg(long, default_value = "10s", value_parser = humantime::parse_duration)]
    dial_keepalive_time: Duration,
    /// How long it has to answer a ping
    #[arg(long, default_value = "20s", value_parser = humantime::parse_duration)]
    dial_keepalive_timeout: Duration,
    /// Pings the member even while no call is open
    #[arg(long, num_args = 0..=1, require_equals = true, default_value = "false", default_missing_value = "true", hide_possible_values = true)]
    permit_without_stream: bool,
    /// The largest request that the proxy reads, and the size of a watch's fragments
    #[arg(long, default_value_t = 2 << 20, value_parser = config::byte_size)]
    max_send_bytes: usize,
    /// The largest response that the proxy reads
    #[arg(long, default_value_t = i32::MAX as usize, value_parser = config::byte_size)]
    max_recv_bytes: usize,
    /// Never answers a serializable range at a lower revision than an earlier range
    #[arg(long, num_args = 0..=1, require_equals = true, default_value = "false", default_missing_value = "true", hide_possible_values = true)]
    experimental_serializable_ordering: bool,
    /// Has no effect: linearizable reads always go to a member
    #[arg(long)]
    experimental_leasing_prefix: Option<String>,
    /// Logs each call's method and code
    #[arg(long, num_args = 0..=1, require_equals = true, default_value = "false", default_missing_value = "true", hide_possible_values = true)]
    experimental_enable_grpc_logging: bool,
    #[command(flatten)]
    listening: ListenFlags,
}

/// The side towards clients. Each of these is a setting of a member too.
#[derive(clap::Args)]
struct ListenFlags {
    /// The address to listen on
    #[arg(long, default_value = "127.0.0.1:23790")]
    listen_addr: String,
    /// Another URL for metrics and health
    #[arg(long)]
    metrics_addr: Option<String>,
    /// The certificate to show to clients
    #[arg(long)]
    cert_file: Option<String>,
    /// Its private key
    #[arg(long)]
    key_file: Option<String>,
    /// Clients must show a certificate from one of these CAs
    #[arg(long)]
    trusted_ca_file: Option<String>,
    /// Client certificates that are revoked
    #[arg(long)]
    client_crl_file: Option<String>,
    /// Makes a self-signed certificate, if none is given
    #[arg(long, num_args = 0..=1, require_equals = true, default_value = "false", default_missing_value = "true", hide_possible_values = true)]
    auto_tls: bool,
    /// For how many years that is valid
    #[arg(long)]
    self_signed_cert_validity: Option<String>,
    /// Where it is kept
    #[arg(long, default_value = "default.proxy")]
    data_dir: Option<String>,
    /// The cipher suites for TLS 1.2
    #[arg(long, value_delimiter = ',')]
    listen_cipher_suites: Vec<String>,
    /// TLS1.2 or TLS1.3
    #[arg(long)]
    tls_min_version: Option<String>,
    /// TLS1.2 or TLS1.3
    #[arg(long)]
    tls_max_version: Option<String>,
    /// Has no effect: a client may ping as often as it likes
    #[arg(long)]
    grpc_keepalive_min_time: Option<String>,
    /// How long a client may be silent before it is pinged
    #[arg(long)]
    grpc_keepalive_interval: Option<String>,
    /// How long it has to answer a ping
    #[arg(long)]
    grpc_keepalive_timeout: Option<String>,
    /// How many calls one connection may have open
    #[arg(long)]
    max_concurrent_streams: Option<String>,
    /// Serves /debug/pprof/profile
    #[arg(long, num_args = 0..=1, require_equals = true, default_value = "false", default_missing_value = "true", hide_possible_values = true)]
    enable_pprof: bool,
    /// Logs at the debug level
    #[arg(long, num_args = 0..=1, require_equals = true, default_value = "false", default_missing_value = "true", hide_possible_values = true)]
    debug: bool,
}

impl ListenFlags {
    fn config(&self) -> Result<Config, Box<dyn Error>> {
        let files = [&self.cert_file, &self.trusted_ca_file];
        let is_tls = self.auto_tls || files.into_iter().flatten().any(|name| !name.is_empty());
        let url = Some(format!("{}://{}", if is_tls { "https" } else { "http" }, self.listen_addr));
        let flag = |is_on: bool, value: &str| is_on.then(|| value.to_owned());
        let settings = [
            ("listen-client-urls", &url),
            ("advertise-client-urls", &url),
            ("listen-metrics-urls", &self.metrics_addr),
            ("cert-file", &self.cert_file),
            ("key-file", &self.key_file),
            ("trusted-ca-file", &self.trusted_ca_file),
            ("client-crl-file", &self.client_crl_file),
            ("auto-tls", &flag(self.auto_tls, "true")),
            ("self-signed-cert-validity", &self.self_signed_cert_validity),
            ("data-dir", &self.data_dir),
            ("cipher-suites", &Some(self.listen_cipher_suites.join(","))),
            ("tls-min-version", &self.tls_min_version),
            ("tls-max-version", &self.tls_max_version),
            ("grpc-keepalive-min-time", &self.grpc_keepalive_min_time),
            ("grpc-keepalive-interval", &self.grpc_keepalive_interval),
            ("grpc-keepalive-timeout", &self.grpc_keepalive_timeout),
            ("max-concurrent-streams", &self.max_concurrent_streams),
            ("enable-pprof", &flag(self.enable_pprof, "true")),
            ("log-level", &flag(self.debug, "debug")),
        ];
        let flags = settings
            .into_iter()
            .filter_map(|(name, value)| Some(format!("--{name}={}", value.as_ref()?)));
        Ok(Config::from_flags(flags)?)
    }
}

impl ProxyFlags {
    pub fn run(self) -> super::CommandResult {
        daemon::run(self.listening.config()?, Default::default(), async |config| {
            let mut signals = Signals::catch()?;
            config.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
            proxy::serve(
                self.options().await?,
                &config.settings,
                daemon::announce_readiness,
                signals.stop(),
            )
            .await
        })
    }

    async fn options(self) -> Result<ProxyOptions, String> {
        let advertise_url = self.advertise_client_url.unwrap_or(self.listening.listen_addr);
        let resolver = match (self.resolver_prefix, self.resolver_ttl) {
            (prefix, ..=0) if prefix.is_empty() => None,
            (prefix, ttl @ 1..) if !prefix.is_empty() && !advertise_url.is_empty() => Some((prefix, ttl)),
            _ => return Err("registering needs all of --resolver-prefix, --advertise-client-url and a --resolver-ttl of 1 or more".into()),
        };
        if self.experimental_leasing_prefix.is_some() {
            tracing::warn!(
                "--experimental-leasing-prefix has no effect: linearizable reads always go to a member"
            );
        }
        if self.insecure_skip_tls_verify {
            tracing::warn!("--insecure-skip-tls-verify is on, so anyone can pose as a member");
        }
        let client = ClientSettings {
            tls: TlsSettings {
                client_pair: config::pair(&self.cert, &self.key),
                trusted_ca: self.cacert.clone(),
                auto: self.insecure_skip_tls_verify,
                forbids_common_name: true,
                ..TlsSettings::default()
            },
            secure: self.insecure_skip_tls_verify,
            dial_timeout: DIAL_TIMEOUT,
            keepalive_time: self.dial_keepalive_time,
            keepalive_timeout: self.dial_keepalive_timeout,
            ..ClientSettings::default()
        };
        let given = |text: &String| {
            client.url(text).or_else(|cause| {
                client.url(&format!("{text}:2379")).map_err(|_| format!("--endpoints: {cause}"))
            })
        };
        let endpoints = match self.discovery.targets(self.cacert).await? {
            Some(found) => found.into_iter().map(|target| target.url).collect(),
            None => self.endpoints.iter().map(given).collect::<Result<_, _>>()?,
        };
        let unless_zero = |bytes| if bytes == 0 { i32::MAX as usize } else { bytes };
        Ok(ProxyOptions {
            endpoints,
            client,
            pings_when_idle: self.permit_without_stream,
            sync_interval: self.endpoints_auto_sync_interval,
            namespace: self.namespace,
            advertise_url,
            resolver,
            max_send_bytes: unless_zero(self.max_send_bytes),
            max_receive_bytes: unless_zero(self.max_recv_bytes),
            orders_reads: self.experimental_serializable_ordering,
            logs_calls: self.experimental_enable_grpc_logging,
        })
    }
}
