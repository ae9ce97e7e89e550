//! Logs on standard error, and spans over OTLP.

mod sampling;

use std::error::Error;
use std::time::Duration;

use opentelemetry::KeyValue;
use opentelemetry::trace::TracerProvider;
use opentelemetry_otlp::{SpanExporter, WithExportConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::trace::{Sampler, SdkTracerProvider};
use quorate_messages::TraceContext;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::config::{LogFormat, Settings};

pub use sampling::Sampling;

/// A dead collector delays an exit by this much at most.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Telemetry {
    traces: Option<SdkTracerProvider>,
}

impl Telemetry {
    /// Sets the process's subscriber. Spans are exported through the calling runtime.
    pub fn install(settings: &Settings) -> Result<Self, Box<dyn Error>> {
        let level = settings.log_level.0;
        let logged = Targets::new()
            .with_default(level.min(LevelFilter::WARN))
            .with_targets([("quorate", level), ("raft", level)])
            .with_target(TraceContext::TARGET, LevelFilter::OFF);
        let logs = tracing_subscriber::fmt::layer().with_writer(std::io::stderr);
        let logs = match settings.log_format {
            LogFormat::Json => logs.json().flatten_event(true).with_span_list(false).boxed(),
            LogFormat::Console => logs.boxed(),
        };

        let traces = settings.enable_distributed_tracing.then(|| exporter(settings)).transpose()?;
        let spans = traces.as_ref().map(|provider| {
            tracing_opentelemetry::layer()
                .with_tracer(provider.tracer("quorate"))
                .with_location(false)
                .with_target(false)
                .with_tracked_inactivity(false)
                .with_filter(Targets::new().with_target(TraceContext::TARGET, LevelFilter::INFO))
        });
        tracing_subscriber::registry().with(logs.with_filter(logged)).with(spans).try_init()?;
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

fn exporter(settings: &Settings) -> Result<SdkTracerProvider, String> {
    let address = &settings.distributed_tracing_address;
    let endpoint =
        if address.contains("://") { address.clone() } else { format!("http://{address}") };
    let exporter = SpanExporter::builder().with_tonic().with_endpoint(endpoint).build();
    let exporter = exporter.map_err(|error| format!("distributed-tracing-address: {error}"))?;
    let instance = settings.distributed_tracing_instance_id.as_ref().unwrap_or(&settings.name);
    let resource = Resource::builder()
        .with_service_name(settings.distributed_tracing_service_name.clone())
        .with_attribute(KeyValue::new("service.instance.id", instance.clone()))
        .build();
    // Sampling is decided where a request comes in, before any span is built.
    let provider = SdkTracerProvider::builder().with_sampler(Sampler::AlwaysOn);
    Ok(provider.with_resource(resource).with_batch_exporter(exporter).build())
}
