use std::sync::{Arc, mpsc};
use std::time::Duration;

use prost::Message;
use quorate_messages::apply::StoreStatus;
use quorate_messages::consensus::{Confirmed, RaftStatus};
use quorate_messages::coordinator::CoordinatorRequest;
use quorate_messages::membership::{MembershipRequest, PeerProgress};
use quorate_messages::query::Question;
use quorate_messages::{Envelope, Outcome, Pending, Reply};
use quorate_model::{Error, LogIndex, MemberId, Revision, Term};
use quorate_proto::etcdserverpb::{HashKvResponse, Member};
use quorate_proto::quorate::leader_response::Kind as Response;
use quorate_proto::quorate::{
    Cluster, Command, MemberChange, command, leader_request, member_change,
};
use quorate_runtime::{ReplyTo, Time};

use crate::{Config, Core, Effect, Event, Observed, Retention};

const SECOND: Duration = Duration::from_secs(1);
const COMMITTED: LogIndex = LogIndex(100);

/// The coordinator of member 1, which leads voter 2 and learner 3. The fixture plays all other actors.
struct Fixture {
    core: Core,
    mailbox: mpsc::Receiver<Event>,
    seen: Observed,
    timers: Vec<(Time, Reply<()>)>,
    learner_matched: LogIndex,
    /// Of members 1 to 3. One without a hash never answers.
    hashes: [Option<u32>; 3],
    /// What member 3 says of its feature level.
    learner_level: Result<Response, Error>,
    unanswered: Vec<Reply<Response>>,
    /// Each decision, with its second.
    decided: Vec<(u64, String)>,
}

impl Fixture {
    fn new(configure: impl FnOnce(&mut Config)) -> Self {
        let mut config = Config {
            id: MemberId(1),
            heartbeat_interval: SECOND / 10,
            election_timeout: SECOND,
            request_timeout: 7 * SECOND,
            strict_reconfig_check: true,
            max_learners: 1,
            auto_promote_learners: false,
            retention: None,
            compares_hashes_at_start: false,
            history_check_interval: None,
            compaction_check_interval: None,
            seed: 0,
        };
        configure(&mut config);
        let member =
            |id| Member { id, name: "m".into(), is_learner: id == 3, ..Default::default() };
        let seen = Observed {
            store: StoreStatus { applied: COMMITTED, revision: Revision(50), ..Default::default() },
            cluster: Arc::new(Cluster {
                members: [1, 2, 3].map(member).into(),
                feature_level: 2,
                ..Default::default()
            }),
            access: Arc::default(),
            raft: RaftStatus { leader: Some(MemberId(1)), ..Default::default() },
            has_heavy_writers: false,
            has_light_callers: false,
            now: Time::default(),
            unix_time: Duration::ZERO,
        };
        let ((sender, mailbox), (timers, unanswered, decided)) =
            (mpsc::channel(), Default::default());
        let core = Core::new(config, ReplyTo::new(move |event| drop(sender.send(event))));
        let (learner_matched, hashes) = (COMMITTED, [Some(7); 3]);
        Self {
            core,
            mailbox,
            seen,
            timers,
            learner_matched,
            hashes,
            learner_level: Ok(Response::FeatureLevel(2)),
            unanswered,
            decided,
        }
    }

    fn request<T>(&mut self, request: impl FnOnce(Reply<T>) -> CoordinatorRequest) -> Pending<T> {
        let (reply, answer) = Reply::channel();
        self.play(self.core.request(request(reply), &self.seen));
        self.pass(Duration::ZERO);
        answer
    }

    fn join(&mut self) -> Pending<()> {
        self.request(|reply| CoordinatorRequest::Join(Default::default(), reply))
    }

    fn change(&mut self, kind: member_change::Kind, timeout: Duration) -> Pending<Response> {
        let change = MemberChange { request_id: 1, kind: Some(kind), lineage: 0 };
        let envelope = Envelope::internal(self.seen.now + timeout);
        self.request(|reply| CoordinatorRequest::ChangeMembers(envelope, change.into(), reply))
    }

    fn pass(&mut self, duration: Duration) {
        let end = self.seen.now + duration;
        loop {
            while let Ok(event) = self.mailbox.try_recv() {
                self.play(self.core.event(event, &self.seen));
            }
            self.timers.sort_by_key(|(due, _)| std::cmp::Reverse(*due));
            let Some((due, reply)) = self.timers.pop_if(|(due, _)| *due <= end) else { break };
            self.seen.now = due;
            reply.send(Ok(()));
        }
        self.seen.now = end;
    }

    fn hash_of(&self, member: u64) -> Option<HashKvResponse> {
        Some(HashKvResponse { hash: self.hashes[member as usize - 1]?, ..Default::default() })
    }

    fn play(&mut self, effects: Vec<Effect>) {
        for effect in effects {
            let decision = self.answer(effect);
            self.decided.extend(decision.map(|decision| (self.seen.now.0.as_secs(), decision)));
        }
    }

    fn answer(&mut self, effect: Effect) -> Option<String> {
        match effect {
            Effect::Timer(delay, reply) => self.timers.push((self.seen.now + delay, reply)),
            Effect::LightPeer => return Some("a peer has a light caller".into()),
            Effect::Barrier(barrier) => {
                let confirmed =
                    Confirmed { index: COMMITTED, term: Term(1), revocation: LogIndex(0) };
                barrier.reply.send(Ok(confirmed));
            }
            Effect::Membership(request) => return self.answer_as_raft(*request),
            Effect::Query(query) => match query.question {
                Question::Hash(_, reply) => reply.send(Ok(self.hash_of(1).unwrap())),
                Question::HashedCompactions(reply) => reply.send(Ok(vec![Revision(9)])),
                _ => unreachable!(),
            },
            Effect::Forward(forward)
                if matches!(forward.call.request, leader_request::Kind::FeatureLevel(_)) =>
            {
                let level = if forward.to.0 == 3 {
                    self.learner_level.clone()
                } else {
                    Ok(Response::FeatureLevel(3))
                };
                forward.call.reply.send(level);
            }
            Effect::Forward(forward) => match self.hash_of(forward.to.0) {
                Some(hash) => forward.call.reply.send(Ok(Response::Hash(hash))),
                None => self.unanswered.push(forward.call.reply),
            },
            Effect::Propose(propose) => {
                propose.waiter.reply.send(Ok(Outcome::Nothing));
                return match Command::decode(propose.command).unwrap().kind.unwrap() {
                    command::Kind::Compact(asked) => Some(format!("compact {}", asked.revision)),
                    command::Kind::Alarm(asked) => Some(format!("alarm {}", asked.member_id)),
                    command::Kind::FeatureLevel(level) => {
                        Arc::make_mut(&mut self.seen.cluster).feature_level = level;
                        Some(format!("level {level}"))
                    }
                    _ => None,
                };
            }
            Effect::Promoted(_) => {}
            Effect::Halt(_) => return Some("halt".into()),
        }
        None
    }

    fn answer_as_raft(&mut self, request: MembershipRequest) -> Option<String> {
        match request {
            MembershipRequest::Progress(_, reply) => {
                let peer =
                    |id, matched| PeerProgress { id: MemberId(id), matched, answering: true };
                reply.send(Ok(vec![peer(2, COMMITTED), peer(3, self.learner_matched)]));
                None
            }
            MembershipRequest::TransferLeadership(_, reply) => {
                reply.send(Ok(()));
                Some("transfer".into())
            }
            MembershipRequest::Change { change, waiter, .. } => {
                Arc::make_mut(&mut self.seen.cluster).members[2].is_learner = false;
                waiter.reply.send(Ok(Outcome::Nothing));
                Some(format!("change {}", change.member_id()))
            }
        }
    }

    fn decided(&self) -> Vec<(u64, &str)> {
        self.decided.iter().map(|(second, decision)| (*second, &**decision)).collect()
    }
}

const PROMOTE: member_change::Kind = member_change::Kind::Promote(3);

#[test]
fn a_learner_gets_an_election_timeout_to_catch_up() {
    let mut fixture = Fixture::new(|_| {});
    fixture.learner_matched = LogIndex(99);
    let mut refused = fixture.change(PROMOTE, 7 * SECOND);
    fixture.pass(SECOND);
    assert_eq!(refused.try_take(), Some(Err(Error::LearnerNotReady)));

    let mut promoted = fixture.change(PROMOTE, 7 * SECOND);
    fixture.pass(SECOND / 2);
    fixture.learner_matched = COMMITTED;
    fixture.pass(SECOND / 100);
    assert!(promoted.try_take().unwrap().is_ok());
    assert_eq!(fixture.decided(), [(1, "change 3")]);
}

#[test]
fn a_change_is_not_decided_on_a_stale_membership_or_after_its_deadline() {
    let mut fixture = Fixture::new(|_| {});
    fixture.seen.store.applied = LogIndex(99);
    let mut answer = fixture.change(PROMOTE, SECOND / 2);
    fixture.pass(SECOND);
    fixture.seen.store.applied = COMMITTED;
    fixture.pass(SECOND);
    assert_eq!((answer.try_take(), fixture.decided()), (Some(Err(Error::Timeout)), vec![]));
}

#[test]
fn a_leader_that_is_to_be_removed_hands_over_and_leaves_the_rest_to_the_next() {
    let mut fixture = Fixture::new(|_| {});
    let mut answer = fixture.change(member_change::Kind::Remove(1), SECOND);
    assert_eq!(answer.try_take(), Some(Err(Error::NotLeader)));
    assert_eq!(fixture.decided(), [(0, "transfer")]);
}

#[test]
fn only_the_leader_promotes_compacts_and_checks_and_a_new_one_does_so_at_once() {
    let mut fixture = Fixture::new(|config| {
        config.auto_promote_learners = true;
        config.retention = Some(Retention::Period(100 * SECOND));
        config.history_check_interval = Some(115 * SECOND);
    });
    (fixture.seen.raft.leader, fixture.hashes[1]) = (Some(MemberId(2)), Some(8));
    assert_eq!(fixture.join().try_take(), Some(Ok(())));
    fixture.pass(200 * SECOND);
    fixture.seen.raft.leader = Some(MemberId(1));
    fixture.pass(40 * SECOND);
    assert_eq!(fixture.decided(), [(201, "change 3"), (210, "compact 50"), (230, "alarm 2")]);
}

#[test]
fn a_tie_is_compared_again_before_the_whole_cluster_is_blamed() {
    for (third, blamed) in [(Some(7), (68, "alarm 2")), (None, (75, "alarm 0"))] {
        let mut fixture =
            Fixture::new(|config| config.compaction_check_interval = Some(60 * SECOND));
        fixture.hashes = [Some(7), Some(8), None];
        fixture.join();
        fixture.pass(67 * SECOND);
        fixture.hashes[2] = third;
        fixture.pass(30 * SECOND);
        assert_eq!(fixture.decided(), [blamed]);
    }
}

#[test]
fn a_member_that_differs_from_the_others_does_not_start() {
    for (hashes, joined) in [([8, 7, 7], None), ([7, 8, 7], Some(Ok(())))] {
        let mut fixture = Fixture::new(|config| config.compares_hashes_at_start = true);
        fixture.hashes = hashes.map(Some);
        assert_eq!(fixture.join().try_take(), joined);
        assert_eq!(fixture.decided() == [(0, "halt")], joined.is_none());
    }
}

#[test]
fn the_feature_level_rises_only_once_every_member_has_it() {
    let mut fixture = Fixture::new(|_| {});
    Arc::make_mut(&mut fixture.seen.cluster).feature_level = 0;
    fixture.learner_level = Err(Error::NotCapable);
    fixture.join();
    fixture.pass(10 * SECOND);
    fixture.learner_level = Ok(Response::FeatureLevel(2));
    fixture.pass(10 * SECOND);
    assert_eq!(fixture.decided(), [(10, "level 2")]);
    assert_eq!(fixture.timers.len(), 2, "only those of the quotas and the light callers are left");
}
