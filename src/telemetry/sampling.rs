//! Decides whether a request is traced.

use http::HeaderMap;
use opentelemetry::Context;
use opentelemetry::propagation::{Extractor, TextMapPropagator};
use opentelemetry::trace::TraceContextExt;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use quorate_runtime::{Span, TraceContext};

use crate::config::Settings;

pub struct Sampling {
    /// `None` while tracing is off.
    per_million: Option<u32>,
}

/// What a client has decided about tracing its call.
#[derive(Clone, Copy)]
pub enum Parent {
    Undecided,
    /// If it is not sampled, neither is the call.
    Decided(TraceContext),
}

impl Parent {
    /// Reads the W3C `traceparent`. One that is malformed decides nothing.
    pub fn of(headers: &HeaderMap) -> Self {
        if !headers.contains_key("traceparent") {
            return Self::Undecided;
        }
        let propagator = TraceContextPropagator::new();
        let context = propagator.extract_with_context(&Context::new(), &HeaderExtractor(headers));
        match context.span().span_context() {
            span if span.is_valid() => {
                Self::Decided(TraceContext::from(span).with_state(&span.trace_state().header()))
            }
            _ => Self::Undecided,
        }
    }

    /// The client's span, if the client traces the call.
    pub fn trace(self) -> TraceContext {
        match self {
            Self::Decided(trace) => trace,
            Self::Undecided => TraceContext::NONE,
        }
    }
}

impl Sampling {
    pub fn new(settings: &Settings) -> Self {
        let rate = settings.distributed_tracing_sampling_rate.map_or(0, |rate| rate.0 as u32);
        Self { per_million: settings.enable_distributed_tracing.then_some(rate) }
    }

    pub fn parent(&self, headers: &HeaderMap) -> Parent {
        if self.per_million.is_some() { Parent::of(headers) } else { Parent::Undecided }
    }

    /// A request's first span, if it is to be traced.
    pub fn begin(&self, parent: Parent, name: &str) -> Span {
        let parent = match (self.per_million, parent) {
            (Some(_), Parent::Decided(parent)) if parent.is_sampled() => parent,
            (Some(rate), Parent::Undecided) if rand::random_ratio(rate, 1_000_000) => {
                TraceContext::NONE
            }
            _ => return Span::default(),
        };
        parent.serve(name.to_owned())
    }
}

struct HeaderExtractor<'a>(&'a HeaderMap);

impl Extractor for HeaderExtractor<'_> {
    fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key)?.to_str().ok()
    }

    fn keys(&self) -> Vec<&str> {
        self.0.keys().map(http::HeaderName::as_str).collect()
    }
}
