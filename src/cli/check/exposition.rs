//! Reads the few series that the checks need out of a /metrics page.

use std::time::Duration;

pub struct Exposition(pub String);

impl Exposition {
    /// Each sample of a series, with the value of one of its labels.
    pub fn samples<'a>(
        &'a self,
        name: &'a str,
        label: &'a str,
    ) -> impl Iterator<Item = (&'a str, f64)> {
        self.lines(name).filter_map(move |(labels, value)| Some((value_of(labels, label)?, value)))
    }

    fn lines<'a>(&'a self, name: &'a str) -> impl Iterator<Item = (&'a str, f64)> {
        self.0.lines().filter_map(move |line| {
            let (labels, value) = line.strip_prefix(name)?.strip_prefix('{')?.rsplit_once("} ")?;
            Some((labels, value.parse().ok()?))
        })
    }

    /// The worst 99th percentile among a histogram's series, reckoned as Prometheus does.
    pub fn p99(&self, histogram: &str) -> Option<Duration> {
        let name = format!("{histogram}_bucket");
        let buckets = self.samples(&name, "le").filter_map(|(le, n)| Some((le.parse().ok()?, n)));
        let buckets: Vec<(f64, f64)> = buckets.collect();
        buckets.split_inclusive(|(bound, _)| bound.is_infinite()).filter_map(p99_of).max()
    }
}

fn value_of<'a>(labels: &'a str, label: &str) -> Option<&'a str> {
    Some(labels.split_once(&format!("{label}=\""))?.1.split_once('"')?.0)
}

fn p99_of(buckets: &[(f64, f64)]) -> Option<Duration> {
    let rank = 0.99 * buckets.last().filter(|(_, count)| *count > 0.0)?.1;
    let place = buckets.iter().position(|(_, count)| *count >= rank)?;
    let ((low, below), (high, count)) =
        (*buckets[..place].last().unwrap_or(&(0.0, 0.0)), buckets[place]);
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
        let p99_ms =
            |page: String| Exposition(page).p99("rtt").map(|p99| (p99.as_secs_f64() * 1e3).round());
        assert_eq!(p99_ms(series("a", [100, 100, 100]) + &series("b", [98, 100, 100])), Some(15.0));
        assert_eq!(p99_ms(series("a", [0, 0, 5])), Some(20.0));
        assert_eq!(p99_ms(series("a", [0, 0, 0])), None);
    }
}
