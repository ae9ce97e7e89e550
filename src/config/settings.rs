//! Every setting, once. Flags, `ETCD_*` variables, YAML keys and `--help` all come from this table
//! and the one in `retired.rs`.

use std::path::PathBuf;
use std::time::Duration;

use super::Url;
use super::auth_token::TokenKind;
use super::cluster::{ClusterState, InitialCluster};
use super::gates::Gates;
use super::logs::{LogOutput, Rotation};
use super::numbers::{ByteSize, Count, Milliseconds};
use super::tls::{AllowedNames, TlsVersion};
use super::values::{
    LogFormat, LogLevel, MetricsDetail, OtlpProtocol, RawValue, Secret, SettingValue, Substitute,
    ValueKind,
};

pub struct Setting {
    pub name: &'static str,
    /// In a file: the name, or sections and a key within them, joined by dots.
    pub key: &'static str,
    pub default: &'static str,
    pub help: &'static str,
    pub kind: ValueKind,
    pub purpose: Use,
}

#[derive(Clone, Copy)]
pub enum Use {
    /// It has a field in [`Settings`].
    Field {
        set: fn(&mut Settings, &RawValue) -> Result<(), String>,
        substitute: fn(&str) -> Option<Substitute>,
    },
    /// It has no effect, for this reason.
    Inert(&'static str),
    Renamed(&'static str),
    /// When true, it gives that setting this value.
    Implies(&'static str, &'static str),
    /// It turns this feature gate on or off.
    Gate(&'static str),
    /// Ignoring it would do harm, for this reason, unless it is off.
    Refused(&'static str),
    /// The same, but only where the member would otherwise create a cluster by itself.
    RefusedAtBootstrap(&'static str),
}

macro_rules! settings {
    ($($(#[doc = $help:literal])+ $name:literal $(at $key:literal)? => $field:ident: $type:ty = $default:literal;)+) => {
        #[derive(Clone, Debug)]
        pub struct Settings {
            $($(#[doc = $help])+ pub $field: $type,)+
        }

        impl Default for Settings {
            fn default() -> Self {
                Self { $($field: SettingValue::parse($default).expect("defaults are valid"),)+ }
            }
        }

        pub const SETTINGS: &[Setting] = &[$(Setting {
            name: $name,
            key: [$($key,)? $name][0],
            default: $default,
            help: concat!($($help),+),
            kind: <$type as SettingValue>::KIND,
            purpose: Use::Field {
                set: |settings, raw| raw.read().map(|value| settings.$field = value),
                substitute: <$type as SettingValue>::substitute,
            },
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
    "advertise-client-urls" => advertise_client_urls: Vec<String> = "";
    /// Additional URLs on which to serve the JSON gateway, health and metrics, but not gRPC.
    "listen-client-http-urls" => listen_client_http_urls: Vec<Url> = "";
    /// Additional URLs on which to serve /metrics and the probes, and nothing else.
    "listen-metrics-urls" => listen_metrics_urls: Vec<Url> = "";
    /// Where to listen for peers.
    "listen-peer-urls" => listen_peer_urls: Vec<Url> = "http://localhost:2380";
    /// Where peers reach this member. Read at the first start only.
    "initial-advertise-peer-urls" => initial_advertise_peer_urls: Vec<Url> = "http://localhost:2380";
    /// The initial members, as NAME=PEER_URL,... Read at the first start only. Unset: this member
    /// alone.
    "initial-cluster" => initial_cluster: Result<InitialCluster, String> = "";
    /// "new" creates a cluster, and "existing" joins one. Read at the first start only.
    "initial-cluster-state" => initial_cluster_state: ClusterState = "new";
    /// Goes into the cluster's and the members' ids, so that two clusters cannot mix.
    "initial-cluster-token" => initial_cluster_token: String = "etcd-cluster";
    /// Refuses a change of membership that would leave the cluster without a working quorum.
    "strict-reconfig-check" => strict_reconfig_check: bool = "true";
    /// How many learners the cluster may have. The leader's value counts.
    "max-learners" => max_learners: Count = "1";
    /// While this member leads, it promotes each learner that has caught up.
    "auto-promote-learners" => auto_promote_learners: bool = "false";
    /// Removes every other member at start, to recover from a quorum that is lost for good.
    "force-new-cluster" => force_new_cluster: bool = "false";

    /// The domain whose SRV records list the initial cluster.
    "discovery-srv" => discovery_srv: Option<String> = "";
    /// A suffix to the SRV service's name, for several clusters in one domain.
    "discovery-srv-name" => discovery_srv_name: Option<String> = "";
    /// Under which name the initial members register on the discovery cluster. It is also the cluster token.
    "discovery-token" at "discovery-config.token" => discovery_token: Option<String> = "";
    /// The discovery cluster's client addresses.
    "discovery-endpoints" at "discovery-config.client.endpoints" => discovery_endpoints: Vec<String> = "";
    /// How long a connection to it may take to open.
    "discovery-dial-timeout" at "discovery-config.client.dial-timeout" => discovery_dial_timeout: Duration = "2s";
    /// How long a request to it may take.
    "discovery-request-timeout" at "discovery-config.client.request-timeout" => discovery_request_timeout: Duration = "5s";
    /// How long it may be silent before it is pinged.
    "discovery-keepalive-time" at "discovery-config.client.keepalive-time" => discovery_keepalive_time: Duration = "2s";
    /// How long it has to answer a ping.
    "discovery-keepalive-timeout" at "discovery-config.client.keepalive-timeout" => discovery_keepalive_timeout: Duration = "6s";
    /// An endpoint without a scheme is reached without TLS, unless a certificate or CA is given.
    "discovery-insecure-transport" at "discovery-config.client.secure.insecure-transport" => discovery_insecure_transport: bool = "true";
    /// Accepts any certificate from the discovery cluster.
    "discovery-insecure-skip-tls-verify" at "discovery-config.client.secure.insecure-skip-tls-verify" => discovery_insecure_skip_tls_verify: bool = "false";
    /// The certificate to show to it.
    "discovery-cert" at "discovery-config.client.secure.cert" => discovery_cert: Option<PathBuf> = "";
    /// Its private key.
    "discovery-key" at "discovery-config.client.secure.key" => discovery_key: Option<PathBuf> = "";
    /// The CAs of the discovery cluster's certificates.
    "discovery-cacert" at "discovery-config.client.secure.cacert" => discovery_cacert: Option<PathBuf> = "";
    /// The user to log in as there: NAME, or NAME:PASSWORD.
    "discovery-user" at "discovery-config.client.auth.username" => discovery_user: Option<Secret> = "";
    /// That user's password.
    "discovery-password" at "discovery-config.client.auth.password" => discovery_password: Option<Secret> = "";

    /// Makes a new cluster the standby of the etcd or Quorate that has these client endpoints.
    "standby-of" => standby_of: Vec<String> = "";
    /// The CAs of that cluster's certificates.
    "standby-cacert" => standby_cacert: Option<PathBuf> = "";
    /// The certificate to show to it.
    "standby-cert" => standby_cert: Option<PathBuf> = "";
    /// Its private key.
    "standby-key" => standby_key: Option<PathBuf> = "";
    /// The user to log in as there. It, or else the certificate's common name, needs the root role.
    "standby-user" => standby_user: Option<String> = "";
    /// A file with that user's password. It is read at each login.
    "standby-password-file" => standby_password_file: Option<PathBuf> = "";

    /// Keeps a continuous backup there: file:///DIRECTORY, or s3://, gs:// or az:// and BUCKET/PREFIX.
    "backup-url" => backup_url: Option<Secret> = "";
    /// How often the latest changes are saved.
    "backup-interval" => backup_interval: Duration = "10s";
    /// How often a full backup is taken. A restore applies the changes since the one before its moment.
    "backup-full-interval" => backup_full_interval: Duration = "6h";
    /// How far back every moment can be restored. 0s deletes nothing.
    "backup-retention" => backup_retention: Duration = "168h";

    /// Encrypts the log, the database and the backups with the file's first key. Later lines only read.
    "encryption-key-file" => encryption_key_file: Option<PathBuf> = "";

    /// Milliseconds between a leader's heartbeats.
    "heartbeat-interval" => heartbeat_interval: Milliseconds = "100";
    /// Milliseconds without a heartbeat after which a member may stand for election.
    "election-timeout" => election_timeout: Milliseconds = "1000";
    /// Shortens the first election timeout after a start.
    "initial-election-tick-advance" => initial_election_tick_advance: bool = "true";
    /// A member asks whether it would win before it starts an election.
    "pre-vote" => pre_vote: bool = "true";
    /// Old log entries are deleted once this many, or 64 MiB of them, are no longer needed.
    "snapshot-count" => snapshot_count: u64 = "10000";
    /// How many entries are kept so that a member that is behind needs no snapshot.
    "snapshot-catchup-entries" => snapshot_catchup_entries: u64 = "5000";
    /// Acknowledges writes without syncing the log. A power loss then loses or corrupts data.
    "unsafe-no-fsync" => unsafe_no_fsync: bool = "false";

    /// The largest write, in bytes or as a size such as 10MiB. More than 64 MiB counts as that.
    "max-request-bytes" => max_request_bytes: ByteSize<usize> = "1572864";
    /// The most comparisons, or operations in a branch, of one transaction.
    "max-txn-ops" => max_txn_ops: usize = "128";
    /// How much data, in bytes or as a size such as 8GiB, raises the NOSPACE alarm. 0 means 2 GiB, and below 0 no quota.
    "quota-backend-bytes" => quota_backend_bytes: ByteSize<i64> = "0";
    /// How often a quiet watcher that asked for it is told the revision. At least 100ms.
    "watch-progress-notify-interval" => watch_progress_notify_interval: Duration = "10m";

    /// "periodic" keeps history for a time, and "revision" for a number of revisions.
    "auto-compaction-mode" => auto_compaction_mode: String = "periodic";
    /// How much history is kept: a duration or a number of hours, or else of revisions. 0 keeps all.
    "auto-compaction-retention" => auto_compaction_retention: String = "0";
    /// How many rows a step of compaction visits.
    "compaction-batch-limit" => compaction_batch_limit: Count = "1000";
    /// The pause between two steps of compaction.
    "compaction-sleep-interval" => compaction_sleep_interval: Duration = "1ms";
    /// Defragments at start if that frees this many MiB. 0 never does.
    "bootstrap-defrag-threshold-megabytes" => bootstrap_defrag_threshold_megabytes: u64 = "0";
    /// The pause between two scrubs, each of which reads the whole database for damage. 0 never scrubs.
    "scrub-interval" => scrub_interval: Duration = "1h";
    /// How often the leader compares the members' hashes at the latest revision. 0 never does.
    "corrupt-check-time" => corrupt_check_time: Duration = "0s";
    /// How often it compares those taken at compactions, under the CompactHashCheck gate.
    "compact-hash-check-time" => compact_hash_check_time: Duration = "1m";
    /// NAME=true or NAME=false, for each gate to set.
    "feature-gates" => feature_gates: Gates = "";

    /// Serves the API as JSON under /v3 and /v3beta.
    "enable-grpc-gateway" => enable_grpc_gateway: bool = "true";
    /// How many calls one client connection may have open.
    "max-concurrent-streams" => max_concurrent_streams: u32 = "4294967295";
    /// How long a client connection may be silent before it is pinged. 0 means for ever.
    "grpc-keepalive-interval" => grpc_keepalive_interval: Duration = "2h";
    /// How long a client has to answer a ping before its connection is closed. 0 turns pings off.
    "grpc-keepalive-timeout" => grpc_keepalive_timeout: Duration = "20s";
    /// Sets SO_REUSEPORT on every listener.
    "socket-reuse-port" at "socket-options.reuse-port" => socket_reuse_port: bool = "false";

    /// The certificate for clients, with any chain after it.
    "cert-file" at "client-transport-security.cert-file" => cert_file: Option<PathBuf> = "";
    /// Its private key.
    "key-file" at "client-transport-security.key-file" => key_file: Option<PathBuf> = "";
    /// The CAs of clients' certificates. With it, every client must show one.
    "trusted-ca-file" at "client-transport-security.trusted-ca-file" => trusted_ca_file: Option<PathBuf> = "";
    /// Every client must show a certificate, and its common name is the client's user.
    "client-cert-auth" at "client-transport-security.client-cert-auth" => client_cert_auth: bool = "false";
    /// Revoked client certificates, in PEM or DER.
    "client-crl-file" => client_crl_file: Option<PathBuf> = "";
    /// A client's certificate must have one of these common names.
    "client-cert-allowed-cn" at "client-transport-security.allowed-cn" => client_cert_allowed_cn: AllowedNames = "";
    /// A client's certificate must be valid for one of these hosts.
    "client-cert-allowed-hostname" at "client-transport-security.allowed-hostname" => client_cert_allowed_hostname: AllowedNames = "";
    /// Makes a self-signed certificate for clients, if none is given.
    "auto-tls" at "client-transport-security.auto-tls" => auto_tls: bool = "false";
    /// Has no effect: a member never dials its own client port.
    "client-cert-file" at "client-transport-security.client-cert-file" => client_cert_file: Option<PathBuf> = "";
    /// Has no effect, for the same reason.
    "client-key-file" at "client-transport-security.client-key-file" => client_key_file: Option<PathBuf> = "";

    /// The certificate for peers, with any chain after it.
    "peer-cert-file" at "peer-transport-security.cert-file" => peer_cert_file: Option<PathBuf> = "";
    /// Its private key.
    "peer-key-file" at "peer-transport-security.key-file" => peer_key_file: Option<PathBuf> = "";
    /// The certificate that this member dials peers with. Unset: --peer-cert-file.
    "peer-client-cert-file" at "peer-transport-security.client-cert-file" => peer_client_cert_file: Option<PathBuf> = "";
    /// Its private key.
    "peer-client-key-file" at "peer-transport-security.client-key-file" => peer_client_key_file: Option<PathBuf> = "";
    /// The CAs of peers' certificates. With it, every peer must show one.
    "peer-trusted-ca-file" at "peer-transport-security.trusted-ca-file" => peer_trusted_ca_file: Option<PathBuf> = "";
    /// Every peer must show a certificate.
    "peer-client-cert-auth" at "peer-transport-security.client-cert-auth" => peer_client_cert_auth: bool = "false";
    /// Revoked peer certificates, in PEM or DER.
    "peer-crl-file" => peer_crl_file: Option<PathBuf> = "";
    /// A peer's certificate must have one of these common names.
    "peer-cert-allowed-cn" at "peer-transport-security.allowed-cn" => peer_cert_allowed_cn: AllowedNames = "";
    /// A peer's certificate must be valid for one of these hosts.
    "peer-cert-allowed-hostname" at "peer-transport-security.allowed-hostname" => peer_cert_allowed_hostname: AllowedNames = "";
    /// Lets a peer connect from an address that its certificate does not name.
    "peer-skip-client-san-verification" at "peer-transport-security.skip-client-san-verification" => peer_skip_client_san_verification: bool = "false";
    /// Makes a self-signed certificate for peers, if none is given, and accepts any of theirs.
    "peer-auto-tls" at "peer-transport-security.auto-tls" => peer_auto_tls: bool = "false";

    /// For how many years a self-signed certificate is valid.
    "self-signed-cert-validity" => self_signed_cert_validity: u64 = "1";
    /// TLS1.2 or TLS1.3.
    "tls-min-version" => tls_min_version: TlsVersion = "TLS1.2";
    /// TLS1.2 or TLS1.3.
    "tls-max-version" => tls_max_version: TlsVersion = "TLS1.3";
    /// The TLS 1.2 suites to offer, by Go's names. Unset: all that are available.
    "cipher-suites" => cipher_suites: Vec<String> = "";
    /// The origins whose pages may call the gateway.
    "cors" => cors: Vec<String> = "*";
    /// The names that HTTP requests without TLS may be addressed to.
    "host-whitelist" => host_whitelist: Vec<String> = "*";

    /// "simple", or "jwt,sign-method=METHOD,priv-key=FILE,pub-key=FILE,ttl=5m".
    "auth-token" => auth_token: TokenKind = "simple";
    /// Seconds without use after which a simple token expires.
    "auth-token-ttl" => auth_token_ttl: u64 = "300";
    /// The cost of new password hashes, from 4 to 31.
    "bcrypt-cost" => bcrypt_cost: u32 = "10";

    /// debug, info, warn, error, panic or fatal.
    "log-level" => log_level: LogLevel = "info";
    /// "json" or "console".
    "log-format" => log_format: LogFormat = "json";
    /// stderr, stdout, systemd/journal or files. "default" is the journal under systemd, and
    /// otherwise stderr.
    "log-outputs" => log_outputs: Vec<LogOutput> = "default";
    /// Rotates the one file in --log-outputs.
    "enable-log-rotation" => enable_log_rotation: bool = "false";
    /// maxsize in MiB, maxage in days, maxbackups, localtime and compress. 0 is no limit on age or number.
    "log-rotation-config-json" => log_rotation_config_json: Result<Rotation, String> = r#"{"maxsize": 100}"#;
    /// A file that gets a JSON line for each write, administrative call and refusal.
    "audit-log-path" => audit_log_path: Option<PathBuf> = "";
    /// The audit log gets reads too.
    "audit-log-reads" => audit_log_reads: bool = "false";
    /// How the audit log is rotated, as in --log-rotation-config-json.
    "audit-log-rotation-config-json" => audit_log_rotation_config_json: Rotation = r#"{"maxsize": 100, "maxbackups": 10}"#;
    /// Leaves the names of keys out of spans, logs, the audit log and the debug pages.
    "redact-keys" => redact_keys: bool = "false";
    /// A call with one answer that takes longer is logged, with where its time went.
    "warning-unary-request-duration" => warning_unary_request_duration: Duration = "300ms";
    /// An entry that takes longer to apply is logged.
    "warning-apply-duration" => warning_apply_duration: Duration = "100ms";
    /// "basic", or "extensive" to add a latency histogram for each gRPC method.
    "metrics" => metrics: MetricsDetail = "basic";
    /// Serves /debug/pprof/profile and /debug/requests on the client port, as --log-level=debug does.
    "enable-pprof" => enable_pprof: bool = "false";

    /// Exports spans over OTLP.
    "enable-distributed-tracing" => enable_distributed_tracing: bool = "false";
    /// The collector's address. Unset: OTEL_EXPORTER_OTLP_ENDPOINT, or else localhost:4317, or 4318 for HTTP.
    "distributed-tracing-address" => distributed_tracing_address: Option<String> = "";
    /// "grpc" or "http/protobuf". Unset: OTEL_EXPORTER_OTLP_PROTOCOL, or else grpc.
    "distributed-tracing-protocol" => distributed_tracing_protocol: Option<OtlpProtocol> = "";
    /// The spans' service.name. Unset: OTEL_SERVICE_NAME, or else etcd.
    "distributed-tracing-service-name" => distributed_tracing_service_name: Option<String> = "";
    /// The spans' service.instance.id. Unset: the member's name.
    "distributed-tracing-instance-id" => distributed_tracing_instance_id: Option<String> = "";
    /// How many requests in a million are traced, of those whose client has not decided. Unset: as
    /// OTEL_TRACES_SAMPLER says, or else none.
    "distributed-tracing-sampling-rate" => distributed_tracing_sampling_rate: Option<Count> = "";
    /// A call that takes longer, or ends in a server error, is exported even if it was not sampled. 0 exports none.
    "distributed-tracing-slow-threshold" => distributed_tracing_slow_threshold: Duration = "0s";
}
