//! Runs the [`Core`] as an actor.

use std::sync::Arc;
use std::time::Duration;

use actix::prelude::*;
use prometheus::IntGauge;
use quorate_messages::auth::{AuthRequest, AuthSettled};
use quorate_model::access::Access;
use quorate_runtime::{Clock, Halt, Inbox, Lifeline, Metrics, receives};
use tokio::sync::watch;

use crate::Core;

/// Expired tokens are refused at once. This is only how often their memory is freed.
const TICK: Duration = Duration::from_secs(10);

pub struct Outputs {
    pub applier: Inbox<AuthSettled>,
    pub access: watch::Sender<Arc<Access>>,
}

pub struct AuthStore {
    core: Core,
    outputs: Outputs,
    clock: Clock,
    revision: IntGauge,
    lifeline: Lifeline,
}

impl AuthStore {
    pub fn new(core: Core, outputs: Outputs, clock: Clock, metrics: &Metrics, halt: &Halt) -> Self {
        let revision = metrics.gauge("etcd_debugging_auth_revision", "The auth revision.");
        revision.set(core.access().revision as i64);
        Self { core, outputs, clock, revision, lifeline: halt.lifeline("auth store") }
    }

    fn tick(&mut self, ctx: &mut Context<Self>) {
        self.core.tick(self.clock.now());
        ctx.run_later(TICK, Self::tick);
    }
}

receives!(AuthStore: AuthRequest);

impl Actor for AuthStore {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        self.tick(ctx);
    }
}

impl Handler<AuthRequest> for AuthStore {
    type Result = ();

    fn handle(&mut self, request: AuthRequest, ctx: &mut Context<Self>) {
        match self.core.settle(request, self.clock.now()) {
            Ok(settled) => {
                self.revision.set(settled.access.revision as i64);
                self.outputs.access.send_replace(settled.access.clone());
                self.outputs.applier.do_send(settled);
            }
            Err(fault) => self.lifeline.fail(fault, ctx),
        }
    }
}
