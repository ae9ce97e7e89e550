//! The checks.
//!
//! Every answer names its revision, so linearizability needs no search. The committed log is the
//! order. An answer must be the model's at its revision, and that revision must be no older than any
//! that a client had been told of before the call began.
//!
//! A lease's id may be granted again, and an answer does not say which grant it is about. So an
//! answer about a lease is right if it is right for some grant that was live during the call.

use std::collections::BTreeSet;
use std::time::Duration;

use bytes::Bytes;
use quorate_messages::Outcome;
use quorate_messages::apply::Committed;
use quorate_messages::consensus::RaftStatus;
use quorate_model::{Error, MemberId, Term};
use quorate_mvcc_store::database::Table;
use quorate_proto::etcdserverpb as pb;
use quorate_proto::etcdserverpb::compare::TargetUnion;
use quorate_proto::etcdserverpb::request_op::Request;
use quorate_proto::quorate::command::Kind;
use quorate_proto::quorate::leader_response::Kind as Response;

use crate::World;
use crate::clients::Began;
use crate::model::{Grant, LeaseEnd};
use crate::settings::CLOCK_RATE_MAX;

/// What clients have been told.
#[derive(Default)]
pub struct Acknowledged {
    pub floor: i64,
    refused_values: BTreeSet<Bytes>,
    leases: Vec<LeaseAnswer>,
}

/// A grant or a keep-alive that was answered with a TTL.
#[derive(Debug)]
struct LeaseAnswer {
    id: i64,
    began_at: Duration,
    answered_at: Duration,
    ttl: Duration,
    /// In a keep-alive's header.
    revision: Option<i64>,
}

impl LeaseAnswer {
    fn is_true_of(&self, grant: &Grant) -> bool {
        let lasted = |end: LeaseEnd| {
            // The TTL runs from before the call began, on the fastest clock that there may be.
            let promised =
                if end.expired { self.ttl.div_f64(CLOCK_RATE_MAX) } else { Duration::ZERO };
            let names_its_end = self.revision.zip(end.revision).is_some_and(|(at, end)| at >= end);
            self.began_at + promised <= end.at && !names_its_end
        };
        grant.ttl == self.ttl
            && grant.granted_at <= self.answered_at
            && grant.end.is_none_or(lasted)
    }
}

fn first_value(command: &Kind) -> Option<&Bytes> {
    match command {
        Kind::Put(put) => Some(&put.value),
        Kind::Txn(txn) if let Some(Request::RequestPut(put)) = &txn.success[0].request => {
            Some(&put.value)
        }
        _ => None,
    }
}

impl World {
    pub(crate) fn check_leader(&mut self, id: MemberId, status: RaftStatus) {
        // A sole voter leads before its term is on disk. If a crash takes that term back before any
        // other member has heard of it, nothing was done in it.
        let is_taken_back =
            |term: &Term, holder: &mut MemberId| *holder == id && *term > status.term;
        for (term, _) in self.unwitnessed_terms.extract_if(.., is_taken_back) {
            self.leaders.remove(&term);
        }
        let Some(leader) = status.leader else { return };
        if leader != id {
            self.unwitnessed_terms.remove(&status.term);
        } else if !self.leaders.contains_key(&status.term) {
            self.unwitnessed_terms.insert(status.term, id);
        }
        match self.leaders.insert(status.term, leader) {
            Some(earlier) => assert_eq!(earlier, leader, "term {} has two leaders", status.term),
            None => {
                self.count("elections", format_args!("{leader} in term {}, says {id}", status.term))
            }
        }
    }

    pub(crate) fn check_committed(&mut self, id: MemberId, committed: &Committed) {
        let Committed::Entries(entries) = committed else { return };
        let before = self.model.index();
        entries.iter().for_each(|entry| self.model.commit(entry, self.now));
        if self.model.index() > before {
            let index = self.model.index();
            self.count("commits", format_args!("through {index} at {id}"));
        }
        for what in std::mem::take(&mut self.model.noteworthy) {
            self.count(what, format_args!(""));
        }
        for id in Vec::from_iter(self.model.members.keys().copied().map(MemberId)) {
            if !self.hosts.contains_key(&id) {
                self.add_host(id);
            }
        }
    }

    fn observe(&mut self, began: Began, header: Option<pb::ResponseHeader>) -> i64 {
        let revision = header.expect("an answer has a header").revision;
        assert!(
            revision >= began.floor,
            "an answer at revision {revision} came after one at {}",
            began.floor
        );
        self.acknowledged.floor = self.acknowledged.floor.max(revision);
        revision
    }

    pub(crate) fn check_read(&mut self, began: Began, found: &pb::RangeResponse) {
        let revision = self.observe(began, found.header);
        self.model.check_range(revision, found);
        self.count("reads", format_args!("at revision {revision}"));
    }

    pub(crate) fn check_write(
        &mut self,
        began: Began,
        command: &Kind,
        result: Result<Outcome, Error>,
    ) {
        let what = if result.is_ok() { "writes" } else { "writes that failed" };
        self.count(what, format_args!("{} {:?}", command.name(), result.as_ref().err()));
        let value = first_value(command);
        let result = result.map(|outcome| match outcome {
            Outcome::Warned(outcome, _) => *outcome,
            plain => plain,
        });
        if let (Some(value), Err(Error::OverLimit(bound))) = (value, &result) {
            assert_eq!(self.model.over_limit.get(value), Some(&**bound));
        }
        match (command, result) {
            (_, Err(Error::Timeout | Error::TimeoutLeaderFailed | Error::Stopped)) => {}
            (_, Err(_)) => self.acknowledged.refused_values.extend(value.cloned()),
            (Kind::Txn(txn), Ok(Outcome::Txn(answer))) if !answer.succeeded => {
                let (revision, compare) = (self.observe(began, answer.header), &txn.compare[0]);
                let modified =
                    self.model.keys_at(revision).get(&compare.key).map_or(0, |v| v.modified);
                assert_ne!(compare.target_union, Some(TargetUnion::ModRevision(modified)));
                self.acknowledged.refused_values.extend(value.cloned());
            }
            (
                _,
                Ok(
                    Outcome::Put(pb::PutResponse { header, .. })
                    | Outcome::Txn(pb::TxnResponse { header, .. }),
                ),
            ) => {
                let revision = self.observe(began, header);
                assert_eq!(
                    Some(&self.model.changes_at(revision)[0].value),
                    value,
                    "at revision {revision}"
                );
            }
            (Kind::DeleteRange(range), Ok(Outcome::DeleteRange(answer))) => {
                let revision = self.observe(began, answer.header);
                let within = |revision| {
                    let keys = self.model.keys_at(revision).keys();
                    keys.filter(|key| (&range.key..&range.range_end).contains(key)).count() as i64
                };
                assert_eq!(
                    (within(revision - answer.deleted.min(1)), within(revision)),
                    (answer.deleted, 0)
                );
            }
            (Kind::LeaseGrant(grant), Ok(_)) => {
                self.acknowledge_lease(began, grant.id, grant.ttl, None);
            }
            _ => {}
        }
    }

    pub(crate) fn check_lease_call(&mut self, began: Began, result: Result<Response, Error>) {
        match result {
            Ok(Response::KeepAlive(answer)) if answer.ttl == 0 => self.check_gone(began, answer.id),
            Ok(Response::TimeToLive(answer)) if answer.ttl < 0 => self.check_gone(began, answer.id),
            Ok(Response::KeepAlive(answer)) => {
                let revision = answer.header.map(|header| header.revision);
                self.acknowledge_lease(began, answer.id, answer.ttl, revision);
            }
            Ok(Response::TimeToLive(answer)) => {
                let was_live = |grant: &Grant| {
                    grant.ttl.as_secs() == answer.granted_ttl as u64
                        && grant.end.is_none_or(|end| began.at <= end.at)
                };
                assert!(self.model.grants[&answer.id].iter().any(was_live), "{answer:?} is stale");
            }
            Err(Error::Timeout | Error::TimeoutLeaderFailed | Error::PermissionDenied) => {}
            other => panic!("a call about a lease ends in {other:?}"),
        }
    }

    fn check_gone(&mut self, began: Began, id: i64) {
        self.count("leases found gone", format_args!("{id} from {:?}", began.at));
        let live = self.model.lease(id).filter(|grant| grant.granted_at < began.at);
        assert!(live.is_none(), "lease {id} is said to be gone, and is {live:?}");
    }

    fn acknowledge_lease(&mut self, began: Began, id: i64, ttl_s: i64, revision: Option<i64>) {
        let what = if revision.is_some() { "leases renewed" } else { "leases granted" };
        self.count(what, format_args!("{id} from {:?} for {ttl_s} s", began.at));
        let (began_at, answered_at, ttl) = (began.at, self.now, Duration::from_secs(ttl_s as u64));
        self.acknowledged.leases.push(LeaseAnswer { id, began_at, answered_at, ttl, revision });
    }

    /// Other refusals say nothing: the network may yet deliver an earlier attempt, which may succeed.
    pub(crate) fn check_member_change(&mut self, request_id: u64, result: Result<Response, Error>) {
        let changed = self.model.member_changes.get(&request_id).copied();
        match result {
            Ok(Response::Members(answer)) => assert_eq!(changed, Some(answer.member_id)),
            Ok(other) => panic!("a change of membership is answered with {other:?}"),
            Err(error @ (Error::MemberNotFound | Error::NotALearner | Error::PeerUrlExists)) => {
                assert_eq!(changed, None, "request {request_id} took effect, and got: {error}");
            }
            Err(_) => {}
        }
    }

    /// Only at the end is it known what was applied, and when each lease ended.
    pub(crate) fn check_acknowledged(&self) {
        let applied = self.acknowledged.refused_values.intersection(&self.model.values).next();
        assert_eq!(applied, None, "a write that was refused has been applied");
        for answer in &self.acknowledged.leases {
            let grants = &self.model.grants[&answer.id];
            assert!(
                grants.iter().any(|grant| answer.is_true_of(grant)),
                "no lease lasted as {answer:?} says: {grants:?}"
            );
        }
    }

    pub(crate) fn has_swept(&self) -> Result<(), &'static str> {
        let process = |id: &u64| self.hosts[&MemberId(*id)].process.as_ref();
        if self.model.members.keys().filter_map(process).any(|process| process.is_sweeping) {
            return Err("a compaction does not end");
        }
        Ok(())
    }

    pub(crate) fn is_settled(&self) -> Result<(), &'static str> {
        let require = |holds: bool, otherwise| if holds { Ok(()) } else { Err(otherwise) };
        require(self.clients.iter().all(|client| client.is_done), "a client gets no answer")?;
        require(
            self.model.grants.keys().all(|id| self.model.lease(*id).is_none()),
            "a lease does not expire",
        )?;
        require(self.model.limits.is_counted(), "a quota is not counted")?;
        for id in self.model.members.keys() {
            let process =
                self.hosts[&MemberId(*id)].process.as_ref().ok_or("a member does not start")?;
            require(process.has_joined, "a member does not join")?;
            require(
                process.published.store.applied == self.model.index(),
                "a member does not catch up",
            )?;
        }
        require(
            self.watchers.iter().all(|w| w.has_seen_all(&self.model)),
            "a watcher does not catch up",
        )
    }

    pub(crate) fn check_members_are_equal(&self) {
        let mut states = self.model.members.keys().map(|id| {
            let host = &self.hosts[&MemberId(*id)];
            let process = host.process.as_ref().expect("the cluster has settled");
            let store = process.read_view();
            self.model.check_store(&store);
            assert_eq!(store.compacted().0, self.model.compacted);
            let members = store.cluster().expect("it has its record").members;
            assert_eq!(members, self.model.cluster().members);
            // Each member sweeps at its own pace, and a version's links show how far it had come. So the
            // history is taken without them, and the index by its digest.
            let mut rows = vec![(
                "digest".into(),
                store.digest().expect("reading never fails").to_be_bytes().to_vec(),
            )];
            let parts = process.export(&host.disk).expect("reading never fails");
            let unlinked = parts.into_iter().flat_map(|part| part.rows).filter(|row| {
                row.key != "progress"
                    && ![Table::History as u32, Table::Index as u32].contains(&row.table)
            });
            rows.extend(unlinked.map(|row| (row.key.to_vec(), row.value.to_vec())));
            let add = |key: &[u8], value: &[u8]| {
                rows.push((key.to_vec(), value.to_vec()));
                Ok::<_, quorate_runtime::Fault>(())
            };
            store.each_etcd_row(add).expect("reading never fails");
            rows
        });
        let first = states.next().unwrap_or_default();
        for rows in states {
            let odd = |a: &[_], b: &[_]| {
                Vec::from_iter(a.iter().filter(|row| !b.contains(*row)).cloned())
            };
            assert!(
                rows == first,
                "the members' databases differ: {:?}",
                [odd(&first, &rows), odd(&rows, &first)]
            );
        }
    }

    pub(crate) fn describe(&self) -> String {
        let host = |(id, host): (&MemberId, &crate::host::Host)| {
            let state = host
                .process
                .as_ref()
                .map(|p| (p.published.raft, p.published.store, p.published.cluster.members.len()));
            format!("{id}: {state:?}, has left: {}\n", host.has_left)
        };
        let (members, index) = (&self.model.members, self.model.index());
        format!("{members:?} at entry {index}\n{}", String::from_iter(self.hosts.iter().map(host)))
    }
}
