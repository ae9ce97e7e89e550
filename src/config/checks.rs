//! What settings must satisfy beyond being readable.

use std::time::Duration;

use super::upkeep::DATA_BYTES_MAX;
use super::{Address, ClientSettings, Config};

const ELECTION_TIMEOUT_MAX: Duration = Duration::from_secs(50);
const REQUEST_BYTES_MAX: usize = 64 << 20;
const PROGRESS_INTERVAL_MIN: Duration = Duration::from_millis(100);

impl Config {
    pub(super) fn check(&mut self) -> Result<(), String> {
        let settings = &mut self.settings;
        let (heartbeat, election) = (settings.heartbeat_interval.0, settings.election_timeout.0);
        if heartbeat.is_zero() {
            return Err("heartbeat-interval must be above 0".into());
        }
        if election / 5 < heartbeat || election > ELECTION_TIMEOUT_MAX {
            return Err(format!(
                "election-timeout ({election:?}) must be at least five times heartbeat-interval \
                 ({heartbeat:?}), and at most {ELECTION_TIMEOUT_MAX:?}"
            ));
        }
        if !(1..=REQUEST_BYTES_MAX).contains(&settings.max_request_bytes) {
            return Err(format!("max-request-bytes must be from 1 to {REQUEST_BYTES_MAX}"));
        }
        if settings.distributed_tracing_sampling_rate > Some(1_000_000) {
            return Err("distributed-tracing-sampling-rate must be at most 1000000".into());
        }
        settings.retention()?;
        if settings.quota_backend_bytes > DATA_BYTES_MAX {
            self.warnings.push(format!(
                "quota-backend-bytes is held to {DATA_BYTES_MAX}, the most that a member stores"
            ));
        }
        let defaults = super::Settings::default();
        if settings.compaction_batch_limit == 0 {
            settings.compaction_batch_limit = defaults.compaction_batch_limit;
        }
        if settings.compaction_sleep_interval.is_zero() {
            settings.compaction_sleep_interval = defaults.compaction_sleep_interval;
        }
        if settings.compact_hash_check_time.is_zero() {
            return Err("compact-hash-check-time must be above 0".into());
        }
        self.warnings.extend(settings.feature_gates.warnings());
        if settings.max_concurrent_streams == 0 {
            settings.max_concurrent_streams = u32::MAX;
        }
        if settings.unsafe_no_fsync {
            self.warnings
                .push("unsafe-no-fsync is set: a power loss will lose acknowledged writes".into());
        }
        if settings.warning_unary_request_duration.is_zero() {
            settings.warning_unary_request_duration = defaults.warning_unary_request_duration;
        }
        if settings.warning_apply_duration.is_zero() {
            settings.warning_apply_duration = defaults.warning_apply_duration;
        }
        if let Some(address) = &settings.distributed_tracing_address {
            ClientSettings::default()
                .url(address)
                .map_err(|cause| format!("distributed-tracing-address: {cause}"))?;
        }
        if settings.listen_client_urls.is_empty() || settings.listen_peer_urls.is_empty() {
            return Err("listen-client-urls and listen-peer-urls each need a URL".into());
        }
        for (name, urls) in [
            ("listen-client-http-urls", &settings.listen_client_http_urls),
            ("listen-metrics-urls", &settings.listen_metrics_urls),
            ("listen-client-urls", &settings.listen_client_urls),
            ("listen-peer-urls", &settings.listen_peer_urls),
        ] {
            for url in urls {
                if let Address::Tcp { host, port } = &url.address
                    && Address::to_bind(host, *port).is_none()
                {
                    return Err(format!("{name}: {url} must name an IP address or localhost"));
                }
            }
        }

        let interval = &mut settings.watch_progress_notify_interval;
        if interval.is_zero() {
            *interval = defaults.watch_progress_notify_interval;
        } else if *interval < PROGRESS_INTERVAL_MIN {
            *interval = PROGRESS_INTERVAL_MIN;
            self.warnings.push(format!("watch-progress-notify-interval is raised to {interval:?}"));
        }
        Ok(())
    }

    pub(super) fn check_bootstrap(&mut self) -> Result<(), String> {
        let s = &self.settings;
        if s.discovery_token.is_some() == s.discovery_endpoints.is_empty() {
            return Err("discovery-token and discovery-endpoints must be set together".into());
        }
        let ways = [
            !s.initial_cluster.0.is_empty(),
            s.discovery_srv.is_some(),
            s.discovery_token.is_some(),
        ];
        if ways.into_iter().filter(|chosen| *chosen).count() > 1 {
            return Err("multiple discovery or bootstrap flags are set; choose one of \
                        initial-cluster, discovery-srv and discovery-token"
                .into());
        }
        s.discovery_client().map(drop)
    }
}
