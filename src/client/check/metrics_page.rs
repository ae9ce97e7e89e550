//! The few figures that the checks and the console take from a member's /metrics page.

use std::collections::BTreeMap;
use std::time::Duration;

use prometheus_parse::{HistogramCount, Labels, Sample, Scrape, Value};

#[derive(Default)]
pub struct MetricsPage(Vec<Sample>);

impl MetricsPage {
    pub fn parse(text: &str) -> Result<Self, String> {
        let scrape = Scrape::parse(text.lines().map(|line| Ok(line.to_owned())));
        scrape.map(|scrape| Self(scrape.samples)).map_err(|error| error.to_string())
    }

    /// Only the series whose names begin so, which is much quicker.
    pub fn parse_only(text: &str, names: &[&str]) -> Result<Self, String> {
        let is_wanted = |line: &&str| {
            names.iter().any(|name| line.trim_start_matches("# TYPE ").starts_with(name))
        };
        Self::parse(&Vec::from_iter(text.lines().filter(is_wanted)).join("\n"))
    }

    /// The sums of a counter's series that `group` gives the same name. A histogram's `_sum` and `_count` are counters.
    pub fn totals(
        &self,
        name: &str,
        group: impl Fn(&Labels) -> Option<&str>,
    ) -> BTreeMap<String, f64> {
        let mut totals = BTreeMap::new();
        for sample in self.series(name) {
            if let (Some(group), Value::Counter(value) | Value::Untyped(value)) =
                (group(&sample.labels), &sample.value)
            {
                *totals.entry(group.to_owned()).or_default() += value;
            }
        }
        totals
    }

    /// Over the samples that all of a histogram's series have gained since the earlier page.
    pub fn p99_since(&self, earlier: &Self, histogram: &str) -> Option<Duration> {
        let mut gained = Vec::<HistogramCount>::new();
        for (page, sign) in [(self, 1.0), (earlier, -1.0)] {
            for sample in page.series(histogram) {
                let Value::Histogram(buckets) = &sample.value else { continue };
                if gained.is_empty() {
                    gained.extend(
                        buckets.iter().map(|bucket| HistogramCount { count: 0.0, ..*bucket }),
                    );
                }
                gained
                    .iter_mut()
                    .zip(buckets)
                    .for_each(|(sum, bucket)| sum.count += sign * bucket.count);
            }
        }
        p99_of(&gained)
    }

    fn series(&self, name: &str) -> impl Iterator<Item = &Sample> {
        self.0.iter().filter(move |sample| sample.metric == name)
    }

    /// Each of a gauge's values, with one of its labels. The parser drops a label with `=` in it.
    pub fn gauges(&self, name: &str, label: &str) -> impl Iterator<Item = (Option<&str>, f64)> {
        self.series(name).filter_map(move |sample| match sample.value {
            Value::Gauge(value) => Some((sample.labels.get(label), value)),
            _ => None,
        })
    }

    /// The worst 99th percentile among a histogram's series.
    pub fn p99(&self, histogram: &str) -> Option<Duration> {
        let percentiles = self.series(histogram).filter_map(|sample| match &sample.value {
            Value::Histogram(buckets) => p99_of(buckets),
            _ => None,
        });
        percentiles.max()
    }
}

/// As Prometheus does, this takes the samples in a bucket to be spread evenly.
fn p99_of(buckets: &[HistogramCount]) -> Option<Duration> {
    let rank = 0.99 * buckets.last().filter(|all| all.count > 0.0)?.count;
    let index = buckets.iter().position(|bucket| bucket.count >= rank)?;
    let (low, below) = buckets[..index].last().map_or((0.0, 0.0), |b| (b.less_than, b.count));
    let HistogramCount { less_than: high, count } = buckets[index];
    let seconds =
        if high.is_finite() { low + (high - low) * (rank - below) / (count - below) } else { low };
    Duration::try_from_secs_f64(seconds).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_percentile_is_that_of_the_worst_series_that_has_samples() {
        let series = |to, counts: [u32; 3]| {
            let buckets = ["0.01", "0.02", "+Inf"].iter().zip(counts);
            String::from_iter(
                buckets.map(|(le, n)| format!("rtt_bucket{{To=\"{to}\",le=\"{le}\"}} {n}\n")),
            )
        };
        let p99_ms = |lines: String| {
            let page = MetricsPage::parse(&format!("# TYPE rtt histogram\n{lines}")).unwrap();
            page.p99("rtt").map(|p99| (p99.as_secs_f64() * 1e3).round())
        };
        assert_eq!(p99_ms(series("a", [100, 100, 100]) + &series("b", [98, 100, 100])), Some(15.0));
        assert_eq!(p99_ms(series("a", [0, 0, 5])), Some(20.0));
        assert_eq!(p99_ms(series("a", [0, 0, 0])), None);
    }
}
