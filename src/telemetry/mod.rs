//! What the process tells the outside: logs, the audit log, spans over OTLP, and CPU profiles.
//!
//! ```text
//! tracing::warn!(..) ─▶ log level ─┬─▶ format.rs ─▶ outputs.rs     stderr, a file or the journal
//!                                  │      ▲ trace_id
//!                                  └─▶ the current span ─▶ export.rs ─▶ the collector
//! ```
//!
//! There is a current span only during a request that [`Sampling`] has chosen to trace.

mod audit_log;
mod export;
mod fields;
mod format;
mod member_labels;
mod otlp_http;
mod outputs;
pub mod profile;
mod rate_limit;
mod rotation;
mod sampling;
mod span_events;

use std::error::Error;
use std::time::Duration;

use opentelemetry_sdk::trace::SdkTracerProvider;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::Config;
use outputs::LogSinks;
use span_events::SpanEvents;

pub use audit_log::AuditLog;
pub use member_labels::LeaderTagger;
pub use rate_limit::RateLimit;
pub use sampling::{Parent, Sampling};

/// A dead collector delays an exit by this much at most.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Telemetry {
    traces: Option<SdkTracerProvider>,
}

impl Telemetry {
    /// Sets the process's logger and tracer. Spans are exported through the calling runtime.
    pub fn install(config: &Config, tagger: LeaderTagger) -> Result<Self, Box<dyn Error>> {
        let (settings, level) = (&config.settings, config.settings.log_level.0);
        let logged = Targets::new()
            .with_default(level.min(LevelFilter::WARN))
            .with_targets([("quorate", level), ("raft", level)]);
        let logs = LogSinks::open(settings)?.and_then(SpanEvents).with_filter(logged);
        tracing_subscriber::registry().with(logs).try_init()?;

        let traces = settings.enable_distributed_tracing.then(|| export::provider(config, tagger));
        let traces = traces.and_then(|provider| {
            provider.inspect_err(|error| tracing::warn!(error, "no span will be exported")).ok()
        });
        traces.iter().cloned().for_each(opentelemetry::global::set_tracer_provider);
        Ok(Self { traces })
    }

    pub async fn flush(self) {
        let Some(traces) = self.traces else { return };
        let flush =
            tokio::task::spawn_blocking(move || traces.shutdown_with_timeout(FLUSH_TIMEOUT));
        if let Ok(Err(error)) = flush.await {
            tracing::warn!(%error, "the last spans were not exported");
        }
    }
}

/// For a command that is no daemon.
pub fn log_on_stderr(level: LevelFilter) {
    // It fails only if there is a logger already.
    let _ = tracing_subscriber::registry().with(LogSinks::console().with_filter(level)).try_init();
}
