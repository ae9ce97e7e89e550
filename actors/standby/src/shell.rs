//! Runs the [`Core`] as an actor, and its duties as futures of that actor.

use std::path::PathBuf;
use std::sync::Arc;

use actix::prelude::*;
use quorate_messages::Reply;
use quorate_messages::apply::StoreStatus;
use quorate_messages::consensus::{Propose, RaftStatus};
use quorate_messages::standby::StandbyRequest;
use quorate_model::access::Access;
use quorate_model::{FeatureLevel, MemberId};
use quorate_proto::quorate::Cluster;
use quorate_proto::quorate::command::Kind;
use quorate_proto::quoratepb::hand_over_request::Step;
use quorate_runtime::{Batch, Clock, Halt, Inbox, Lifeline, Metrics, receives};
use tokio::sync::watch;

use crate::core::{Config, Core, Duty, Input, Seen};
use crate::jobs::{Jobs, LeaderJobs};
use crate::local::LocalData;
use crate::metrics::StandbyMetrics;
use crate::source::SourceLink;

/// What other actors publish, and what the jobs read.
pub struct Inputs {
    pub id: MemberId,
    pub store: watch::Receiver<StoreStatus>,
    pub cluster: watch::Receiver<Arc<Cluster>>,
    pub access: watch::Receiver<Arc<Access>>,
    pub raft: watch::Receiver<RaftStatus>,
    pub clock: Clock,
    pub link: Arc<SourceLink>,
    pub local: Arc<dyn LocalData>,
    /// For the source's snapshots, in files without a name.
    pub spool_dir: PathBuf,
}

pub struct Outputs {
    pub proposals: Inbox<Batch<Propose>>,
}

pub struct StandbyActor {
    core: Core,
    jobs: Arc<Jobs>,
    raft: (MemberId, watch::Receiver<RaftStatus>),
    running: Vec<(Duty, SpawnHandle)>,
    timer: Option<SpawnHandle>,
    _lifeline: Lifeline,
}

impl StandbyActor {
    pub fn new(config: Config, with: Inputs, outputs: Outputs, m: &Metrics, halt: &Halt) -> Self {
        let Inputs { id, store, cluster, access, raft, clock, link, local, spool_dir } = with;
        let jobs = Arc::new(Jobs {
            config,
            store,
            cluster,
            access,
            clock,
            link,
            local,
            spool_dir,
            proposals: outputs.proposals,
            metrics: StandbyMetrics::new(m),
            report: Default::default(),
            lease_turn: Default::default(),
        });
        let (core, _lifeline) = (Core::new(config), halt.lifeline("standby actor"));
        Self { core, jobs, raft: (id, raft), running: Vec::new(), timer: None, _lifeline }
    }

    fn observe(&self) -> Seen {
        let (revision, raft) = (self.jobs.revision(), *self.raft.1.borrow());
        let cluster = self.jobs.cluster.borrow().clone();
        Seen {
            leading: (raft.leader == Some(self.raft.0)).then_some(raft.term),
            state: cluster.standby_state(),
            feature_level: FeatureLevel::of(&cluster),
            revision,
            now: self.jobs.clock.now(),
        }
    }

    fn step(&mut self, input: Input, ctx: &mut Context<Self>) {
        let seen = self.observe();
        let effects = self.core.handle(input, &seen);
        let has_moved = seen.state.source_moved_to != 0 && self.jobs.link.is_configured();
        self.jobs.metrics.source_moved.set(has_moved.into());
        self.jobs.metrics.set_phase(seen.state.phase());

        let unwanted = self.running.extract_if(.., |(duty, _)| !effects.duties.contains(duty));
        unwanted.for_each(|(_, handle)| _ = ctx.cancel_future(handle));
        for duty in effects.duties {
            if !self.running.iter().any(|(running, _)| *running == duty) {
                let handle = self.spawn(Self::work(self.jobs.clone(), duty), ctx);
                self.running.push((duty, handle));
            }
        }
        if let Some((term, state)) = effects.proposal {
            let leader = LeaderJobs::new(self.jobs.clone(), term);
            let proposed = async move { leader.propose(Kind::Standby(state)).await };
            self.spawn(async { Input::Proposed(proposed.await) }, ctx);
        }
        self.timer.take().map(|timer| ctx.cancel_future(timer));
        self.timer = effects
            .wake_at
            .map(|at| ctx.run_later(at - seen.now, |actor, ctx| actor.step(Input::Changed, ctx)));
    }

    async fn work(jobs: Arc<Jobs>, duty: Duty) -> Input {
        let leader = |term| LeaderJobs::new(jobs.clone(), term);
        match duty {
            Duty::Check(term, request) => return Input::Checked(leader(term).check(request).await),
            Duty::Fence(term) => return Input::Fenced(leader(term).fence().await),
            Duty::Measure => jobs.measure().await,
            Duty::Follow(term) => leader(term).follow().await,
            Duty::WatchFormerSource(term) => leader(term).watch_former_source().await,
        }
        Input::Changed
    }

    fn spawn(
        &self,
        work: impl Future<Output = Input> + 'static,
        ctx: &mut Context<Self>,
    ) -> SpawnHandle {
        ctx.spawn(work.into_actor(self).map(|input, actor, ctx| actor.step(input, ctx)))
    }

    fn watch_statuses(&mut self, ctx: &mut Context<Self>) {
        let (mut raft, mut cluster) = (self.raft.1.clone(), self.jobs.cluster.clone());
        raft.mark_unchanged();
        cluster.mark_unchanged();
        self.step(Input::Changed, ctx);
        let changed = async move {
            tokio::select! {
                changed = raft.changed() => changed,
                changed = cluster.changed() => changed,
            }
        };
        // An actor that has stopped is not watched again.
        ctx.spawn(changed.into_actor(self).map(|changed, actor, ctx| {
            if changed.is_ok() {
                actor.watch_statuses(ctx);
            }
        }));
    }
}

receives!(StandbyActor: StandbyRequest);

impl Actor for StandbyActor {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        self.watch_statuses(ctx);
    }
}

impl Handler<StandbyRequest> for StandbyActor {
    type Result = ();

    fn handle(&mut self, request: StandbyRequest, ctx: &mut Context<Self>) {
        let jobs = self.jobs.clone();
        match request {
            StandbyRequest::Status(request, reply) => {
                let answer = async move { reply.send(Ok(Ok(jobs.status(request).await))) };
                ctx.spawn(answer.into_actor(self));
            }
            StandbyRequest::HandOver(request, reply) if request.step() == Step::Check => {
                let answer = async move { reply.send(Ok(jobs.check_target(request).await)) };
                ctx.spawn(answer.into_actor(self));
            }
            StandbyRequest::HandOver(request, reply) => {
                self.step(Input::HandOver(request, reply), ctx)
            }
            StandbyRequest::Promote(request, reply) => {
                let reply = Reply::callback(move |answer: Result<Result<_, _>, _>| {
                    reply.send(answer.map(|ended| ended.map(|done| jobs.with_last_contact(done))));
                });
                self.step(Input::Promote(request, reply), ctx);
            }
        }
    }
}
