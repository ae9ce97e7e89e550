//! One member's Prometheus registry, in which each actor declares its own series.

use prometheus::core::Collector;
use prometheus::{
    Histogram, HistogramOpts, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry,
};

#[derive(Clone, Default)]
pub struct Metrics(Registry);

impl Metrics {
    pub fn registry(&self) -> &Registry {
        &self.0
    }

    pub fn counter(&self, name: &str, help: &str) -> IntCounter {
        self.register(IntCounter::new(name, help))
    }

    pub fn counters(&self, name: &str, help: &str, labels: &[&str]) -> IntCounterVec {
        self.register(IntCounterVec::new(Opts::new(name, help), labels))
    }

    pub fn gauge(&self, name: &str, help: &str) -> IntGauge {
        self.register(IntGauge::new(name, help))
    }

    pub fn gauges(&self, name: &str, help: &str, labels: &[&str]) -> IntGaugeVec {
        self.register(IntGaugeVec::new(Opts::new(name, help), labels))
    }

    /// A histogram with the buckets that etcd uses for disks: 1 ms, doubling up to 8 s.
    pub fn disk_seconds(&self, name: &str, help: &str) -> Histogram {
        let buckets = (0..14).map(|doublings| 0.001 * f64::from(1 << doublings)).collect();
        self.register(Histogram::with_opts(HistogramOpts::new(name, help).buckets(buckets)))
    }

    pub fn register<C: Collector + Clone + 'static>(&self, series: prometheus::Result<C>) -> C {
        let series = series.expect("metric names and labels are valid constants");
        self.0.register(Box::new(series.clone())).expect("each metric is declared once");
        series
    }
}
