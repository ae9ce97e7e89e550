//! The standby's series.

use prometheus::{IntCounter, IntGauge, IntGaugeVec};
use quorate_proto::quoratepb::StandbyPhase;
use quorate_runtime::Metrics;

pub struct StandbyMetrics {
    phases: IntGaugeVec,
    pub lag: IntGauge,
    pub source_up: IntGauge,
    pub source_moved: IntGauge,
    pub seedings: IntCounter,
}

impl StandbyMetrics {
    pub fn new(m: &Metrics) -> Self {
        Self {
            phases: m.gauges("quorate_standby_phase", "1 for the cluster's phase.", &["phase"]),
            lag: m.gauge(
                "quorate_standby_lag_revisions",
                "How far this member was behind the source when that last answered.",
            ),
            source_up: m.gauge(
                "quorate_standby_source_up",
                "1 while the source answers this member, and can be followed.",
            ),
            source_moved: m.gauge(
                "quorate_standby_source_moved",
                "1 if the former source has taken a write since the promotion.",
            ),
            seedings: m
                .counter("quorate_standby_seedings_total", "Snapshots that were loaded here."),
        }
    }

    pub fn set_phase(&self, current: StandbyPhase) {
        use StandbyPhase::{Fencing, Following, HandingOver, Primary, Seeding};
        for phase in [Primary, Seeding, Following, Fencing, HandingOver] {
            self.phases.with_label_values(&[phase.name()]).set((phase == current).into());
        }
        if !current.has_source() {
            self.lag.set(0);
            self.source_up.set(0);
        }
    }
}
