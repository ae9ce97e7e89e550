//! Runs the [`Core`] as an actor.

use std::sync::Arc;

use actix::prelude::*;
use quorate_messages::apply::{Committed, Run};
use quorate_messages::{Halt, Lifeline};
use quorate_proto::quorate::Cluster;
use tokio::sync::watch;

use crate::Core;

pub struct Outputs {
    pub store: Recipient<Run>,
    pub cluster: watch::Sender<Arc<Cluster>>,
}

pub struct Applier {
    core: Core,
    outputs: Outputs,
    lifeline: Lifeline,
}

impl Applier {
    pub fn new(core: Core, outputs: Outputs, halt: &Halt) -> Self {
        Self { core, outputs, lifeline: halt.lifeline("applier") }
    }
}

impl Actor for Applier {
    type Context = Context<Self>;
}

impl Handler<Committed> for Applier {
    type Result = ();

    fn handle(&mut self, committed: Committed, ctx: &mut Context<Self>) {
        let run = match self.core.apply(committed) {
            Ok(run) => run,
            Err(fault) => return self.lifeline.fail(fault, ctx),
        };
        // Published first, so that a read which waits for the store's index finds it.
        if !Arc::ptr_eq(&self.outputs.cluster.borrow(), self.core.cluster()) {
            self.outputs.cluster.send_replace(self.core.cluster().clone());
        }
        self.outputs.store.do_send(run);
    }
}
