//! A request's place in a trace, as plain data that crosses threads and peers, and its spans.
//!
//! A request's envelope carries a [`TraceContext`], and each actor opens its [`Span`] under that. While
//! a span is entered it is OpenTelemetry's current one. The logger then adds the trace's id to every
//! line, and adds the line to the span as an event.
//!
//! ```
//! # use quorate_runtime::TraceContext;
//! # let trace = TraceContext::NONE;
//! let span = trace.span("store.apply");
//! let _entered = span.enter();
//! tracing::warn!("apply request took too long");
//! ```
//!
//! Spans go to OpenTelemetry's global provider. An unsampled request builds none: its `Span` is a null
//! pointer, and entering it is one branch.

use std::borrow::Cow;
use std::fmt::Display;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::LazyLock;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use opentelemetry::global::BoxedTracer;
use opentelemetry::trace::{
    Link, SpanBuilder, SpanContext, SpanId, SpanKind, Status, TraceContextExt, TraceFlags, TraceId,
    Tracer,
};
use opentelemetry::{Context, ContextGuard, KeyValue, Value};

use crate::trace_states;

/// How many of a batch's other requests one span links to.
const LINKS_MAX: usize = 16;

static TRACER: LazyLock<BoxedTracer> = LazyLock::new(|| opentelemetry::global::tracer("quorate"));

/// The span that further work belongs under. An unsampled request has none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TraceContext(Option<(TraceId, SpanId)>);

impl TraceContext {
    pub const NONE: Self = Self(None);

    pub fn is_sampled(self) -> bool {
        self.0.is_some()
    }

    pub fn trace_id(self) -> Option<TraceId> {
        self.0.map(|(trace_id, _)| trace_id)
    }

    /// From now on this trace's spans carry that `tracestate`.
    pub fn with_state(self, header: &str) -> Self {
        self.trace_id().into_iter().for_each(|trace_id| trace_states::keep(trace_id, header));
        self
    }

    pub fn state(self) -> String {
        self.trace_id().map(|trace_id| trace_states::of(trace_id).header()).unwrap_or_default()
    }

    /// Starts a span under this context.
    pub fn span(self, name: &'static str) -> Span {
        self.span_if_sampled(|| SpanBuilder::from_name(name))
    }

    /// Records a step that has just ended, having taken this long.
    pub fn record(self, name: &'static str, took: Duration) {
        self.span_if_sampled(|| SpanBuilder::from_name(name).with_start_time(ago(took)));
    }

    /// Starts the span of a request that is to be traced. Under [`Self::NONE`] it begins a trace.
    pub fn serve(self, name: impl Into<Cow<'static, str>>) -> Span {
        self.start(SpanBuilder::from_name(name).with_kind(SpanKind::Server))
    }

    /// Begins a trace for a request that was not sampled, and has just ended after these steps.
    pub fn reconstruct(name: String, steps: &[(&'static str, Duration)]) -> Span {
        let mut left: Duration = steps.iter().map(|(_, took)| *took).sum();
        let (end, kind) = (ago(Duration::ZERO), SpanKind::Server);
        let mut request = Self::NONE
            .start(SpanBuilder::from_name(name).with_kind(kind).with_start_time(end - left));
        for (name, took) in steps {
            let step = SpanBuilder::from_name(format!("stage.{name}")).with_start_time(end - left);
            left -= *took;
            request.context().start(step).end_at(end - left);
        }
        request.end_at(end);
        request
    }

    /// For a process that passes a traced request on, and exports no span for it. Entering the result
    /// gives its log lines the trace's id.
    pub fn remote_span(self) -> Span {
        self.span_context().map_or_else(Span::default, |span| {
            Span::new(Context::new().with_remote_span_context(span), SpanEnd::Elsewhere)
        })
    }

    /// Records one piece of work that was done for several requests, from `began` ago until `ended`
    /// ago. Each gets a span, so that its trace is whole, which links to the others.
    pub fn record_batch(
        traces: &[Self],
        name: &'static str,
        (began, ended): (Duration, Duration),
        attributes: &[(&'static str, i64)],
    ) {
        for trace in traces {
            let others = traces.iter().filter(|other| *other != trace).take(LINKS_MAX);
            let links = others.filter_map(|other| other.span_context()).map(Link::with_context);
            let builder = SpanBuilder::from_name(name)
                .with_start_time(ago(began))
                .with_links(links.collect())
                .with_attributes(attributes.iter().map(|(key, value)| KeyValue::new(*key, *value)));
            trace.span_if_sampled(|| builder).set_end(ended);
        }
    }

    fn span_if_sampled(self, describe: impl FnOnce() -> SpanBuilder) -> Span {
        if self.is_sampled() { self.start(describe()) } else { Span::default() }
    }

    fn start(self, builder: SpanBuilder) -> Span {
        let parent = self.span_context().map(|span| Context::new().with_remote_span_context(span));
        let span = TRACER.build_with_context(builder, &parent.unwrap_or_default());
        Span::new(Context::new().with_span(span), SpanEnd::OnDrop)
    }

    fn span_context(self) -> Option<SpanContext> {
        let (trace_id, span_id) = self.0?;
        Some(SpanContext::new(
            trace_id,
            span_id,
            TraceFlags::SAMPLED,
            true,
            trace_states::of(trace_id),
        ))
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

#[expect(clippy::disallowed_methods, reason = "a span's time decides nothing")]
fn ago(duration: Duration) -> SystemTime {
    SystemTime::now() - duration
}

impl From<&SpanContext> for TraceContext {
    fn from(context: &SpanContext) -> Self {
        let sampled = context.is_valid() && context.is_sampled();
        Self(sampled.then(|| (context.trace_id(), context.span_id())))
    }
}

/// A step of a request. It ends when it is dropped.
#[derive(Default)]
pub struct Span(Option<Box<SampledSpan>>);

struct SampledSpan {
    context: Context,
    end: SpanEnd,
}

enum SpanEnd {
    OnDrop,
    At(SystemTime),
    /// The span belongs to another task or process, which ends it.
    Elsewhere,
}

impl Drop for SampledSpan {
    fn drop(&mut self) {
        match self.end {
            SpanEnd::OnDrop => self.context.span().end(),
            SpanEnd::At(time) => self.context.span().end_with_timestamp(time),
            SpanEnd::Elsewhere => {}
        }
    }
}

impl Span {
    fn new(context: Context, end: SpanEnd) -> Self {
        Self(Some(Box::new(SampledSpan { context, end })))
    }

    pub fn context(&self) -> TraceContext {
        self.0.as_ref().map_or(TraceContext::NONE, |span| span.context.span().span_context().into())
    }

    /// Starts a span under this one, unless this one is remote.
    pub fn child(&self, name: &'static str) -> Self {
        match self.0.as_deref() {
            None | Some(SampledSpan { end: SpanEnd::Elsewhere, .. }) => Self::default(),
            Some(_) => self.context().span(name),
        }
    }

    /// Makes this the thread's current span until the guard is dropped. Other requests run on the
    /// thread during an `await`, so across one use [`Self::instrument`].
    #[inline]
    #[must_use = "the span is left when the guard is dropped"]
    pub fn enter(&self) -> Option<ContextGuard> {
        self.0.as_ref().map(|span| span.context.clone().attach())
    }

    /// Enters this span whenever the future is polled.
    pub fn instrument<F: Future + Unpin>(
        &self,
        mut future: F,
    ) -> impl Future<Output = F::Output> + Unpin {
        poll_fn(move |cx| {
            let _entered = self.enter();
            Pin::new(&mut future).poll(cx)
        })
    }

    /// Fixes the end time at the present. The span is still exported when it is dropped, and takes
    /// events until then.
    #[inline]
    pub fn stop_clock(&mut self) {
        self.set_end(Duration::ZERO);
    }

    #[inline]
    fn set_end(&mut self, ended: Duration) {
        if self.0.is_some() {
            self.end_at(ago(ended));
        }
    }

    fn end_at(&mut self, time: SystemTime) {
        self.0.iter_mut().for_each(|span| span.end = SpanEnd::At(time));
    }

    /// Never give it a value, a password or a token.
    pub fn set<V: Into<Value>>(&mut self, key: &'static str, value: impl FnOnce() -> V) {
        if let Some(span) = &self.0 {
            span.context.span().set_attribute(KeyValue::new(key, value()));
        }
    }

    /// Marks the step at which a request failed or was refused.
    pub fn fail(&self, why: impl Display) {
        if let Some(span) = &self.0 {
            span.context.span().set_status(Status::error(why.to_string()));
        }
    }

    pub fn link(&mut self, to: TraceContext) {
        if let (Some(span), Some(other)) = (&self.0, to.span_context()) {
            span.context.span().add_link(other, Vec::new());
        }
    }
}

/// For a task that a request spawns. It does not keep the span open: what the task logs after the
/// request has ended has only the trace's id.
pub fn in_current_span<F: Future>(future: F) -> impl Future<Output = F::Output> {
    let span = match Context::current() {
        context if context.has_active_span() => Span::new(context, SpanEnd::Elsewhere),
        _ => Span::default(),
    };
    async move { span.instrument(pin!(future)).await }
}

impl std::fmt::Debug for Span {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Span").field(&self.context()).finish()
    }
}
