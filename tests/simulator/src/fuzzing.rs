//! Feeds arbitrary bytes to what reads the log, peers' messages and snapshots. Each may refuse its
//! input, and must not panic. `tests/fuzz` drives these with libFuzzer, and a test with seeds.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;
use prost::Message;
use protobuf::{Message as _, ProtobufEnum};
use quorate_applier as applier;
use quorate_messages::apply::Committed;
use quorate_messages::consensus::PeerEvent;
use quorate_model::{LogIndex, MemberId, Revision};
use quorate_mvcc_store as store;
use quorate_proto::quorate::peer_message::Kind;
use quorate_proto::quorate::{
    Forward, LogBatch, LogEntry, LogPoint, LogRecord, PeerBatch, Proposal, SnapshotPart, VoteState,
    log_record,
};
use quorate_raft_node::log::{LogEvent, LogRequest};
use quorate_raft_node::{Effect, Input, Log, LogFiles, Timer};
use quorate_runtime::{Fault, Time};
use raft::eraftpb::{self, ConfChange, Entry};

use crate::disk::Disk;
use crate::model::range_at;
use crate::process::Process;
use crate::{SimulationSettings, World};

/// Raw bytes seldom pass a checksum or make sense, so they are also read as a sequence of choices.
struct Choices<'a>(&'a [u8]);

impl Choices<'_> {
    fn byte(&mut self) -> u8 {
        self.0.split_off_first().copied().unwrap_or(0)
    }

    fn bytes(&mut self) -> Bytes {
        let length = usize::from(self.byte() % 32).min(self.0.len());
        Bytes::copy_from_slice(self.0.split_off(..length).unwrap_or_default())
    }

    /// Mostly close to `near`, and sometimes at an extreme.
    fn number(&mut self, near: u64) -> u64 {
        match self.byte() {
            0..128 => near,
            choice @ 128..232 => near.saturating_add_signed(i64::from(choice % 8) - 4),
            choice @ 232..250 => u64::from(choice % 3),
            choice => u64::MAX - u64::from(choice % 2),
        }
    }
}

pub fn log(data: &[u8]) {
    let (mut choices, mut disk) = (Choices(data), Disk::new(0));
    let (mut log, _) =
        Log::open(Box::new(disk.clone()), Default::default(), LogPoint { index: 1, term: 1 })
            .expect("it is new");
    let (applied, mut last) = (LogPoint { index: choices.number(3), term: choices.number(1) }, 1);
    for _ in 0..choices.byte() % 12 {
        let kind = match choices.byte() % 8 {
            0 => log_record::Kind::Reset(LogPoint {
                index: choices.number(last),
                term: choices.number(1),
            }),
            1 => log_record::Kind::State(VoteState {
                term: choices.number(1),
                vote: choices.number(1),
                commit: choices.number(last),
            }),
            _ => {
                last = choices.number(last.saturating_add(1));
                log_record::Kind::Entry(LogEntry {
                    index: last,
                    term: choices.number(1),
                    data: choices.bytes(),
                    ..Default::default()
                })
            }
        };
        let (records, next_segment_bytes) =
            (vec![LogRecord { kind: Some(kind) }], choices.number(0));
        log.append(&LogBatch { records, next_segment_bytes, ..LogBatch::default() })
            .expect("the disk works");
    }
    if choices.byte() % 2 == 1 {
        disk.write(0, choices.byte().into(), choices.0).expect("the disk works");
    }
    if let Ok((log, _)) = Log::open(Box::new(disk), Default::default(), applied) {
        drop(log.read_entries(LogIndex(choices.number(last))));
    }
}

/// A member of a working cluster, the leader or not.
fn working_member(choices: &mut Choices<'_>) -> (MemberId, Process, Disk, Time) {
    let mut world =
        World::new(0, SimulationSettings { clients: 2, ..SimulationSettings::fault_free(3) });
    world.run_for(Duration::from_millis(2500));
    let id = MemberId(1 + u64::from(choices.byte() % 3));
    let (now, host) = (world.clock(id), world.host(id));
    (id, host.process.take().expect("no fault is injected"), host.disk.clone(), now)
}

pub fn peer_messages(data: &[u8]) {
    let choices = &mut Choices(data);
    let (id, mut process, _, now) = working_member(choices);
    let mut exchange = || -> Result<(), Fault> {
        while !choices.0.is_empty() {
            let from = MemberId(1 + (id.0 + u64::from(choices.byte() % 2)) % 3);
            let messages = arbitrary_messages(choices, &process, (from, id));
            let received = PeerEvent::Received { from, messages, permit: None };
            process.raft.handle(Input::Peer(received), now)?;
            for _ in 0..choices.byte().saturating_sub(235) {
                process.raft.handle(Input::Timer(Timer::Tick), now)?;
            }
            for effect in process.raft.handle(Input::Timer(Timer::Advance), now)? {
                match effect {
                    Effect::Log(LogRequest::Write(write)) => {
                        process.raft.handle(Input::Log(LogEvent::Persisted(write.number)), now)?;
                    }
                    Effect::Apply(committed) => apply(&mut process, committed, now)?,
                    _ => {}
                }
            }
        }
        Ok(())
    };
    drop(exchange());
}

/// Takes entries through the applier, the auth store and the store, with no mailbox between them.
fn apply(process: &mut Process, committed: Committed, now: Time) -> Result<(), Fault> {
    let mut effects = VecDeque::from(process.applier.committed(committed)?);
    while let Some(effect) = effects.pop_front() {
        match effect {
            applier::Effect::Publish(_) => {}
            applier::Effect::Store(run) => drop(process.store.handle(store::Input::Apply(run))?),
            applier::Effect::AuthStore(request) => {
                effects.extend(process.applier.auth_settled(process.auth.settle(request, now)?)?);
            }
        }
    }
    Ok(())
}

fn arbitrary_messages(
    choices: &mut Choices<'_>,
    to: &Process,
    (from, id): (MemberId, MemberId),
) -> Vec<Kind> {
    let (term, index) = (to.raft.status().term.0, to.raft.status().committed.0);
    let msg_type = match choices.byte() % 32 {
        30 => {
            let batch = PeerBatch::decode(choices.bytes()).unwrap_or_default();
            return batch.messages.into_iter().filter_map(|message| message.kind).collect();
        }
        31 => {
            let proposals = vec![Proposal { header: choices.bytes(), data: choices.bytes() }];
            return vec![Kind::Forward(Forward {
                term,
                incarnation: 1,
                number: choices.byte().into(),
                proposals,
            })];
        }
        number => ProtobufEnum::from_i32(number.into()).unwrap_or(eraftpb::MessageType::MsgAppend),
    };
    let mut message = eraftpb::Message { msg_type, from: from.0, to: id.0, ..Default::default() };
    for field in [&mut message.term, &mut message.log_term, &mut message.commit_term] {
        *field = choices.number(term);
    }
    for field in [&mut message.index, &mut message.commit, &mut message.reject_hint] {
        *field = choices.number(index);
    }
    (message.request_snapshot, message.reject) = (choices.number(0), choices.byte() > 200);
    for n in 1..=u64::from(choices.byte() % 4) {
        let (index, term) = (choices.number(message.index.saturating_add(n)), choices.number(term));
        let entry_type = ProtobufEnum::from_i32((choices.byte() % 8).into()).unwrap_or_default();
        let change_type = ProtobufEnum::from_i32((choices.byte() % 3).into()).unwrap_or_default();
        let data = match choices.byte() % 3 {
            0 => Bytes::new(),
            1 => choices.bytes(),
            _ => ConfChange { change_type, node_id: choices.number(2), ..Default::default() }
                .write_to_bytes()
                .unwrap_or_default()
                .into(),
        };
        message.entries.push(Entry { entry_type, index, term, data, ..Default::default() });
    }
    vec![Kind::Raft(message.write_to_bytes().unwrap_or_default().into())]
}

pub fn snapshot(data: &[u8]) {
    let choices = &mut Choices(data);
    let (_, process, disk, _) = working_member(choices);
    let mut parts = process.export(&disk).expect("the disk works");
    while let rows = &mut parts[0].rows
        && !choices.0.is_empty()
        && !rows.is_empty()
    {
        let place = usize::from(choices.byte()) % rows.len();
        let flip = |bytes: &Bytes, choices: &mut Choices<'_>| {
            let (mut bytes, at) = (bytes.to_vec(), usize::from(choices.byte()));
            let length = bytes.len().max(1);
            bytes.get_mut(at % length).into_iter().for_each(|byte| *byte = choices.byte());
            Bytes::from(bytes)
        };
        match choices.byte() % 8 {
            0 => drop(rows.remove(place)),
            1 => rows[place].table = choices.number(2) as u32,
            2 => rows[place].key = flip(&rows[place].key, choices),
            3 => rows[place].value = choices.bytes(),
            4 => rows.extend(SnapshotPart::decode(choices.bytes()).unwrap_or_default().rows),
            _ => rows[place].value = flip(&rows[place].value, choices),
        }
    }
    let disk = Disk::new(0);
    let Ok(staged) = crate::network::import(&disk, parts) else { return };
    staged.database.install().expect("the disk works");
    let Ok((store, recovered)) = store::Core::open(std::sync::Arc::new(disk)) else {
        return;
    };
    drop(quorate_auth_store::load(recovered.auth));
    let store = store.reader().read_view().expect("the disk works");
    drop(store.hash_kv(Revision(0)));
    for revision in [0, 2, store.compacted().0] {
        drop(store.range(&range_at(revision)));
    }
}
