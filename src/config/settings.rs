//! Every setting, once. Flags, `ETCD_*` variables, YAML keys and `--help` all come from this table.

use std::path::PathBuf;
use std::time::Duration;

use super::Url;
use super::values::{ClusterState, InitialCluster, Kind, LogFormat, LogLevel, Milliseconds, Value};

pub struct Setting {
    pub name: &'static str,
    pub default: &'static str,
    pub help: &'static str,
    pub kind: Kind,
    pub set: fn(&mut Settings, &str) -> Result<(), String>,
}

macro_rules! settings {
    ($($(#[doc = $help:literal])+ $name:literal => $field:ident: $type:ty = $default:literal;)+) => {
        #[derive(Clone, Debug)]
        pub struct Settings {
            $($(#[doc = $help])+ pub $field: $type,)+
        }

        impl Default for Settings {
            fn default() -> Self {
                Self { $($field: Value::parse($default).expect("defaults are valid"),)+ }
            }
        }

        pub const SETTINGS: &[Setting] = &[$(Setting {
            name: $name,
            default: $default,
            help: concat!($($help),+),
            kind: <$type as Value>::KIND,
            set: |settings, text| Value::parse(text).map(|value| settings.$field = value),
        },)+];
    };
}

settings! {
    /// This member's name, as --initial-cluster has it.
    "name" => name: String = "default";
    /// Where the member keeps its data. Unset: NAME.etcd.
    "data-dir" => data_dir: Option<PathBuf> = "";
    /// Where the member keeps its log and identity. Unset: member/wal in the data directory.
    "wal-dir" => wal_dir: Option<PathBuf> = "";

    /// Where to listen for clients.
    "listen-client-urls" => listen_client_urls: Vec<Url> = "http://localhost:2379";
    /// The client URLs that the member list shows. Unset: those listened on.
    "advertise-client-urls" => advertise_client_urls: Vec<Url> = "";
    /// Further places to serve the JSON gateway, health and metrics, but not gRPC.
    "listen-client-http-urls" => listen_client_http_urls: Vec<Url> = "";
    /// Where to listen for peers.
    "listen-peer-urls" => listen_peer_urls: Vec<Url> = "http://localhost:2380";
    /// Where peers reach this member. Read at the first start only.
    "initial-advertise-peer-urls" => initial_advertise_peer_urls: Vec<Url> = "http://localhost:2380";
    /// The founding members, as NAME=PEER_URL,... Read at the first start only. Unset: this member
    /// alone.
    "initial-cluster" => initial_cluster: InitialCluster = "";
    /// "new" or "existing". Read at the first start only, which needs "new".
    "initial-cluster-state" => initial_cluster_state: ClusterState = "new";
    /// Goes into the cluster's and the members' ids, so that two clusters cannot mix.
    "initial-cluster-token" => initial_cluster_token: String = "etcd-cluster";

    /// Milliseconds between a leader's heartbeats.
    "heartbeat-interval" => heartbeat_interval: Milliseconds = "100";
    /// Milliseconds without a heartbeat after which a member may stand for election.
    "election-timeout" => election_timeout: Milliseconds = "1000";
    /// Shortens the first election timeout after a start.
    "initial-election-tick-advance" => initial_election_tick_advance: bool = "true";
    /// A member asks whether it would win before it starts an election.
    "pre-vote" => pre_vote: bool = "true";
    /// The log is trimmed whenever it can lose this many entries.
    "snapshot-count" => snapshot_count: u64 = "10000";
    /// How many entries are kept so that a member that is behind needs no snapshot.
    "snapshot-catchup-entries" => snapshot_catchup_entries: u64 = "5000";

    /// The largest write, in bytes. At most 64 MiB.
    "max-request-bytes" => max_request_bytes: usize = "1572864";
    /// The most comparisons, or operations in a branch, of one transaction.
    "max-txn-ops" => max_txn_ops: usize = "128";
    /// Bytes of data past which the NOSPACE alarm is raised. 0 means 2 GiB, and below 0 no quota.
    "quota-backend-bytes" => quota_backend_bytes: i64 = "0";
    /// How often a quiet watcher that asked for it is told the revision. At least 100ms.
    "watch-progress-notify-interval" => watch_progress_notify_interval: Duration = "10m";

    /// Serves the API as JSON under /v3 and /v3beta.
    "enable-grpc-gateway" => enable_grpc_gateway: bool = "true";
    /// How many calls one client connection may have open.
    "max-concurrent-streams" => max_concurrent_streams: u32 = "4294967295";
    /// How long a client connection may be silent before it is pinged. 0 means for ever.
    "grpc-keepalive-interval" => grpc_keepalive_interval: Duration = "2h";
    /// How long a client has to answer a ping before its connection is closed. 0 turns pings off.
    "grpc-keepalive-timeout" => grpc_keepalive_timeout: Duration = "20s";
    /// Has no effect: clients may ping as often as they like.
    "grpc-keepalive-min-time" => grpc_keepalive_min_time: Option<Duration> = "";

    /// debug, info, warn, error, panic or fatal.
    "log-level" => log_level: LogLevel = "info";
    /// "json" or "console". Logs go to standard error.
    "log-format" => log_format: LogFormat = "json";
    /// Exports spans over OTLP/gRPC.
    "enable-distributed-tracing" => enable_distributed_tracing: bool = "false";
    /// The collector's host and port.
    "distributed-tracing-address" => distributed_tracing_address: String = "localhost:4317";
    /// The spans' service.name.
    "distributed-tracing-service-name" => distributed_tracing_service_name: String = "etcd";
    /// The spans' service.instance.id. Unset: the member's name.
    "distributed-tracing-instance-id" => distributed_tracing_instance_id: Option<String> = "";
    /// How many requests in a million are traced, of those whose client has not decided.
    "distributed-tracing-sampling-rate" => distributed_tracing_sampling_rate: u32 = "0";
}

pub fn find(name: &str) -> Option<&'static Setting> {
    SETTINGS.iter().find(|setting| setting.name == name)
}

/// A hint to end a message about a name that is no setting.
pub fn suggestion(name: &str) -> String {
    let name = name.to_lowercase().replace('_', "-");
    let distances = SETTINGS.iter().map(|s| (strsim::damerau_levenshtein(s.name, &name), s.name));
    let nearest = distances.min().filter(|(distance, _)| *distance <= 2);
    nearest.map(|(_, meant)| format!("; did you mean {meant}?")).unwrap_or_default()
}

pub fn help() -> String {
    let mut text = String::from(
        "Usage: quorate [flags]\n\n\
         Runs one member of a Quorate cluster. Each flag is also a YAML key of the same name, and\n\
         an environment variable: --data-dir is ETCD_DATA_DIR.\n\n  \
         --config-file\n      A YAML file of settings. With it, other flags and variables are ignored.\n  \
         --version\n      Prints the version.\n",
    );
    for Setting { name, default, help, .. } in SETTINGS {
        let default = if default.is_empty() { String::new() } else { format!(" '{default}'") };
        text += &format!("  --{name}{default}\n     {help}\n");
    }
    text
}
