//! Runs the [`Core`] as an actor.

use std::sync::Arc;

use actix::prelude::*;
use prometheus::{Histogram, IntCounter};
use quorate_messages::apply::StoreStatus;
use quorate_messages::consensus::{Propose, ReadBarrier};
use quorate_messages::lease::{
    Leading, LeaseCall, LeaseChange, LeaseChanges, LeaseQuery, ListLeases,
};
use quorate_messages::query::StoreQuery;
use quorate_model::access::Access;
use quorate_proto::quorate::Cluster;
use quorate_runtime::{Batch, Clock, Halt, Inbox, Lifeline, Metrics, Time, receives};
use tokio::sync::watch;

use crate::core::{Core, Event, TICK};

/// What other actors publish.
pub struct Inputs {
    pub store: watch::Receiver<StoreStatus>,
    pub access: watch::Receiver<Arc<Access>>,
    pub cluster: watch::Receiver<Arc<Cluster>>,
    pub clock: Clock,
}

pub struct Outputs {
    pub barriers: Inbox<Batch<ReadBarrier>>,
    pub proposals: Inbox<Batch<Propose>>,
    pub queries: Inbox<StoreQuery>,
}

pub struct Lessor {
    core: Core,
    inputs: Inputs,
    outputs: Outputs,
    watches_store: bool,
    metrics: LeaseMetrics,
    _lifeline: Lifeline,
}

struct LeaseMetrics {
    granted: IntCounter,
    revoked: IntCounter,
    renewed: IntCounter,
    expired: IntCounter,
    ttls: Histogram,
}

impl Lessor {
    pub fn new(core: Core, inputs: Inputs, outputs: Outputs, m: &Metrics, halt: &Halt) -> Self {
        let metrics = LeaseMetrics {
            granted: m.counter("etcd_debugging_lease_granted_total", "Leases granted."),
            revoked: m.counter("etcd_debugging_lease_revoked_total", "Leases revoked or expired."),
            renewed: m.counter("etcd_debugging_lease_renewed_total", "Renewals that came here."),
            expired: m
                .counter("etcd_debugging_server_lease_expired_total", "Leases that ran out here."),
            ttls: m.histogram(
                "etcd_debugging_lease_ttl_total",
                "The TTLs granted, in seconds.",
                (1.0, 24),
            ),
        };
        let _lifeline = halt.lifeline("lessor");
        Self { core, inputs, outputs, watches_store: false, metrics, _lifeline }
    }

    /// Gives the core one input, and carries out what follows from it.
    fn step(&mut self, ctx: &mut Context<Self>, input: impl FnOnce(&mut Core, Time)) {
        let (store, now) = (*self.inputs.store.borrow_and_update(), self.inputs.clock.now());
        self.core.observe(store, self.inputs.access.borrow().clone());
        self.core.suspend(!self.inputs.cluster.borrow().is_primary(), now);
        input(&mut self.core, now);

        let effects = self.core.advance(now);
        self.metrics.expired.inc_by(effects.expired);
        self.outputs.barriers.send_all(effects.barriers);
        self.outputs.proposals.send_all(effects.proposals);
        effects.queries.into_iter().for_each(|query| self.outputs.queries.do_send(query));
        // Only then, or every write would wake this thread.
        if effects.awaits_store && !std::mem::replace(&mut self.watches_store, true) {
            self.watch_store(ctx);
        }
    }

    fn watch_store(&self, ctx: &mut Context<Self>) {
        let mut store = self.inputs.store.clone();
        let changed = async move { store.changed().await }.into_actor(self);
        ctx.spawn(changed.map(|changed, lessor, ctx| {
            // A store that has stopped is not watched again.
            lessor.watches_store = changed.is_err();
            lessor.step(ctx, |_, _| {});
        }));
    }

    fn tick(&mut self, ctx: &mut Context<Self>) {
        self.step(ctx, Core::tick);
        ctx.run_later(TICK, Self::tick);
    }
}

receives!(Lessor: Batch<LeaseCall>, Event, Leading, LeaseChanges, ListLeases);

impl Actor for Lessor {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        self.tick(ctx);
    }
}

impl Handler<Batch<LeaseCall>> for Lessor {
    type Result = ();

    fn handle(&mut self, Batch(calls): Batch<LeaseCall>, ctx: &mut Context<Self>) {
        let renewals = calls.iter().filter(|call| call.query == LeaseQuery::KeepAlive);
        self.metrics.renewed.inc_by(renewals.count() as u64);
        self.step(ctx, |core, _| calls.into_iter().for_each(|call| core.call(call)));
    }
}

impl Handler<Event> for Lessor {
    type Result = ();

    fn handle(&mut self, event: Event, ctx: &mut Context<Self>) {
        self.step(ctx, |core, now| core.event(event, now));
    }
}

impl Handler<Leading> for Lessor {
    type Result = ();

    fn handle(&mut self, leading: Leading, ctx: &mut Context<Self>) {
        self.step(ctx, |core, now| core.leading(leading, now));
    }
}

impl Handler<LeaseChanges> for Lessor {
    type Result = ();

    fn handle(&mut self, changes: LeaseChanges, ctx: &mut Context<Self>) {
        for change in &changes.changes {
            match change {
                LeaseChange::Granted(lease) => {
                    self.metrics.granted.inc();
                    self.metrics.ttls.observe(lease.ttl.as_secs_f64());
                }
                LeaseChange::Revoked(_) => self.metrics.revoked.inc(),
                LeaseChange::Checkpointed(_) | LeaseChange::Reset(_) => {}
            }
        }
        self.step(ctx, |core, now| core.changed(changes, now));
    }
}

impl Handler<ListLeases> for Lessor {
    type Result = ();

    fn handle(&mut self, ListLeases { envelope, reply }: ListLeases, _: &mut Context<Self>) {
        let _span = envelope.trace.span("lessor.query");
        reply.send(Ok(self.core.list()));
    }
}
