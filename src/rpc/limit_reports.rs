//! Counts and logs the calls that pass a limit.

use prometheus::IntCounterVec;
use quorate_model::LimitBound;
use quorate_model::text::escape;
use quorate_runtime::Metrics;

use crate::telemetry::RateLimit;

const LINES_PER_S_MAX: u32 = 2;

pub struct LimitReports {
    refusals: IntCounterVec,
    warnings: IntCounterVec,
    lines: RateLimit,
}

impl LimitReports {
    /// Only root makes limits, so a client cannot invent label values.
    pub fn new(metrics: &Metrics) -> Self {
        let labels = ["kind", "name", "measure"];
        Self {
            refusals: metrics.counters(
                "quorate_limit_refusals_total",
                "Calls that a limit has refused.",
                &labels,
            ),
            warnings: metrics.counters(
                "quorate_limit_warnings_total",
                "Calls that a limit would have refused, if it did not only warn.",
                &labels,
            ),
            lines: RateLimit::per_second(LINES_PER_S_MAX),
        }
    }

    pub fn add(&self, bound: &LimitBound, user: &str) {
        let (counters, outcome) = match bound.warn_only {
            true => (&self.warnings, "would have refused"),
            false => (&self.refusals, "refused"),
        };
        counters
            .with_label_values(&[bound.kind.name(), &escape(&bound.name), bound.measure.name()])
            .inc();
        if let Some(not_logged) = self.lines.admit() {
            let (user, not_logged) =
                (escape(user.as_bytes()), Some(not_logged).filter(|count| *count > 0));
            tracing::warn!(limit = %bound, user, not_logged, "a limit {outcome} a call");
        }
    }
}
