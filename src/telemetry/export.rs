//! Sends spans to the collector from a thread of their own. A full queue drops them, so a dead or
//! slow collector never holds up a request.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use opentelemetry::KeyValue;
use opentelemetry_otlp::{
    ExporterBuildError, Protocol, SpanExporter as OtlpExporter, WithExportConfig, WithHttpConfig,
    WithTonicConfig,
};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::resource::TelemetryResourceDetector;
use opentelemetry_sdk::trace::{
    BatchConfigBuilder, BatchSpanProcessor, Sampler, SdkTracerProvider, SpanData, SpanExporter,
};

use super::member_labels::{LeaderTagger, MemberLabels};
use super::otlp_http::CollectorClient;
use crate::Config;
use crate::config::{ClientSettings, OtlpProtocol, Settings};
use crate::net::client::GrpcConnector;
use crate::net::dial::Dialer;

/// About 12 MiB. A write has some twenty spans, so the SDK's 2,048 would tear traces in any burst.
const QUEUED_SPANS_MAX: usize = 32_768;
const BATCH_SPANS_MAX: usize = 2048;
const EXPORT_INTERVAL: Duration = Duration::from_secs(1);
const EXPORT_TIMEOUT: Duration = Duration::from_secs(10);

/// Zero would export nothing, or without a pause.
fn number(variable: &str) -> Option<usize> {
    std::env::var(variable).ok()?.trim().parse().ok().filter(|number| *number > 0)
}

fn milliseconds(variable: &str) -> Option<Duration> {
    number(variable).map(|count| Duration::from_millis(count as u64))
}

pub fn provider(config: &Config, tagger: LeaderTagger) -> Result<SdkTracerProvider, String> {
    let Config { settings, otel, .. } = config;
    let labels = MemberLabels {
        service: settings.distributed_tracing_service_name.clone().unwrap_or("etcd".into()),
        member: settings.name.clone(),
    };
    let instance = settings.distributed_tracing_instance_id.as_ref().unwrap_or(&settings.name);
    let mut exporters = connect(config)?;
    for (exporter, service) in exporters.iter_mut().zip(labels.services()) {
        let resource = Resource::builder_empty()
            .with_detector(Box::new(TelemetryResourceDetector))
            .with_attributes(otel.attributes.clone().into_iter().map(|(k, v)| KeyValue::new(k, v)))
            .with_service_name(service)
            .with_attribute(KeyValue::new("service.instance.id", instance.clone()));
        exporter.set_resource(&resource.build());
    }

    let batching = BatchConfigBuilder::default()
        .with_max_queue_size(number("OTEL_BSP_MAX_QUEUE_SIZE").unwrap_or(QUEUED_SPANS_MAX))
        .with_max_export_batch_size(
            number("OTEL_BSP_MAX_EXPORT_BATCH_SIZE").unwrap_or(BATCH_SPANS_MAX),
        )
        .with_scheduled_delay(milliseconds("OTEL_BSP_SCHEDULE_DELAY").unwrap_or(EXPORT_INTERVAL));
    let exporter = MemberExporter { exporters, failing: AtomicBool::new(false) };
    let batches = BatchSpanProcessor::builder(exporter).with_batch_config(batching.build()).build();
    // Sampling is decided where a request comes in, before any span is built.
    let provider = SdkTracerProvider::builder().with_sampler(Sampler::AlwaysOn);
    Ok(provider.with_span_processor(tagger).with_span_processor(batches).build())
}

/// An exporter has one service's name, so there are three.
fn connect(Config { settings, otel, .. }: &Config) -> Result<[OtlpExporter; 3], String> {
    let about = |error: &dyn std::fmt::Display| format!("the collector's address: {error}");
    let timeout = milliseconds("OTEL_EXPORTER_OTLP_TRACES_TIMEOUT")
        .or(milliseconds("OTEL_EXPORTER_OTLP_TIMEOUT"))
        .unwrap_or(EXPORT_TIMEOUT);
    let (client, url) = otel.client(settings);
    let url = url.map_err(|error| about(&error))?;
    let [first, second, third] = if settings.distributed_tracing_protocol
        == Some(OtlpProtocol::Http)
    {
        let (dialer, runtime) =
            (Dialer::for_clients(client.tls)?, tokio::runtime::Handle::current());
        let path = otel.http_path(settings);
        announce(settings, &format!("{url}{path}"), "http/protobuf");
        let client = CollectorClient { dialer, url, timeout, runtime };
        [(); 3].map(|()| {
            let builder = OtlpExporter::builder().with_http().with_protocol(Protocol::HttpBinary);
            builder
                .with_endpoint(format!("http://localhost{path}"))
                .with_http_client(client.clone())
                .build()
        })
    } else {
        announce(settings, &url.to_string(), "grpc");
        let client = ClientSettings { dial_timeout: timeout, request_timeout: timeout, ..client };
        let channel = GrpcConnector::new(client)?.channel(url);
        [(); 3].map(|()| {
            let builder = OtlpExporter::builder().with_tonic().with_protocol(Protocol::Grpc);
            builder.with_channel(channel.clone()).build()
        })
    };
    (|| Ok([first?, second?, third?]))().map_err(|error: ExporterBuildError| about(&error))
}

fn announce(settings: &Settings, address: &str, protocol: &str) {
    let per_million = settings.distributed_tracing_sampling_rate.map_or(0, |rate| rate.0);
    let slow = Some(settings.distributed_tracing_slow_threshold).filter(|after| !after.is_zero());
    tracing::info!(
        address,
        protocol,
        "sampling-rate" = per_million,
        sampled = format!("{}%", per_million as f64 / 1e4),
        "slow-threshold" = slow.map(tracing::field::debug),
        "exporting spans"
    );
    if per_million == 0 && slow.is_none() {
        tracing::warn!(
            "no request will be traced unless its client asks; set distributed-tracing-sampling-rate \
             or distributed-tracing-slow-threshold"
        );
    }
}

/// Logs when exports begin to fail, and when they work again.
#[derive(Debug)]
struct MemberExporter {
    exporters: [OtlpExporter; 3],
    failing: AtomicBool,
}

impl SpanExporter for MemberExporter {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        let parts = self.exporters.iter().zip(MemberLabels::sort(batch));
        let exports =
            parts.filter(|(_, spans)| !spans.is_empty()).map(|(to, spans)| to.export(spans));
        let result = futures_util::future::try_join_all(exports).await.map(drop);
        match (self.failing.swap(result.is_err(), Ordering::Relaxed), &result) {
            (false, Err(error)) => tracing::warn!(%error, "cannot export spans; dropping them"),
            (true, Ok(())) => tracing::info!("the collector takes spans again"),
            _ => {}
        }
        result
    }
}
