//! Each quota's maxima and use, as of the scrape.

use prometheus::core::{Collector, Desc};
use prometheus::proto::MetricFamily;
use prometheus::{GaugeVec, Opts};
use quorate_model::text::escape;
use quorate_mvcc_store::StoreReader;
use quorate_runtime::Metrics;

use super::use_of_quota;

#[derive(Clone)]
struct QuotaMetrics {
    reader: StoreReader,
    /// Only for their descriptions. Each scrape fills its own, so a quota that has ended leaves no series.
    described: [GaugeVec; 2],
}

fn gauges() -> [GaugeVec; 2] {
    let series = [
        ("quorate_prefix_quota_max", "What a prefix may hold."),
        ("quorate_prefix_quota_used", "What a prefix with a quota holds."),
    ];
    series.map(|(name, help)| {
        GaugeVec::new(Opts::new(name, help), &["prefix", "measure"]).expect("the names are valid")
    })
}

impl Collector for QuotaMetrics {
    fn desc(&self) -> Vec<&Desc> {
        self.described.iter().flat_map(Collector::desc).collect()
    }

    fn collect(&self) -> Vec<MetricFamily> {
        let [maxima, uses] = gauges();
        for quota in self.reader.quotas() {
            let limit = quota.limit.clone().unwrap_or_default();
            let prefix = escape(&limit.name);
            for (measure, max) in limit.each_max() {
                maxima.with_label_values(&[&prefix, measure.name()]).set(max as f64);
            }
            for (measure, used) in use_of_quota(&quota) {
                uses.with_label_values(&[&prefix, measure.name()]).set(used as f64);
            }
        }
        [maxima.collect(), uses.collect()].concat()
    }
}

pub fn register_quota_metrics(metrics: &Metrics, reader: StoreReader) {
    metrics.register(Ok(QuotaMetrics { reader, described: gauges() }));
}
