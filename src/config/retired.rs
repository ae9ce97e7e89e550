//! The rest of the settings table: etcd's settings that hold no value here, and older names.

use super::settings::{Setting, Use};
use super::values::ValueKind::{self, List, Scalar, Switch};

const fn retired(name: &'static str, kind: ValueKind, purpose: Use) -> Setting {
    Setting { name, key: name, default: "", help: "", kind, purpose }
}

const fn inert(name: &'static str, kind: ValueKind, why: &'static str) -> Setting {
    retired(name, kind, Use::Inert(why))
}

macro_rules! experimental {
    ($name:literal, $kind:ident) => {
        retired(concat!("experimental-", $name), $kind, Use::Renamed($name))
    };
}

const fn gate(name: &'static str, gate: &'static str) -> Setting {
    retired(name, Switch, Use::Gate(gate))
}

const FLUSHES: &str = "the log makes writes durable, and the database follows it within a second";
const NO_BOLT: &str = "the database is not bbolt";
const PAGE_CACHE: &str = "the database is left to the kernel's page cache";
const NO_DOWNGRADE: &str = "there is no version to downgrade to";
const PEER_SILENCE: &str = "a peer that is silent for 10 s is dialled again";
const NO_V2: &str = "there is no v2 store or API";
const NO_V2_DISCOVERY: &str = "there is no v2 discovery";
const NO_V2_PROXY: &str = "there is no v2 proxy";
const ONE_LOGGER: &str = "there is one logger, which writes zap's formats";

pub const RETIRED: &[Setting] = &[
    inert("max-snapshots", Scalar, "the database is the only snapshot"),
    inert(
        "max-wals",
        Scalar,
        "snapshot-count and snapshot-catchup-entries decide how much of the log is kept",
    ),
    inert("backend-batch-interval", Scalar, FLUSHES),
    inert("backend-batch-limit", Scalar, FLUSHES),
    inert("backend-bbolt-freelist-type", Scalar, NO_BOLT),
    inert("memory-mlock", Switch, PAGE_CACHE),
    inert("downgrade-check-time", Scalar, NO_DOWNGRADE),
    inert("raft-read-timeout", Scalar, PEER_SILENCE),
    inert("raft-write-timeout", Scalar, PEER_SILENCE),
    Setting {
        key: "socket-options.reuse-address",
        ..inert("socket-reuse-address", Switch, "SO_REUSEADDR is always set")
    },
    inert(
        "grpc-keepalive-min-time",
        Scalar,
        "a ping costs so little that no client is cut off for sending many",
    ),
    inert("logger", Scalar, ONE_LOGGER),
    inert("log-package-levels", Scalar, ONE_LOGGER),
    inert("v2-deprecation", Scalar, NO_V2),
    inert("enable-v2", Switch, NO_V2),
    retired(
        "discovery",
        Scalar,
        Use::RefusedAtBootstrap(
            "there is no v2 discovery, and ignoring it would found a cluster of one; use discovery-token, discovery-srv or initial-cluster",
        ),
    ),
    inert("discovery-fallback", Scalar, NO_V2_DISCOVERY),
    inert("discovery-proxy", Scalar, NO_V2_DISCOVERY),
    retired(
        "proxy",
        Scalar,
        Use::Refused(
            "there is no v2 proxy, and ignoring it would start a member where a proxy was meant",
        ),
    ),
    inert("proxy-failure-wait", Scalar, NO_V2_PROXY),
    inert("proxy-refresh-interval", Scalar, NO_V2_PROXY),
    inert("proxy-dial-timeout", Scalar, NO_V2_PROXY),
    inert("proxy-write-timeout", Scalar, NO_V2_PROXY),
    inert("proxy-read-timeout", Scalar, NO_V2_PROXY),
    retired("debug", Switch, Use::Implies("log-level", "debug")),
    retired("log-output", List, Use::Renamed("log-outputs")),
    experimental!("backend-bbolt-freelist-type", Scalar),
    experimental!("bootstrap-defrag-threshold-megabytes", Scalar),
    experimental!("compact-hash-check-time", Scalar),
    experimental!("compaction-batch-limit", Scalar),
    experimental!("compaction-sleep-interval", Scalar),
    experimental!("corrupt-check-time", Scalar),
    experimental!("distributed-tracing-address", Scalar),
    experimental!("distributed-tracing-instance-id", Scalar),
    experimental!("distributed-tracing-sampling-rate", Scalar),
    experimental!("distributed-tracing-service-name", Scalar),
    experimental!("downgrade-check-time", Scalar),
    experimental!("enable-distributed-tracing", Switch),
    experimental!("max-learners", Scalar),
    experimental!("memory-mlock", Switch),
    experimental!("peer-skip-client-san-verification", Switch),
    experimental!("snapshot-catchup-entries", Scalar),
    retired(
        "experimental-snapshot-catch-up-entries",
        Scalar,
        Use::Renamed("snapshot-catchup-entries"),
    ),
    experimental!("warning-apply-duration", Scalar),
    experimental!("warning-unary-request-duration", Scalar),
    experimental!("watch-progress-notify-interval", Scalar),
    gate("experimental-compact-hash-check-enabled", "CompactHashCheck"),
    gate("experimental-enable-lease-checkpoint", "LeaseCheckpoint"),
    gate("experimental-enable-lease-checkpoint-persist", "LeaseCheckpointPersist"),
    gate("experimental-initial-corrupt-check", "InitialCorruptCheck"),
    gate("experimental-set-member-localaddr", "SetMemberLocalAddr"),
    gate("experimental-stop-grpc-service-on-defrag", "StopGRPCServiceOnDefrag"),
    gate("experimental-txn-mode-write-with-shared-buffer", "TxnModeWriteWithSharedBuffer"),
    inert("experimental-enable-v2v3", Scalar, NO_V2),
    inert(
        "experimental-wait-cluster-ready-timeout",
        Scalar,
        "the client port is served from the start",
    ),
];

/// Flags of etcd 0.4, which etcd still takes and ignores. They were never keys or variables.
pub const ANCIENT_FLAGS: [&str; 15] = [
    "cluster-active-size",
    "cluster-remove-delay",
    "cluster-sync-interval",
    "config",
    "force",
    "max-result-buffer",
    "max-retry-attempts",
    "peer-election-timeout",
    "peer-heartbeat-interval",
    "retry-interval",
    "snapshot",
    "test.coverprofile",
    "test.outputdir",
    "v",
    "vv",
];
