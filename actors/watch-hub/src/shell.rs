//! Runs the [`Core`] as an actor.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use actix::prelude::*;
use prometheus::{IntCounter, IntGauge};
use quorate_messages::watch::{
    Advanced, CountShareWatchers, CountWatchers, Delivery, DeliverySink, StreamEvent, StreamId,
    StreamMessage,
};
use quorate_model::text::KeyDisplay;
use quorate_model::{ClientAddress, Revision};
use quorate_runtime::{Clock, GaugeGuard, Halt, Lifeline, Metrics, Span, TraceContext, receives};
use tokio::task::yield_now;

use crate::streams::pending_bytes;
use crate::{Core, Input, WatchId, census};

/// Counting the watchers that are behind visits every stream, so it is done only this often.
const MEASURE_INTERVAL: Duration = Duration::from_secs(1);
/// A write's trace shows its delivery to this many watches.
const SPANS_PER_WRITE_MAX: usize = 16;

pub struct WatchHub {
    core: Core,
    streams: BTreeMap<StreamId, (DeliverySink, ClientAddress)>,
    key_display: KeyDisplay,
    progress_interval: Duration,
    clock: Clock,
    metrics: HubMetrics,
    lifeline: Lifeline,
}

struct HubMetrics {
    streams: IntGauge,
    watchers: IntGauge,
    behind: IntGauge,
    lag_max: IntGauge,
    events: IntCounter,
    pending_events: IntGauge,
    pending_bytes: IntGauge,
}

impl WatchHub {
    pub fn new(
        core: Core,
        progress_interval: Duration,
        key_display: KeyDisplay,
        metrics: &Metrics,
        halt: &Halt,
    ) -> Self {
        let metrics = HubMetrics {
            streams: metrics.gauge("etcd_debugging_mvcc_watch_stream_total", "Open watch streams."),
            watchers: metrics.gauge("etcd_debugging_mvcc_watcher_total", "Watchers."),
            behind: metrics
                .gauge("etcd_debugging_mvcc_slow_watcher_total", "Watchers that are behind."),
            lag_max: metrics.gauge(
                "quorate_watch_lag_revisions",
                "How many revisions the slowest watcher is behind.",
            ),
            events: metrics.counter("etcd_debugging_mvcc_events_total", "Events sent."),
            pending_events: metrics.gauge(
                "etcd_debugging_mvcc_pending_events_total",
                "Events that wait for their stream to take them.",
            ),
            pending_bytes: metrics.gauge(
                "quorate_watch_pending_bytes",
                "Bytes of responses that wait for their stream, up to a window for each delivery.",
            ),
        };
        let lifeline = halt.lifeline("watch hub");
        let (streams, clock) = (BTreeMap::new(), Clock::start());
        Self { core, streams, key_display, progress_interval, clock, metrics, lifeline }
    }

    fn step(&mut self, input: Input, ctx: &mut Context<Self>) {
        let traced = match &input {
            Input::Advanced(advanced) => advanced.traces().collect(),
            _ => Vec::new(),
        };
        let effects = match self.core.handle(input, || self.clock.now()) {
            Ok(effects) => effects,
            Err(fault) => return self.lifeline.fail(fault, ctx),
        };
        self.metrics.streams.set(self.streams.len() as i64);
        self.metrics.watchers.set(self.core.watcher_count() as i64);
        self.deliver(effects.deliveries, traced);
        for (timer, delay) in effects.timers {
            let fire = move |hub: &mut Self, ctx: &mut _| hub.step(Input::Timer(timer), ctx);
            if delay.is_zero() {
                // Yielding lets the store, which shares this thread, go on between turns.
                ctx.spawn(yield_now().into_actor(self).map(move |(), hub, ctx| fire(hub, ctx)));
            } else {
                ctx.run_later(delay, fire);
            }
        }
    }

    fn deliver(
        &mut self,
        deliveries: Vec<(StreamId, Delivery)>,
        writes: Vec<(Revision, TraceContext)>,
    ) {
        let mut traced: BTreeMap<_, _> = writes
            .into_iter()
            .map(|(revision, trace)| (revision.0, (trace, 0..SPANS_PER_WRITE_MAX)))
            .collect();
        for (id, mut delivery) in deliveries {
            let runs = || delivery.responses.iter().flat_map(|response| &response.runs);
            let count: u64 = runs().map(|run| u64::from(run.count)).sum();
            self.metrics.events.inc_by(count);
            delivery.pending_events =
                Some(GaugeGuard::new(&self.metrics.pending_events, count as i64));
            let bytes = pending_bytes(delivery.weight) as i64;
            delivery.pending_bytes = Some(GaugeGuard::new(&self.metrics.pending_bytes, bytes));
            if !traced.is_empty() {
                let delivered = delivery.responses.iter().flat_map(|response| {
                    response
                        .runs
                        .iter()
                        .map(|run| (run.revision, WatchId(response.fields.watch_id)))
                });
                for (revision, watch) in delivered.collect::<BTreeSet<_>>() {
                    if let Some((trace, spans_left)) = traced.get_mut(&revision.0)
                        && spans_left.next().is_some()
                    {
                        delivery.spans.push(self.delivery_span(*trace, id, watch, revision));
                    }
                }
            }
            if let Some((sink, _)) = self.streams.get_mut(&id) {
                sink(delivery);
            }
        }
        self.core.set_pending_bytes(self.metrics.pending_bytes.get() as usize);
    }

    fn delivery_span(
        &self,
        write: TraceContext,
        stream: StreamId,
        watch: WatchId,
        revision: Revision,
    ) -> Span {
        let mut span = write.span("watch.deliver");
        span.set("watch.id", || watch.0);
        span.set("revision", || revision.0);
        span.set("client.address", || self.client_of(stream).to_string());
        if let Some(range) = self.core.range_of((stream, watch)) {
            span.set("key", || self.key_display.of(range.start()));
            span.set("range_end", || self.key_display.of(range.range_end()));
        }
        span
    }

    fn client_of(&self, stream: StreamId) -> ClientAddress {
        self.streams.get(&stream).map(|(_, client)| *client).unwrap_or_default()
    }

    fn measure(&mut self, ctx: &mut Context<Self>) {
        self.metrics.lag_max.set(self.core.lag_max() as i64);
        self.metrics.behind.set(self.core.behind_count() as i64);
        ctx.run_later(MEASURE_INTERVAL, Self::measure);
    }
}

receives!(WatchHub: Advanced, CountShareWatchers, CountWatchers, StreamMessage);

impl Actor for WatchHub {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        self.step(Input::Start { progress_interval: self.progress_interval }, ctx);
        self.measure(ctx);
    }
}

impl Handler<Advanced> for WatchHub {
    type Result = ();

    fn handle(&mut self, advanced: Advanced, ctx: &mut Context<Self>) {
        self.step(Input::Advanced(advanced), ctx);
    }
}

impl Handler<CountWatchers> for WatchHub {
    type Result = ();

    fn handle(&mut self, CountWatchers(reply): CountWatchers, _: &mut Context<Self>) {
        reply.send(Ok(census::count(&self.core, |stream| self.client_of(stream))));
    }
}

impl Handler<CountShareWatchers> for WatchHub {
    type Result = ();

    fn handle(&mut self, CountShareWatchers(reply): CountShareWatchers, _: &mut Context<Self>) {
        reply.send(Ok(self.core.watchers_by_share().clone()));
    }
}

impl Handler<StreamMessage> for WatchHub {
    type Result = ();

    fn handle(&mut self, StreamMessage { stream, event }: StreamMessage, ctx: &mut Context<Self>) {
        match event {
            StreamEvent::Opened(share, deliveries) => {
                self.streams.insert(stream, (deliveries, ClientAddress::None));
                self.step(Input::Opened(stream, share), ctx);
            }
            StreamEvent::Request(envelope, request, limit) => {
                let _span = envelope.trace.span("watch_hub.request");
                self.streams.entry(stream).and_modify(|(_, client)| *client = envelope.client);
                self.step(Input::Request(stream, envelope.caller, request, limit), ctx);
            }
            StreamEvent::Consumed(weight) => self.step(Input::Consumed(stream, weight), ctx),
            StreamEvent::Closed => {
                self.streams.remove(&stream);
                self.step(Input::Closed(stream), ctx);
            }
        }
    }
}
