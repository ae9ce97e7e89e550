//! Runs the [`Core`] as an actor.

use std::sync::Arc;

use actix::prelude::*;
use quorate_messages::apply::StoreStatus;
use quorate_messages::consensus::{Propose, RaftStatus, ReadBarrier};
use quorate_messages::coordinator::CoordinatorRequest;
use quorate_messages::membership::MembershipRequest;
use quorate_messages::peer::ForwardCall;
use quorate_messages::query::StoreQuery;
use quorate_model::access::Access;
use quorate_proto::quorate::Cluster;
use quorate_runtime::fairness::{Contention, Resource};
use quorate_runtime::{Batch, Clock, Halt, Inbox, Lifeline, receives};
use tokio::sync::watch;

use crate::context::{Effect, Observed};
use crate::core::{Core, Event};
use crate::promotion::PromotionMetrics;

/// What other actors publish.
pub struct Inputs {
    pub store: watch::Receiver<StoreStatus>,
    pub cluster: watch::Receiver<Arc<Cluster>>,
    pub access: watch::Receiver<Arc<Access>>,
    pub raft: watch::Receiver<RaftStatus>,
    pub contention: Arc<Contention>,
    pub clock: Clock,
}

pub struct Outputs {
    pub barriers: Inbox<Batch<ReadBarrier>>,
    pub proposals: Inbox<Batch<Propose>>,
    pub membership: Inbox<MembershipRequest>,
    pub queries: Inbox<StoreQuery>,
    pub mesh: Inbox<Batch<ForwardCall>>,
    pub promotions: PromotionMetrics,
}

pub struct Coordinator {
    core: Core,
    inputs: Inputs,
    outputs: Outputs,
    lifeline: Lifeline,
}

impl Coordinator {
    pub fn new(core: Core, inputs: Inputs, outputs: Outputs, halt: &Halt) -> Self {
        Self { core, inputs, outputs, lifeline: halt.lifeline("coordinator") }
    }

    fn observe(&self) -> Observed {
        // One at a time, so that no publisher waits for more than one copy.
        let store = *self.inputs.store.borrow();
        let cluster = self.inputs.cluster.borrow().clone();
        let access = self.inputs.access.borrow().clone();
        let raft = *self.inputs.raft.borrow();
        let (now, unix_time) = (self.inputs.clock.now(), Clock::since_unix_epoch());
        let has_heavy_writers = self.inputs.contention.has_heavy(Resource::Writes, now);
        let has_light_callers = self.inputs.contention.has_light(Resource::Writes, now);
        Observed {
            store,
            cluster,
            access,
            raft,
            has_heavy_writers,
            has_light_callers,
            now,
            unix_time,
        }
    }

    fn carry_out(&self, effects: Vec<Effect>, ctx: &mut Context<Self>) {
        for effect in effects {
            match effect {
                Effect::Barrier(barrier) => self.outputs.barriers.send_all(vec![barrier]),
                Effect::Propose(propose) => self.outputs.proposals.send_all(vec![propose]),
                Effect::Membership(request) => self.outputs.membership.do_send(*request),
                Effect::Query(query) => self.outputs.queries.do_send(query),
                Effect::Forward(call) => self.outputs.mesh.send_all(vec![call]),
                Effect::Timer(delay, reply) => {
                    ctx.run_later(delay, |_, _| reply.send(Ok(())));
                }
                Effect::Promoted(result) => self.outputs.promotions.count(result.as_ref().err()),
                Effect::LightPeer => {
                    self.inputs.contention.note_light_peer(self.inputs.clock.now())
                }
                Effect::Halt(fault) => self.lifeline.fail(fault, ctx),
            }
        }
    }
}

receives!(Coordinator: CoordinatorRequest, Event);

impl Actor for Coordinator {
    type Context = Context<Self>;
}

impl Handler<CoordinatorRequest> for Coordinator {
    type Result = ();

    fn handle(&mut self, request: CoordinatorRequest, ctx: &mut Context<Self>) {
        self.carry_out(self.core.request(request, &self.observe()), ctx);
    }
}

impl Handler<Event> for Coordinator {
    type Result = ();

    fn handle(&mut self, event: Event, ctx: &mut Context<Self>) {
        self.carry_out(self.core.event(event, &self.observe()), ctx);
    }
}
