//! How the leader decides a change of membership.
//!
//! 1. A read barrier, and a wait for the store, give it the membership as of now.
//! 2. The raft node tells it how far each member has come, and [`ChangeRules`] applies the rules.
//! 3. The raft node appends the change, unless another has been appended since the barrier. Then the
//!    answer is "not leader", the caller's forwarder asks again, and the change is decided anew.
//! 4. The store answers once the entry is applied.

use std::time::Duration;

use quorate_messages::consensus::{Confirmed, ReadBarrier};
use quorate_messages::membership::{MembershipRequest, PeerProgress};
use quorate_messages::{Envelope, Reply, Waiter};
use quorate_model::{Error, MemberId, member_id};
use quorate_proto::quorate::leader_response::Kind as Response;
use quorate_proto::quorate::member_change::Kind;
use quorate_proto::quorate::{Cluster, MemberChange, MembersChanged};
use quorate_runtime::{Span, Time};

use crate::context::{Effect, POLL_INTERVAL, StepContext};
use crate::rules::ChangeRules;

pub enum ChangeStep {
    Confirmed(OpenChange, Result<Confirmed, Error>),
    Poll(OpenChange, ProgressPoll),
    Polled(OpenChange, ProgressPoll, Result<Vec<PeerProgress>, Error>),
    TransferBegun(OpenChange, Result<(), Error>),
    Applied(OpenChange, Result<(), Error>),
}

pub struct OpenChange {
    envelope: Envelope,
    asked: MemberChange,
    reply: Reply<Response>,
    span: Span,
}

impl OpenChange {
    fn refuse(self, error: Error) {
        self.span.fail(&error);
        self.reply.send(Err(error));
    }
}

/// Under load a learner is always a few entries behind, and a new leader has not yet heard from
/// everyone. So a refusal that may pass is looked at again, for up to an election timeout.
#[derive(Clone, Copy)]
pub struct ProgressPoll {
    barrier: Confirmed,
    give_up_at: Time,
}

pub fn begin(
    envelope: Envelope,
    asked: MemberChange,
    reply: Reply<Response>,
    cx: &mut StepContext<ChangeStep>,
) {
    let mut span = envelope.trace.span("cluster.change");
    span.set("member.change", || asked.kind.as_ref().map_or("", verb));
    // A new member has no id yet.
    if !matches!(asked.kind, Some(Kind::Add(_))) {
        span.set("member.id", || MemberId(asked.member_id()).to_string());
    }
    let change = OpenChange { envelope: envelope.clone(), asked, reply, span };
    let reply = cx.mailbox.reply(|confirmed| ChangeStep::Confirmed(change, confirmed));
    cx.effects.push(Effect::Barrier(ReadBarrier { envelope, lease: None, reply }));
}

pub fn resume(step: ChangeStep, cx: &mut StepContext<ChangeStep>) {
    match step {
        ChangeStep::Confirmed(change, Ok(barrier)) if barrier.index <= cx.seen.store.applied => {
            let give_up_at = cx.seen.now + cx.config.election_timeout;
            resume(ChangeStep::Poll(change, ProgressPoll { barrier, give_up_at }), cx);
        }
        ChangeStep::Confirmed(change, Ok(_)) if change.envelope.deadline <= cx.seen.now => {
            change.refuse(Error::Timeout);
        }
        ChangeStep::Confirmed(_, Ok(_)) => cx.after(POLL_INTERVAL, step),
        ChangeStep::Poll(change, poll) => {
            let reply = cx.mailbox.reply(move |others| ChangeStep::Polled(change, poll, others));
            cx.ask_raft(MembershipRequest::Progress(poll.barrier, reply));
        }
        ChangeStep::Polled(change, poll, Ok(others)) => decide(change, poll, &others, cx),
        ChangeStep::Applied(change, Ok(())) => {
            let (id, verb) = (change.asked.member_id(), change.asked.kind.as_ref().map(verb));
            let _entered = change.span.enter();
            tracing::info!(change = verb, "member-id" = %MemberId(id), "applied a configuration change through raft");
            change.reply.send(Ok(changed(id, cx)));
        }
        // The next leader removes this member, or knows whether the change took effect.
        ChangeStep::TransferBegun(change, Ok(()))
        | ChangeStep::Applied(change, Err(Error::TimeoutLeaderFailed)) => {
            change.reply.send(Err(Error::NotLeader));
        }
        ChangeStep::Confirmed(change, Err(error))
        | ChangeStep::Polled(change, _, Err(error))
        | ChangeStep::TransferBegun(change, Err(error))
        | ChangeStep::Applied(change, Err(error)) => change.refuse(error),
    }
}

fn decide(
    change: OpenChange,
    poll: ProgressPoll,
    others: &[PeerProgress],
    cx: &mut StepContext<ChangeStep>,
) {
    let (seen, config) = (cx.seen, cx.config);
    if let Err(error) = seen.access.root(&change.envelope.caller) {
        return change.refuse(error);
    }
    let mut recent = seen.cluster.recent_changes.iter();
    if let Some(done) = recent.find(|done| done.request_id == change.asked.request_id) {
        return change.reply.send(Ok(changed(done.member_id, cx)));
    }
    let Some(kind) = &change.asked.kind else { return change.refuse(Error::NotCapable) };

    let rules = ChangeRules {
        cluster: &seen.cluster,
        leader: config.id,
        others,
        committed: poll.barrier.index,
        strict: config.strict_reconfig_check,
        max_learners: config.max_learners,
    };
    match rules.check(kind) {
        // A change must not be made after its caller has been told that it timed out.
        _ if change.envelope.deadline <= seen.now => change.refuse(Error::Timeout),
        Ok(()) => propose(change, poll.barrier, cx),
        Err(error) if rules.is_transient(kind, error.clone()) && seen.now < poll.give_up_at => {
            cx.after(POLL_INTERVAL, ChangeStep::Poll(change, poll));
        }
        Err(error) => {
            if matches!(error, Error::Unhealthy | Error::NotEnoughStarted) {
                let (verb, _entered) = (verb(kind), change.span.enter());
                tracing::warn!(%error, "rejecting member {verb} request; not enough healthy members");
            }
            change.refuse(error);
        }
    }
}

fn propose(mut change: OpenChange, barrier: Confirmed, cx: &mut StepContext<ChangeStep>) {
    match &mut change.asked.kind {
        Some(Kind::Add(member)) => {
            member.id = unused_id(&cx.seen.cluster, &member.peer_ur_ls, cx.seen.unix_time);
        }
        // A leader hands over first, so that the cluster is not left without one.
        Some(Kind::Remove(id)) if *id == cx.config.id.0 => {
            let reply = cx.mailbox.reply(|begun| ChangeStep::TransferBegun(change, begun));
            return cx.ask_raft(MembershipRequest::TransferLeadership(None, reply));
        }
        _ => {}
    }
    let (envelope, asked) = (change.envelope.clone(), change.asked.clone());
    let reply = cx.mailbox.reply(|outcome| ChangeStep::Applied(change, outcome.map(drop)));
    let waiter = Waiter { envelope, reply, permit: None };
    cx.ask_raft(MembershipRequest::Change { change: asked, barrier, waiter });
}

fn changed(member_id: u64, cx: &StepContext<ChangeStep>) -> Response {
    let (members, index) = (cx.seen.cluster.members.clone(), cx.seen.store.applied.0);
    Response::Members(MembersChanged { member_id, members, index })
}

fn verb(change: &Kind) -> &'static str {
    match change {
        Kind::Add(_) => "add",
        Kind::Remove(_) => "remove",
        Kind::Promote(_) => "promote",
        Kind::Update(_) => "update",
    }
}

/// etcd's id, from the URLs and the time. Where that one is taken, a later second's is used.
fn unused_id(cluster: &Cluster, urls: &[String], unix_time: Duration) -> u64 {
    let mut ids = (unix_time.as_secs()..).map(|second| member_id(urls, &second.to_string()).0);
    let unused =
        ids.find(|id| *id != 0 && cluster.member(*id).is_none() && !cluster.has_removed(*id));
    unused.expect("the seconds do not run out")
}
