//! Clients that write, read and hold leases through any member, sending what the API would. Unlike the
//! API, they do not wait for a member to have joined.

use std::time::Duration;

use bytes::Bytes;
use prost::Message;
use quorate_messages::consensus::{Confirmed, Propose, ReadBarrier};
use quorate_messages::peer::LeaderCall;
use quorate_messages::{Envelope, Outcome, Pending, Reply, Waiter};
use quorate_model::{Caller, LogIndex, MemberId};
use quorate_proto::etcdserverpb as pb;
use quorate_proto::etcdserverpb::compare::{CompareTarget, TargetUnion};
use quorate_proto::etcdserverpb::request_op::Request;
use quorate_proto::quorate::auth_change::Kind as Auth;
use quorate_proto::quorate::command::Kind;
use quorate_proto::quorate::{AuthChange, Command, leader_request, leader_response};
use quorate_raft_node::Input;
use rand::prelude::*;

use crate::model::{APP, app_permission, range_at};
use crate::process::ForwarderInput;
use crate::settings::{REQUEST_TIMEOUT, pick};
use crate::{World, limits};

/// In a run with bursts, calls begin only within this long after each multiple of the period.
const BURST: Duration = Duration::from_millis(5);
const BURST_PERIOD_MS: u128 = 100;
const THINK_TIME_MAX: Duration = Duration::from_millis(200);
/// A client gives up sooner than the server does, so that it is not stuck for a whole partition.
const CLIENT_TIMEOUT_MAX: Duration = Duration::from_secs(2);
const KEYS: [&str; 7] = ["a", "b", "c", "cc", "d", "e", "f"];

#[derive(Default)]
pub struct SimulatedClient {
    call: Option<ClientCall>,
    calls_made: u64,
    /// The id that it was last granted. Clients share a few ids, so each is granted again and again.
    lease: i64,
    has_reached_leader: bool,
    /// It has written something since the healing, and so stops.
    pub is_done: bool,
}

struct ClientCall {
    member: MemberId,
    incarnation: u32,
    began: Began,
    awaits: Awaited,
}

#[derive(Clone, Copy)]
pub struct Began {
    pub at: Duration,
    /// The latest revision that any client had been told of.
    pub floor: i64,
}

enum Awaited {
    Outcome(Kind, Pending<Outcome>),
    Barrier(Pending<Confirmed>),
    Applied(LogIndex),
    Leader(Pending<leader_response::Kind>),
}

fn app() -> Caller {
    Caller::User { name: APP.into(), jwt_revision: None }
}

impl World {
    pub(crate) fn start_clients(&mut self) {
        self.clients.resize_with(self.settings.clients, SimulatedClient::default);
        (0..self.settings.clients).for_each(|client| self.think(client));
    }

    fn think(&mut self, client: usize) {
        self.clients[client].call = None;
        if self.clients[client].is_done {
            return;
        }
        let time = if self.settings.bursts {
            let soonest = self.now + self.up_to(THINK_TIME_MAX / 2);
            let burst_ms = soonest.as_millis().next_multiple_of(BURST_PERIOD_MS);
            Duration::from_millis(burst_ms as u64) + self.up_to(BURST)
        } else {
            self.now + self.up_to(THINK_TIME_MAX)
        };
        self.at(time, move |world| world.call(client));
    }

    pub(crate) fn envelope(&self, member: MemberId) -> Envelope {
        Envelope::internal(self.clock(member) + REQUEST_TIMEOUT)
    }

    pub(crate) fn ask_leader(
        &mut self,
        through: MemberId,
        envelope: Envelope,
        request: leader_request::Kind,
    ) -> Pending<leader_response::Kind> {
        let (reply, answer) = Reply::channel();
        self.post(through, ForwarderInput::Call(LeaderCall { envelope, request, reply }));
        answer
    }

    fn call(&mut self, client: usize) {
        let Some(&member) = self.running().choose(&mut self.rng) else {
            return self.within(THINK_TIME_MAX, move |world| world.call(client));
        };
        self.clients[client].calls_made += 1;
        let (number, lease) = (self.clients[client].calls_made, self.clients[client].lease);
        let envelope = self.envelope(member);
        let awaits = match self.rng.random_range(0..12) {
            0..3 => {
                let (reply, confirmed) = Reply::channel();
                self.post(member, Input::Barrier(ReadBarrier { envelope, lease: None, reply }));
                Awaited::Barrier(confirmed)
            }
            // Once all is healed, a client must get an answer from the leader before its last write.
            _ if self.healed && !self.clients[client].has_reached_leader => {
                let request = pb::LeaseTimeToLiveRequest { id: lease, keys: false };
                Awaited::Leader(self.ask_leader(
                    member,
                    envelope,
                    leader_request::Kind::TimeToLive(request),
                ))
            }
            3..5 if lease != 0 && !self.healed => {
                let request = match self.rng.random_range(0..5) {
                    0 => leader_request::Kind::TimeToLive(pb::LeaseTimeToLiveRequest {
                        id: lease,
                        keys: self.rng.random(),
                    }),
                    _ => leader_request::Kind::KeepAlive(pb::LeaseKeepAliveRequest { id: lease }),
                };
                let caller = pick(&mut self.rng, &[Caller::Internal, Caller::Internal, app()]);
                Awaited::Leader(self.ask_leader(member, Envelope { caller, ..envelope }, request))
            }
            _ => {
                let unique = client as i64 * 1_000_000 + number as i64;
                let ((command, caller), (reply, outcome)) =
                    (self.random_command(unique, lease), Reply::channel());
                let waiter = Waiter {
                    envelope: Envelope { caller, unix_ms: 1, ..envelope },
                    reply,
                    permit: None,
                };
                let encoded = Command { kind: Some(command.clone()) }.encode_to_vec().into();
                self.post(
                    member,
                    Input::Propose(Propose { command: encoded, required_term: None, waiter }),
                );
                Awaited::Outcome(command, outcome)
            }
        };
        let began = Began { at: self.now, floor: self.acknowledged.floor };
        let incarnation = self.host(member).incarnation;
        self.clients[client].call = Some(ClientCall { member, incarnation, began, awaits });
        let timeout = CLIENT_TIMEOUT_MAX / 4 + self.up_to(CLIENT_TIMEOUT_MAX * 3 / 4);
        self.at(self.now + timeout, move |world| {
            if world.clients[client].calls_made == number && world.clients[client].call.is_some() {
                world.count("calls given up", format_args!("by client {client} at {member}"));
                world.think(client);
            }
        });
    }

    /// `unique` makes each value one of a kind.
    fn random_command(&mut self, unique: i64, lease: i64) -> (Kind, Caller) {
        let (revision, rng) = (self.model.revision(), &mut self.rng);
        let keys: Vec<_> =
            KEYS.sample(rng, 2).map(|key| Bytes::from_static(key.as_bytes())).collect();
        // Some values span sectors, and some of those have a sector of zeros.
        let padding = vec![pick(rng, &[0, b'.']); pick(rng, &[0, 0, 0, 0, 0, 40, 1200])];
        let put = |n: usize, lease| {
            let value = [format!("{unique}.{n}").as_bytes(), &padding].concat().into();
            pb::PutRequest { key: keys[n].clone(), value, lease, ..Default::default() }
        };
        let command = match rng.random_range(0..20) {
            // No limit is on this key.
            _ if self.healed => Kind::Put(pb::PutRequest { key: "f".into(), ..put(0, 0) }),
            0..2 => return (Kind::Put(put(0, 0)), app()),
            2..4 => Kind::Put(put(0, lease)),
            4 => Kind::DeleteRange(pb::DeleteRangeRequest {
                key: keys[0].clone(),
                range_end: keys[1].clone(),
                prev_kv: false,
            }),
            5..9 => {
                let modified = self.model.keys_at(revision).get(&keys[0]).map_or(0, |v| v.modified);
                let (target, target_union) =
                    (CompareTarget::Mod as i32, Some(TargetUnion::ModRevision(modified)));
                let compare = vec![pb::Compare {
                    key: keys[0].clone(),
                    target,
                    target_union,
                    ..Default::default()
                }];
                let op = |put| pb::RequestOp { request: Some(Request::RequestPut(put)) };
                Kind::Txn(pb::TxnRequest {
                    compare,
                    success: vec![op(put(0, 0)), op(put(1, 0))],
                    failure: Vec::new(),
                })
            }
            9 if self.settings.flags.retention.is_none() => Kind::Compact(pb::CompactionRequest {
                revision: (revision - rng.random_range(0..8)).max(1),
                physical: false,
            }),
            10..14 if self.model.lease(lease).is_none() => {
                let id = rng.random_range(1..=self.settings.clients as i64);
                let grant = pb::LeaseGrantRequest { id, ttl: rng.random_range(2..=4) };
                return (Kind::LeaseGrant(grant), pick(rng, &[Caller::Internal, app()]));
            }
            10..12 => Kind::LeaseRevoke(pb::LeaseRevokeRequest { id: lease }),
            14..16 if self.settings.changes_auth => {
                let changes = [
                    Auth::Enable(Default::default()),
                    Auth::Disable(Default::default()),
                    app_permission(true),
                    app_permission(false),
                ];
                Kind::Auth(AuthChange { kind: Some(pick(rng, &changes)) })
            }
            16..18 if self.settings.changes_limits && self.model.feature_level >= 2 => {
                limits::random_command(rng, APP)
            }
            _ => Kind::Put(put(0, 0)),
        };
        (command, Caller::Internal)
    }

    pub(crate) fn poll_clients(&mut self, member: MemberId) {
        for client in 0..self.clients.len() {
            let Some(mut call) = self.clients[client].call.take_if(|call| call.member == member)
            else {
                continue;
            };
            // An answer that was sent just before a crash still reaches its client.
            if self.is_over(client, &mut call) || self.host(member).incarnation != call.incarnation
            {
                self.think(client);
            } else {
                self.clients[client].call = Some(call);
            }
        }
    }

    fn is_over(&mut self, client: usize, call: &mut ClientCall) -> bool {
        match &mut call.awaits {
            Awaited::Outcome(command, outcome) => {
                let Some(result) = outcome.try_take() else { return false };
                self.clients[client].is_done = self.healed && result.is_ok();
                if let (Kind::LeaseGrant(grant), Ok(_)) = (&*command, &result) {
                    self.clients[client].lease = grant.id;
                }
                self.check_write(call.began, command, result);
            }
            Awaited::Barrier(confirmed) => match confirmed.try_take() {
                None => return false,
                Some(Err(_)) => {}
                Some(Ok(Confirmed { index, .. })) => {
                    call.awaits = Awaited::Applied(index);
                    return self.is_over(client, call);
                }
            },
            Awaited::Applied(index) => {
                let process = self.process(call.member);
                let Some(process) = process.filter(|p| p.published.store.applied >= *index) else {
                    return false;
                };
                let found = process.read_view().range(&range_at(0)).expect("the range is valid");
                self.check_read(call.began, &found);
            }
            Awaited::Leader(answer) => {
                let Some(result) = answer.try_take() else { return false };
                self.clients[client].has_reached_leader = self.healed && result.is_ok();
                self.check_lease_call(call.began, result);
            }
        }
        true
    }
}
