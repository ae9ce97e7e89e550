//! A request's place in a trace, as plain data that crosses threads and peers.

use bytes::Bytes;
use opentelemetry::trace::{SpanContext, SpanId, TraceContextExt, TraceFlags, TraceId, TraceState};
use tracing::Span;
use tracing_opentelemetry::OpenTelemetrySpanExt;

/// The span that further work belongs under. An unsampled request has none, and builds no spans.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TraceContext(Option<(TraceId, SpanId)>);

impl TraceContext {
    pub const NONE: Self = Self(None);

    /// The `tracing` target of every span that is meant for export.
    pub const TARGET: &str = "quorate::trace";

    pub fn of(span: &Span) -> Self {
        if span.is_none() { Self::NONE } else { span.context().span().span_context().into() }
    }

    pub fn is_sampled(self) -> bool {
        self.0.is_some()
    }

    /// Starts a span under this context. It ends when it is dropped.
    pub fn span(self, name: &'static str) -> Span {
        if !self.is_sampled() {
            return Span::none();
        }
        let span = tracing::info_span!(target: TraceContext::TARGET, parent: None, "step", otel.name = name);
        self.adopt(&span);
        span
    }

    /// Makes `span`, which has not started yet, a child of this context.
    pub fn adopt(self, span: &Span) {
        let Some((trace_id, span_id)) = self.0 else { return };
        let parent =
            SpanContext::new(trace_id, span_id, TraceFlags::SAMPLED, true, TraceState::NONE);
        // This fails only when tracing is off, and then there is nothing to link.
        let _ = span.set_parent(opentelemetry::Context::new().with_remote_span_context(parent));
    }

    pub fn to_wire(self) -> Bytes {
        self.0.map_or_else(Bytes::new, |(trace_id, span_id)| {
            [&trace_id.to_bytes()[..], &span_id.to_bytes()[..]].concat().into()
        })
    }

    pub fn from_wire(bytes: &[u8]) -> Self {
        Self(bytes.split_first_chunk().and_then(|(trace_id, span_id)| {
            Some((TraceId::from_bytes(*trace_id), SpanId::from_bytes(span_id.try_into().ok()?)))
        }))
    }
}

impl From<&SpanContext> for TraceContext {
    fn from(context: &SpanContext) -> Self {
        let sampled = context.is_valid() && context.is_sampled();
        Self(sampled.then(|| (context.trace_id(), context.span_id())))
    }
}
