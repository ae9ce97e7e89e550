//! Stands in for the actors' shells. Each function gives one core an input, and routes its effects as
//! the `shell.rs` of that core's crate does. Where the product's shell measures, this one checks.

use std::time::Duration;

use quorate_applier as applier;
use quorate_coordinator::{self as coordinator, Observed};
use quorate_lessor as lessor;
use quorate_messages::consensus::{PeerEvent, StoreProgress};
use quorate_messages::coordinator::CoordinatorRequest;
use quorate_messages::peer::{ForwardCall, LeaderCall, Routed};
use quorate_model::MemberId;
use quorate_mvcc_store::{self as store, StorePace};
use quorate_proto::quorate::Publish;
use quorate_proto::quorate::peer_message::Kind;
use quorate_raft_node as raft;
use quorate_raft_node::log::{LogEffect, LogEvent};
use quorate_runtime::{Fault, Time};
use quorate_transport::calls::{self, Calls};
use quorate_watch_hub as hub;
use rand::prelude::*;

use super::Process;
use super::mailboxes::{ActorInput, ForwarderInput, LessorInput};
use crate::World;
use crate::settings::TICK;

const PROGRESS_INTERVAL: Duration = Duration::from_secs(2);
/// How long the hub finds that a turn of catching up has taken, at most.
const CATCH_UP_TURN_MAX: Duration = Duration::from_millis(3);

impl World {
    pub(crate) fn start_actors(&mut self, id: MemberId) {
        let pace = StorePace {
            sweep_rows: self.rng.random_range(self.settings.sweep_rows.clone()),
            sweep_pause: TICK / 2,
            ..StorePace::default()
        };
        self.post(id, raft::Input::Start);
        self.post(id, store::Input::Start(pace));
        self.post(id, hub::Input::Start { progress_interval: PROGRESS_INTERVAL });
        self.post(id, LessorInput::Tick);
        // A sole voter leads from the start.
        let status = self.running_process(id).published.raft;
        self.check_leader(id, status);
        self.post(id, ForwarderInput::LeaderChanged);

        let publish = Publish { member_id: id.0, name: id.to_string(), ..Default::default() };
        let joined = self.address(id).reply_to(|()| ActorInput::Joined).reply(drop);
        self.post(id, ActorInput::CoordinatorRequest(CoordinatorRequest::Join(publish, joined)));
    }

    fn running_process(&mut self, id: MemberId) -> &mut Process {
        self.process(id).expect("only a running process handles input")
    }

    pub(super) fn handle(&mut self, id: MemberId, input: ActorInput) -> Result<(), Fault> {
        let now = self.clock(id);
        let process = self.running_process(id);
        match input {
            ActorInput::Raft(input) => self.run_raft_node(id, input, now)?,

            ActorInput::Log(request) => match &mut process.behind_sync {
                Some(waiting) => waiting.push(request),
                None => {
                    let effect = process.log.request(request)?;
                    self.route_from_log(id, effect);
                }
            },
            // The frame is written as the sync ends, so a crash before then loses all of it.
            ActorInput::SyncBegins => {
                process.behind_sync = Some(Vec::new());
                self.after_sync(id, ActorInput::SyncEnds);
            }
            ActorInput::SyncEnds => {
                let (effects, waiting) = (process.log.commit()?, process.behind_sync.take());
                self.route_from_log(id, effects);
                for request in waiting.into_iter().flatten() {
                    self.handle(id, ActorInput::Log(request))?;
                }
            }

            ActorInput::Committed(committed) => {
                let effects = process.applier.committed(committed)?;
                self.route_from_applier(id, effects);
            }
            ActorInput::AuthSettled(settled) => {
                let effects = process.applier.auth_settled(settled)?;
                self.route_from_applier(id, effects);
            }
            ActorInput::Auth(request) => {
                let settled = process.auth.settle(request, now)?;
                process.published.access = settled.access.clone();
                self.post(id, ActorInput::AuthSettled(settled));
            }

            ActorInput::Store(input) => self.run_store(id, input)?,
            ActorInput::Flush(job) => self.post(id, store::Input::Flushed(job.run()?)),
            ActorInput::Hash(job) => self.post(id, store::Input::Read(job.run()?)),
            ActorInput::Query(query) => process.read_view().answer(query.question)?,
            ActorInput::Hub(input) => self.run_hub(id, input, now)?,
            ActorInput::Lessor(input) => self.run_lessor(id, input, now),

            ActorInput::CoordinatorRequest(request) => {
                self.run_coordinator(id, now, |core, seen| core.request(request, seen))?;
            }
            ActorInput::CoordinatorEvent(event) => {
                self.run_coordinator(id, now, |core, seen| core.event(event, seen))?;
            }
            ActorInput::CoordinatorTimer(reply) => reply.send(Ok(())),
            ActorInput::Joined => process.has_joined = true,

            ActorInput::Forwarder(input) => self.run_forwarder(id, input, now),
            ActorInput::Forward(ForwardCall { to, call }) => {
                let message = self.calls(id, to).start(call, now);
                self.send_packet(id, to, vec![message]);
            }
            ActorInput::ToPeer(to, message) => self.send_packet(id, to, vec![message]),
            ActorInput::FromPeer(from, message) => self.receive_call(id, from, message, now),
        }
        Ok(())
    }

    fn run_raft_node(&mut self, id: MemberId, input: raft::Input, now: Time) -> Result<(), Fault> {
        let effects = self.running_process(id).raft.handle(input, now)?;
        // The core has answered these itself, so they overtake its effects.
        self.post_callbacks();
        for effect in effects {
            match effect {
                raft::Effect::Peer(message) => self.send(id, message)?,
                raft::Effect::Log(request) => self.post(id, ActorInput::Log(request)),
                raft::Effect::Lessor(leading) => self.post(id, LessorInput::Leading(leading)),
                raft::Effect::Apply(committed) => {
                    self.check_committed(id, &committed);
                    self.post(id, ActorInput::Committed(committed));
                }
                raft::Effect::Publish(status) => {
                    let published = &mut self.running_process(id).published.raft;
                    let before = std::mem::replace(published, status);
                    if (before.leader, before.term) != (status.leader, status.term) {
                        self.check_leader(id, status);
                        self.post(id, ForwarderInput::LeaderChanged);
                    }
                }
                raft::Effect::Timer(timer, delay) => {
                    if timer == raft::Timer::Pacing {
                        self.count("pacing timers", format_args!("{delay:?} at {id}"));
                    }
                    self.set_timer(id, delay, raft::Input::Timer(timer));
                }
                raft::Effect::LateHeartbeat(_) => {}
            }
        }
        Ok(())
    }

    fn route_from_log(&mut self, id: MemberId, effects: impl IntoIterator<Item = LogEffect>) {
        for effect in effects {
            match effect {
                LogEffect::RaftNode(event) => {
                    if let LogEvent::Read(entries) = &event {
                        let count = entries.len();
                        self.count("reads of evicted entries", format_args!("{count} at {id}"));
                    }
                    self.post(id, raft::Input::Log(event));
                }
                LogEffect::Commit(delay) => self.set_timer(id, delay, ActorInput::SyncBegins),
                LogEffect::Synced(..) => {}
            }
        }
    }

    fn route_from_applier(&mut self, id: MemberId, effects: Vec<applier::Effect>) {
        for effect in effects {
            match effect {
                applier::Effect::Publish(cluster) => {
                    if cluster.has_removed(id.0) {
                        self.within(TICK, move |world| world.leave(id));
                    }
                    self.running_process(id).published.cluster = cluster;
                }
                applier::Effect::Store(run) => self.post(id, store::Input::Apply(run)),
                applier::Effect::AuthStore(request) => {
                    self.count("waits for the auth store", format_args!("at {id}"));
                    self.post(id, ActorInput::Auth(request));
                }
            }
        }
    }

    fn run_store(&mut self, id: MemberId, input: store::Input) -> Result<(), Fault> {
        let process = self.running_process(id);
        let effects = process.store.handle(input)?;
        (process.published.store, process.is_sweeping) = (effects.status, effects.sweep);
        let quotas = process.store.reader().quotas();
        let wakes_lessor = std::mem::take(&mut process.lessor_awaits_store);
        if effects.progress.iter().any(|progress| matches!(progress, StoreProgress::Installed(_))) {
            let store = process.read_view();
            self.model.check_store(&store);
            self.count("snapshots installed", format_args!("{id} at {}", store.applied()));
        }
        if let Some((removed, _)) = effects.swept {
            self.count("steps of sweeps", format_args!("{removed} removed at {id}"));
        }
        self.model.check_revision(effects.status.applied, effects.status.revision);
        self.model.check_quotas(effects.status.applied, quotas);

        for advanced in effects.watch {
            self.post(id, hub::Input::Advanced(advanced));
        }
        let for_lessor = effects.leases.map(LessorInput::Changes).into_iter();
        for input in for_lessor.chain(wakes_lessor.then_some(LessorInput::StorePublished)) {
            self.post(id, input);
        }
        effects.answers.into_iter().for_each(|(waiter, result)| waiter.reply.send(result));
        for progress in effects.progress {
            self.post(id, raft::Input::Store(progress));
        }
        let flush = effects.flush.map(|job| ActorInput::Flush(job.into()));
        for job in flush.into_iter().chain(effects.reads.into_iter().map(ActorInput::Hash)) {
            self.after_sync(id, job);
        }
        for (timer, delay) in effects.timers {
            self.set_timer(id, delay, store::Input::Timer(timer));
        }
        Ok(())
    }

    fn run_hub(&mut self, id: MemberId, input: hub::Input, mut now: Time) -> Result<(), Fault> {
        let (turn, is_narrow) = (self.up_to(CATCH_UP_TURN_MAX), self.settings.narrow_windows);
        let is_catch_up = matches!(input, hub::Input::Timer(hub::Timer::CatchUp));
        let hub = &mut self.running_process(id).hub;
        hub.set_pending_bytes(if is_narrow { 1 << 30 } else { 0 });
        let is_live = matches!(input, hub::Input::Advanced(_));
        let behind = is_live.then(|| hub.behind_count());
        let effects = hub.handle(input, || {
            now = now + turn;
            now
        })?;
        if behind.is_some_and(|before| hub.behind_count() > before) {
            self.count("times that live watchers fell behind", format_args!("at {id}"));
        }
        if is_catch_up {
            self.count("turns of catching up", format_args!("at {id}"));
        }
        for (stream, delivery) in effects.deliveries {
            self.deliver_to_stream(stream, delivery);
        }
        for (timer, delay) in effects.timers {
            self.set_timer(id, delay, hub::Input::Timer(timer));
        }
        Ok(())
    }

    fn run_lessor(&mut self, id: MemberId, input: LessorInput, now: Time) {
        if let LessorInput::Tick = input {
            self.set_timer(id, lessor::TICK, LessorInput::Tick);
        }
        let Process { lessor, published, lessor_awaits_store, .. } = self.running_process(id);
        lessor.observe(published.store, published.access.clone());
        match input {
            LessorInput::Call(call) => lessor.call(call),
            LessorInput::Event(event) => lessor.event(event, now),
            LessorInput::Leading(leading) => lessor.leading(leading, now),
            LessorInput::Changes(changes) => lessor.changed(changes, now),
            LessorInput::StorePublished => {}
            LessorInput::Tick => lessor.tick(now),
        }
        let effects = lessor.advance(now);
        if effects.awaits_store && !std::mem::replace(lessor_awaits_store, true) {
            self.count("waits of the lessor for the store", format_args!("at {id}"));
        }
        let barriers = effects.barriers.into_iter().map(raft::Input::Barrier);
        for input in barriers.chain(effects.proposals.into_iter().map(raft::Input::Propose)) {
            self.post(id, input);
        }
        effects.queries.into_iter().for_each(|query| self.post(id, ActorInput::Query(query)));
    }

    fn run_coordinator(
        &mut self,
        id: MemberId,
        now: Time,
        input: impl FnOnce(&coordinator::Core, &Observed) -> Vec<coordinator::Effect>,
    ) -> Result<(), Fault> {
        use coordinator::Effect;
        let Process { coordinator, published, .. } = self.running_process(id);
        let (cluster, access) = (published.cluster.clone(), published.access.clone());
        let (store, raft) = (published.store, published.raft);
        let (has_heavy_writers, has_light_callers) = Default::default();
        let seen = Observed {
            store,
            cluster,
            access,
            raft,
            has_heavy_writers,
            has_light_callers,
            now,
            unix_time: now.0,
        };
        for effect in input(coordinator, &seen) {
            match effect {
                Effect::Barrier(barrier) => self.post(id, raft::Input::Barrier(barrier)),
                Effect::Propose(propose) => self.post(id, raft::Input::Propose(propose)),
                Effect::Membership(request) => self.post(id, raft::Input::Membership(request)),
                Effect::Query(query) => self.post(id, ActorInput::Query(query)),
                Effect::Forward(call) => {
                    self.count("hashes asked of peers", format_args!("{id} asks {}", call.to));
                    self.post(id, ActorInput::Forward(call));
                }
                Effect::Timer(delay, reply) => {
                    self.set_timer(id, delay, ActorInput::CoordinatorTimer(reply));
                }
                Effect::Promoted(Ok(())) => {
                    self.count("automatic promotions", format_args!("at {id}"));
                }
                Effect::Promoted(Err(_)) | Effect::LightPeer => {}
                Effect::Halt(fault) => return Err(fault),
            }
        }
        Ok(())
    }

    fn run_forwarder(&mut self, id: MemberId, input: ForwarderInput, now: Time) {
        let Process { forwarder, published, forwarder_wakes_at, .. } = self.running_process(id);
        match input {
            ForwarderInput::Call(call) => forwarder.call(call, now),
            ForwarderInput::Attempted(attempted) => forwarder.attempted(attempted, now),
            ForwarderInput::LeaderChanged => forwarder.observe(published.raft, now),
            ForwarderInput::Timer => *forwarder_wakes_at = None,
        }
        let effects = forwarder.advance(now);
        let is_sooner = |due: &Time| forwarder_wakes_at.is_none_or(|set_for| *due < set_for);
        if let Some(due) = effects.wake_at.filter(is_sooner) {
            *forwarder_wakes_at = Some(due);
            self.set_timer(id, due - now, ForwarderInput::Timer);
        }
        effects.local.into_iter().for_each(|call| self.route_call(id, call));
        effects.remote.into_iter().for_each(|call| self.post(id, ActorInput::Forward(call)));
    }

    fn route_call(&mut self, id: MemberId, call: LeaderCall) {
        match call.route() {
            Routed::Lessor(call) => self.post(id, LessorInput::Call(call)),
            Routed::Coordinator(request) => self.post(id, ActorInput::CoordinatorRequest(request)),
        }
    }

    fn calls(&mut self, id: MemberId, peer: MemberId) -> &mut Calls {
        let seed = self.rng.random();
        self.running_process(id).calls.entry(peer).or_insert_with(|| Calls::new(seed))
    }

    /// Divides a packet between the transport and the raft node.
    pub(crate) fn receive_packet(&mut self, id: MemberId, from: MemberId, mut messages: Vec<Kind>) {
        for message in messages.extract_if(.., |m| matches!(m, Kind::Call(_) | Kind::Answer(_))) {
            self.post(id, ActorInput::FromPeer(from, message));
        }
        if !messages.is_empty() {
            self.post(id, raft::Input::Peer(PeerEvent::Received { from, messages, permit: None }));
        }
    }

    fn receive_call(&mut self, id: MemberId, from: MemberId, message: Kind, now: Time) {
        match message {
            Kind::Call(call) => {
                let number = call.id;
                let transport = self.address(id).reply_to(std::convert::identity);
                let reply = transport
                    .reply(move |result| ActorInput::ToPeer(from, calls::answer(number, result)));
                let call = calls::accept(call, reply, now).expect("all members are of one release");
                self.route_call(id, call);
            }
            Kind::Answer(answer) => self.calls(id, from).answered(answer),
            _ => unreachable!("the rest is for the raft node"),
        }
    }
}
