//! Runs the [`Core`] as an actor.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use actix::prelude::*;
use prometheus::{IntCounter, IntGauge};
use quorate_messages::watch::{Advanced, Delivery, StreamEvent, StreamId, StreamMessage};
use quorate_messages::{Halt, Held, Lifeline, Metrics, Revision, TraceContext, opens_letters};
use tokio::sync::mpsc::UnboundedSender;

use crate::Core;

/// Counting the watchers that are behind visits every stream, so it is done only this often.
const MEASURE_INTERVAL: Duration = Duration::from_secs(1);
/// A write's trace shows its delivery to this many streams.
const SPANS_PER_WRITE_MAX: usize = 16;

pub struct WatchHub {
    core: Core,
    streams: BTreeMap<StreamId, UnboundedSender<Delivery>>,
    progress_interval: Duration,
    catch_up_due: bool,
    series: Series,
    lifeline: Lifeline,
}

struct Series {
    streams: IntGauge,
    watchers: IntGauge,
    behind: IntGauge,
    events: IntCounter,
    pending_events: IntGauge,
}

impl WatchHub {
    pub fn new(core: Core, progress_interval: Duration, metrics: &Metrics, halt: &Halt) -> Self {
        let series = Series {
            streams: metrics.gauge("etcd_debugging_mvcc_watch_stream_total", "Open watch streams."),
            watchers: metrics.gauge("etcd_debugging_mvcc_watcher_total", "Watchers."),
            behind: metrics
                .gauge("etcd_debugging_mvcc_slow_watcher_total", "Watchers that are behind."),
            events: metrics.counter("etcd_debugging_mvcc_events_total", "Events sent."),
            pending_events: metrics.gauge(
                "etcd_debugging_mvcc_pending_events_total",
                "Events that wait for their stream to take them.",
            ),
        };
        let lifeline = halt.lifeline("watch hub");
        let streams = BTreeMap::new();
        Self { core, streams, progress_interval, catch_up_due: false, series, lifeline }
    }

    fn deliver(&mut self, ctx: &mut Context<Self>) {
        self.deliver_traced(Vec::new(), ctx);
    }

    fn deliver_traced(&mut self, writes: Vec<(Revision, TraceContext)>, ctx: &mut Context<Self>) {
        let mut traced: BTreeMap<_, _> = writes
            .into_iter()
            .map(|(revision, trace)| (revision.0, (trace, 0..SPANS_PER_WRITE_MAX)))
            .collect();
        for (id, mut delivery) in self.core.deliveries() {
            let events = || delivery.responses.iter().flat_map(|response| &response.events);
            let count = events().count();
            self.series.events.inc_by(count as u64);
            delivery.pending = Some(Held::new(&self.series.pending_events, count as i64));
            if !traced.is_empty() {
                let revisions =
                    events().filter_map(|event| Some(event.kv.as_ref()?.fields().mod_revision));
                for revision in revisions.collect::<BTreeSet<_>>() {
                    if let Some((trace, allowance)) = traced.get_mut(&revision) {
                        delivery
                            .spans
                            .extend(allowance.next().map(|_| trace.span("watch.deliver")));
                    }
                }
            }
            // If the stream has just ended, its `Closed` is on the way.
            let _ = self.streams.get(&id).map(|stream| stream.send(delivery));
        }
        if self.core.can_catch_up() && !std::mem::replace(&mut self.catch_up_due, true) {
            // Yielding lets the store, which shares this thread, go on between stretches.
            ctx.spawn(tokio::task::yield_now().into_actor(self).map(|(), hub, ctx| {
                hub.catch_up_due = false;
                match hub.core.catch_up() {
                    Ok(()) => hub.deliver(ctx),
                    Err(fault) => hub.lifeline.fail(fault, ctx),
                }
            }));
        }
    }

    fn arm_progress(&mut self, ctx: &mut Context<Self>) {
        ctx.run_later(self.progress_interval, |hub, ctx| {
            hub.core.notify_progress();
            hub.deliver(ctx);
            hub.arm_progress(ctx);
        });
    }

    fn measure(&mut self, ctx: &mut Context<Self>) {
        self.series.behind.set(self.core.behind_count() as i64);
        ctx.run_later(MEASURE_INTERVAL, Self::measure);
    }
}

opens_letters!(WatchHub: Advanced, StreamMessage);

impl Actor for WatchHub {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        self.arm_progress(ctx);
        self.measure(ctx);
    }
}

impl Handler<Advanced> for WatchHub {
    type Result = ();

    fn handle(&mut self, advanced: Advanced, ctx: &mut Context<Self>) {
        let traced = advanced.traces().collect();
        self.core.advanced(advanced);
        self.deliver_traced(traced, ctx);
    }
}

impl Handler<StreamMessage> for WatchHub {
    type Result = ();

    fn handle(&mut self, StreamMessage { stream, event }: StreamMessage, ctx: &mut Context<Self>) {
        match event {
            StreamEvent::Opened(deliveries) => {
                self.streams.insert(stream, deliveries);
                self.core.open(stream);
            }
            StreamEvent::Request(envelope, request) => {
                let _span = envelope.trace.span("watch_hub.request");
                self.core.request(stream, envelope.caller, &request);
            }
            StreamEvent::Consumed(weight) => self.core.consumed(stream, weight),
            StreamEvent::Closed => {
                self.streams.remove(&stream);
                self.core.close(stream);
            }
        }
        self.series.streams.set(self.streams.len() as i64);
        self.series.watchers.set(self.core.watcher_count() as i64);
        self.deliver(ctx);
    }
}
