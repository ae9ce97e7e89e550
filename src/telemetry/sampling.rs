//! Decides whether a request is traced.

use http::HeaderMap;
use opentelemetry::propagation::{Extractor, TextMapPropagator};
use opentelemetry::trace::TraceContextExt;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use quorate_messages::TraceContext;

use crate::config::Settings;

pub struct Sampling {
    /// `None` while tracing is off.
    per_million: Option<u32>,
}

impl Sampling {
    pub fn new(settings: &Settings) -> Self {
        let rate = settings.distributed_tracing_sampling_rate;
        Self { per_million: settings.enable_distributed_tracing.then_some(rate) }
    }

    /// The parent of a request that is to be traced. A client that has decided is followed.
    pub fn sample(&self, headers: &HeaderMap) -> Option<TraceContext> {
        let per_million = self.per_million?;
        if headers.contains_key("traceparent") {
            let context = TraceContextPropagator::new().extract(&Headers(headers));
            let span = context.span();
            if span.span_context().is_valid() {
                return Some(TraceContext::from(span.span_context())).filter(|c| c.is_sampled());
            }
        }
        rand::random_ratio(per_million, 1_000_000).then_some(TraceContext::NONE)
    }
}

struct Headers<'a>(&'a HeaderMap);

impl Extractor for Headers<'_> {
    fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key)?.to_str().ok()
    }

    fn keys(&self) -> Vec<&str> {
        self.0.keys().map(http::HeaderName::as_str).collect()
    }
}
