//! What settings must satisfy beyond being readable.

use std::collections::BTreeSet;
use std::time::Duration;

use super::numbers::Count;
use super::storage::DATA_BYTES_MAX;
use super::{Address, Config, InitialCluster, Settings, Url};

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
        let defaults = Settings::default();
        if !(1..=REQUEST_BYTES_MAX).contains(&settings.max_request_bytes.0) {
            let given = settings.max_request_bytes.0;
            let bytes = if given == 0 { defaults.max_request_bytes.0 } else { REQUEST_BYTES_MAX };
            settings.max_request_bytes.0 = bytes;
            self.warnings.push(format!(
                "max-request-bytes is taken as {bytes}, not {given}: it is from 1 to {REQUEST_BYTES_MAX}"
            ));
        }
        if settings.enable_distributed_tracing
            && settings.distributed_tracing_sampling_rate > Some(Count(1_000_000))
        {
            return Err("distributed-tracing-sampling-rate must be at most 1000000".into());
        }
        self.warnings.extend(settings.drop_meaningless_retention());
        settings.retention()?;
        settings.check_standby()?;
        self.warnings.extend(settings.check_archive()?);
        if settings.quota_backend_bytes.0 > DATA_BYTES_MAX {
            self.warnings.push(format!(
                "quota-backend-bytes is held to {DATA_BYTES_MAX}, the most that a member stores"
            ));
        }
        if settings.compaction_batch_limit.0 == 0 {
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
        let interval = &mut settings.watch_progress_notify_interval;
        if interval.is_zero() {
            *interval = defaults.watch_progress_notify_interval;
        } else if *interval < PROGRESS_INTERVAL_MIN {
            *interval = PROGRESS_INTERVAL_MIN;
            self.warnings.push(format!("watch-progress-notify-interval is raised to {interval:?}"));
        }
        Ok(())
    }

    pub(super) fn check_listeners(&mut self) -> Result<(), String> {
        let s = &mut self.settings;
        if s.listen_client_urls.is_empty() || s.listen_peer_urls.is_empty() {
            return Err("listen-client-urls and listen-peer-urls each need a URL".into());
        }
        let mut bound: Vec<(&str, Url)> = Vec::new();
        for (name, urls) in [
            ("listen-client-urls", &mut s.listen_client_urls),
            ("listen-client-http-urls", &mut s.listen_client_http_urls),
            ("listen-metrics-urls", &mut s.listen_metrics_urls),
            ("listen-peer-urls", &mut s.listen_peer_urls),
        ] {
            for url in std::mem::take(urls) {
                if let Address::Tcp { host, port } = &url.address
                    && Address::to_bind(host, *port).is_none()
                {
                    return Err(format!("{name}: {url} must name an IP address or localhost"));
                }
                if urls.contains(&url) {
                    self.warnings.push(format!("{name} has {url} twice"));
                    continue;
                }
                let clashes = |(other_name, other): &&(&str, Url)| {
                    let is_shared =
                        *other_name == name && other.address.is_one_socket(&url.address);
                    other.address.overlaps(&url.address) && !is_shared && !s.socket_reuse_port
                };
                if let Some((other_name, other)) = bound.iter().find(clashes) {
                    return Err(format!(
                        "{name}: {url} needs the same address as {other} in {other_name}"
                    ));
                }
                bound.push((name, url.clone()));
                urls.push(url);
            }
        }
        Ok(())
    }

    pub(super) fn check_bootstrap(&mut self) -> Result<(), String> {
        let (s, default_urls) = (&mut self.settings, Settings::default().listen_peer_urls);
        remove_repeats(&mut s.initial_advertise_peer_urls);
        remove_repeats(&mut s.advertise_client_urls);
        // The member only passes these on, and etcd does not look at their ports.
        for text in &s.advertise_client_urls {
            let Err(cause) = Url::new(text) else { continue };
            let message = format!("advertise-client-urls: {cause}");
            match text.rsplit_once(':').map(|(start, _)| Url::new(&format!("{start}:1"))) {
                Some(Ok(_)) => self.warnings.push(message),
                _ => return Err(message),
            }
        }
        // etcd cannot tell its default from the same list written out, as samples have it.
        let default = InitialCluster([("default".to_owned(), default_urls.clone())].into());
        if let Ok(listed) = &mut s.initial_cluster
            && listed.0 == default.0
        {
            listed.0.clear();
        }
        // Here etcd advertises the machine's own address, which is what the list will have.
        if s.initial_advertise_peer_urls == default_urls
            && s.listen_peer_urls.iter().any(|url| url.host() == "0.0.0.0")
            && let Some(own) = s.initial_cluster.as_ref().ok().and_then(|c| c.0.get(&s.name))
        {
            s.initial_advertise_peer_urls = own.clone();
        }
        if s.discovery_token.is_some() == s.discovery_endpoints.is_empty() {
            return Err("discovery-token and discovery-endpoints must be set together".into());
        }
        if s.ways_to_bootstrap() > 1 {
            return Err("multiple discovery or bootstrap flags are set; choose one of \
                        initial-cluster, discovery-srv and discovery-token"
                .into());
        }
        Ok(())
    }
}

fn remove_repeats<T: Clone + Ord>(items: &mut Vec<T>) {
    let mut seen = BTreeSet::new();
    items.retain(|item| seen.insert(item.clone()));
}
