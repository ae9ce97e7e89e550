//! What a member has done between two readings of its metrics.

use std::collections::BTreeMap;
use std::time::Duration;

use prometheus_parse::Labels;
use serde::Serialize;

use crate::client::check::metrics_page::MetricsPage;

const HANDLED: &str = "grpc_server_handled_total";
const REQUEST_SECONDS: &str = "etcd_server_request_duration_seconds";
const FSYNC_SECONDS: &str = "etcd_disk_wal_fsync_duration_seconds";
const MAILBOX_DEPTH: &str = "quorate_actor_mailbox_depth";
const MAILBOX_WAIT_SUM: &str = "quorate_actor_mailbox_wait_seconds_sum";
const MAILBOX_WAIT_COUNT: &str = "quorate_actor_mailbox_wait_seconds_count";
pub const SERIES: [&str; 6] =
    [HANDLED, REQUEST_SECONDS, FSYNC_SECONDS, MAILBOX_DEPTH, MAILBOX_WAIT_SUM, MAILBOX_WAIT_COUNT];
/// The console makes these all the time.
const OWN_METHODS: [&str; 2] = ["Status", "MemberList"];

#[derive(Clone, Default, Serialize)]
pub struct MemberRates {
    pub methods: Vec<MethodRate>,
    pub actors: Vec<ActorRate>,
    pub latency_p99_ms: Option<f64>,
    pub fsync_p99_ms: Option<f64>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct MethodRate {
    pub method: String,
    pub calls_per_second: f64,
    pub errors_per_second: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ActorRate {
    actor: String,
    depth: f64,
    messages_per_second: f64,
    mean_wait_ms: Option<f64>,
}

fn method(labels: &Labels) -> Option<&str> {
    labels.get("grpc_method").filter(|method| !OWN_METHODS.contains(method))
}

fn failed_method(labels: &Labels) -> Option<&str> {
    method(labels).filter(|_| !matches!(labels.get("grpc_code"), Some("OK" | "Canceled")))
}

fn actor(labels: &Labels) -> Option<&str> {
    labels.get("actor")
}

pub fn between(earlier: &MetricsPage, later: &MetricsPage, elapsed: Duration) -> MemberRates {
    // A counter that has gone back belongs to a member that has restarted.
    let rates = |name, group: fn(&Labels) -> Option<&str>| {
        let before = earlier.totals(name, group);
        let rate = |(key, total): (String, f64)| {
            let gained =
                total - before.get(&key).filter(|before| **before <= total).unwrap_or(&0.0);
            (key, gained / elapsed.as_secs_f64())
        };
        BTreeMap::from_iter(later.totals(name, group).into_iter().map(rate))
    };
    let (errors, waits, messages) = (
        rates(HANDLED, failed_method),
        rates(MAILBOX_WAIT_SUM, actor),
        rates(MAILBOX_WAIT_COUNT, actor),
    );
    let of = |rates: &BTreeMap<String, f64>, key: &str| rates.get(key).copied().unwrap_or(0.0);
    let methods = rates(HANDLED, method).into_iter().filter(|(_, rate)| *rate > 0.0);
    let actors = later.gauges(MAILBOX_DEPTH, "actor").filter_map(|(actor, depth)| {
        let (actor, messages_per_second) = (actor?, of(&messages, actor?));
        let mean_wait_ms =
            (messages_per_second > 0.0).then(|| of(&waits, actor) * 1e3 / messages_per_second);
        Some(ActorRate { actor: actor.into(), depth, messages_per_second, mean_wait_ms })
    });
    let p99_ms = |histogram| later.p99_since(earlier, histogram).map(|p99| p99.as_secs_f64() * 1e3);
    MemberRates {
        methods: methods
            .map(|(method, calls_per_second)| MethodRate {
                errors_per_second: of(&errors, &method),
                method,
                calls_per_second,
            })
            .collect(),
        actors: actors.collect(),
        latency_p99_ms: p99_ms(REQUEST_SECONDS),
        fsync_p99_ms: p99_ms(FSYNC_SECONDS),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn page([ok, denied, fast, all, waited, messages]: [u32; 6]) -> MetricsPage {
        let text = format!(
            r#"# TYPE {HANDLED} counter
{HANDLED}{{grpc_code="OK",grpc_method="Put"}} {ok}
{HANDLED}{{grpc_code="PermissionDenied",grpc_method="Put"}} {denied}
{HANDLED}{{grpc_code="OK",grpc_method="Status"}} {ok}
# TYPE {FSYNC_SECONDS} histogram
{FSYNC_SECONDS}_bucket{{le="0.1"}} {fast}
{FSYNC_SECONDS}_bucket{{le="0.2"}} {all}
{FSYNC_SECONDS}_bucket{{le="+Inf"}} {all}
# TYPE {MAILBOX_DEPTH} gauge
{MAILBOX_DEPTH}{{actor="store"}} 3
{MAILBOX_WAIT_SUM}{{actor="store"}} {waited}
{MAILBOX_WAIT_COUNT}{{actor="store"}} {messages}"#
        );
        MetricsPage::parse_only(&text, &SERIES).unwrap()
    }

    #[test]
    fn only_what_came_between_two_readings_counts() {
        let rates = between(
            &page([100, 2, 9000, 9000, 7, 50]),
            &page([120, 6, 9000, 9100, 8, 150]),
            Duration::from_secs(2),
        );
        assert_eq!(
            rates.methods,
            [MethodRate { method: "Put".into(), calls_per_second: 12.0, errors_per_second: 2.0 }]
        );
        assert_eq!(
            rates.actors,
            [ActorRate {
                actor: "store".into(),
                depth: 3.0,
                messages_per_second: 50.0,
                mean_wait_ms: Some(10.0)
            }]
        );
        assert_eq!((rates.fsync_p99_ms.map(f64::round), rates.latency_p99_ms), (Some(199.0), None));
    }
}
