//! Finds out from the source's metrics whether anyone but the standby still uses it.
//!
//! Calls are counted by their client's version, and the standby gives one of its own. Open streams are
//! not, so the standby's one watch is taken off, and its short streams of keep-alives are told from a
//! client's lasting one by looking several times.

use std::time::Duration;

use prometheus_parse::{Sample, Scrape, Value};
use quorate_proto::quoratepb::Verdict;
use quorate_proto::quoratepb::verdict::Outcome;

use super::Jobs;

const SAMPLES: usize = 5;
const SAMPLE_INTERVAL: Duration = Duration::from_millis(500);
const CALLS: &str = "etcd_server_client_requests_total";
const STARTED: &str = "grpc_server_started_total";
const HANDLED: &str = "grpc_server_handled_total";

/// Summed over the source's members.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct SourceTraffic {
    others_calls: i64,
    watch_streams: i64,
    keep_alive_streams: i64,
}

impl SourceTraffic {
    fn of(pages: &[String]) -> Result<Self, String> {
        let is_wanted =
            |line: &&str| [CALLS, STARTED, HANDLED].iter().any(|name| line.starts_with(name));
        let lines = pages.iter().flat_map(|page| page.lines()).filter(is_wanted);
        let scrape = Scrape::parse(lines.map(|line| Ok(line.to_owned())));
        let samples = scrape.map_err(|error| error.to_string())?.samples;
        if !samples.iter().any(|sample| sample.metric == CALLS) {
            return Err(format!("the source's metrics lack {CALLS}"));
        }
        let mut traffic = Self::default();
        for Sample { metric, labels, value, .. } in samples {
            let Value::Untyped(value) = value else { continue };
            let value = if metric == HANDLED { -value } else { value } as i64;
            match (labels.get("client_api_version"), labels.get("grpc_method")) {
                (Some(crate::CLIENT_LABEL), _) => {}
                (Some(_), _) => traffic.others_calls += value,
                (_, Some("Watch")) => traffic.watch_streams += value,
                (_, Some("LeaseKeepAlive")) => traffic.keep_alive_streams += value,
                _ => {}
            }
        }
        Ok(traffic)
    }
}

fn judge(samples: &[SourceTraffic], own_watches: i64) -> Verdict {
    let least = |count: fn(&SourceTraffic) -> i64| samples.iter().map(count).min().unwrap_or(0);
    let last_calls = samples.last().map_or(0, |last| last.others_calls);
    let signs = [
        (last_calls - least(|sample| sample.others_calls), "calls while it was observed"),
        (least(|sample| sample.watch_streams) - own_watches, "open watch streams"),
        (least(|sample| sample.keep_alive_streams), "open keep-alive streams"),
    ];
    let signs = signs
        .iter()
        .filter(|(count, _)| *count > 0)
        .map(|(count, what)| format!("{what}: {count}"));
    match Vec::from_iter(signs).join(", ") {
        none if none.is_empty() => Verdict::new(Outcome::Passed, "no other calls or streams"),
        signs => Verdict::new(Outcome::Failed, signs),
    }
}

impl Jobs {
    pub(super) async fn look_for_clients(&self) -> Verdict {
        let own_watches = self.state().phase().has_source().into();
        let sampled = self.sample_traffic().await;
        sampled.map_or_else(
            |cause| Verdict::new(Outcome::Unknown, cause),
            |all| judge(&all, own_watches),
        )
    }

    async fn sample_traffic(&self) -> Result<Vec<SourceTraffic>, String> {
        let (source, mut samples) = (self.source(), Vec::new());
        let urls = source.client_urls().await?;
        loop {
            samples.push(SourceTraffic::of(&source.metrics_pages(&urls).await?)?);
            if samples.len() == SAMPLES {
                return Ok(samples);
            }
            tokio::time::sleep(SAMPLE_INTERVAL).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample(own_calls: u32, others_calls: u32, watches: u32, keep_alives: u32) -> SourceTraffic {
        let page = format!(
            "# TYPE {CALLS} counter
{CALLS}{{client_api_version=\"standby\",type=\"unary\"}} {own_calls}
{CALLS}{{client_api_version=\"3.6\",type=\"unary\"}} {others_calls}
{STARTED}{{grpc_method=\"Watch\"}} {}
{HANDLED}{{grpc_code=\"Canceled\",grpc_method=\"Watch\"}} 7
{STARTED}{{grpc_method=\"LeaseKeepAlive\"}} {keep_alives}
",
            watches + 7
        );
        SourceTraffic::of(&[page]).unwrap()
    }

    #[test]
    fn the_standbys_own_calls_and_streams_are_not_taken_for_a_clients() {
        let own = judge(&[sample(10, 5, 1, 2), sample(90, 5, 1, 0)], 1);
        assert_eq!(own.outcome(), Outcome::Passed);
        let others = judge(&[sample(10, 5, 3, 1), sample(90, 8, 3, 1)], 1);
        assert_eq!(
            others.detail,
            "calls while it was observed: 3, open watch streams: 2, open keep-alive streams: 1"
        );
    }
}
