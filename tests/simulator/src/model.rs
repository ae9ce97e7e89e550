//! What the store should hold after each entry of the committed log, worked out in the simplest way.
//! It also checks what the cluster decides for itself: changes of membership, compactions and alarms.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use prost::Message;
use quorate_messages::apply::CommittedEntry;
use quorate_messages::auth::{AuthRecord, AuthRequest};
use quorate_model::{LimitBound, LogIndex, Revision, Term};
use quorate_mvcc_store::ReadView;
use quorate_proto::etcdserverpb as pb;
use quorate_proto::etcdserverpb::compare::TargetUnion;
use quorate_proto::etcdserverpb::request_op::Request;
use quorate_proto::quorate::auth_change::Kind as Auth;
use quorate_proto::quorate::command::Kind;
use quorate_proto::quorate::member_change::Kind as Change;
use quorate_proto::quorate::{Cluster, Command, EntryHeader, MemberChange, Quota};
use quorate_proto::{KeyValue, authpb};
use quorate_runtime::{Time, TraceContext};

use crate::limits::{KeySizes, KeysChange, ModelLimits, PrefixUses, uses_of};
use crate::settings::{CLOCK_RATE_MAX, MemberFlags};

/// A user whose one role comes to allow, and ceases to allow, all writes.
pub const APP: &str = "app";
pub const EVERY_KEY: (&[u8], &[u8]) = (b"a", b"z");

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Version {
    pub key: Bytes,
    pub value: Bytes,
    pub created: i64,
    pub modified: i64,
    /// 0 for a deletion.
    pub version: i64,
    pub lease: i64,
}

impl From<&KeyValue> for Version {
    fn from(kv: &KeyValue) -> Self {
        let f = kv.fields();
        let (key, value) = (kv.key(), Bytes::copy_from_slice(f.value));
        Self {
            key,
            value,
            created: f.create_revision,
            modified: f.mod_revision,
            version: f.version,
            lease: f.lease,
        }
    }
}

pub type Keys = BTreeMap<Bytes, Version>;

fn sizes(keys: &Keys) -> KeySizes {
    keys.iter()
        .map(|(key, version)| (key.clone(), (key.len() + version.value.len()) as u64))
        .collect()
}

/// One lease, from its grant to its end. The times are those of the commits.
#[derive(Clone, Copy, Debug)]
pub struct Grant {
    index: u64,
    is_apps: bool,
    pub ttl: Duration,
    pub granted_at: Duration,
    pub end: Option<LeaseEnd>,
}

#[derive(Clone, Copy, Debug)]
pub struct LeaseEnd {
    pub at: Duration,
    /// Otherwise a client revoked it.
    pub expired: bool,
    /// The revision that deleted its keys, if it had any.
    pub revision: Option<i64>,
}

pub struct ReferenceModel {
    /// From index 2: the founding database counts as the first entry.
    entries: Vec<(Term, Bytes, Bytes)>,
    proposals: BTreeSet<(u64, u64)>,
    /// By index, from 1.
    revisions: Vec<i64>,
    /// By revision, from 1: the keys then, and the changes that led there.
    states: Vec<(Keys, Vec<Version>)>,
    /// By revision, from 1: when it was committed.
    committed_at: Vec<Duration>,
    pub compacted: i64,
    /// Every grant of each id, oldest first.
    pub grants: BTreeMap<i64, Vec<Grant>>,
    pub values: BTreeSet<Bytes>,
    pub members: BTreeMap<u64, pb::Member>,
    /// The member that each request has changed.
    pub member_changes: BTreeMap<u64, u64>,
    /// What has happened that is worth counting, until the world takes it.
    pub noteworthy: Vec<&'static str>,
    pub limits: ModelLimits,
    /// By index, from 1.
    uses: Vec<PrefixUses>,
    /// By the first value of the write.
    pub over_limit: BTreeMap<Bytes, LimitBound>,
    pub feature_level: u32,
    flags: MemberFlags,
    auth_is_on: bool,
    app_may_write: bool,
}

impl ReferenceModel {
    pub fn new(founders: u64, flags: MemberFlags) -> Self {
        let founder = |id| (id, pb::Member { id, ..Default::default() });
        Self {
            entries: Vec::new(),
            proposals: BTreeSet::new(),
            revisions: vec![1],
            states: vec![Default::default()],
            committed_at: vec![Duration::ZERO],
            compacted: -1,
            grants: BTreeMap::new(),
            values: BTreeSet::new(),
            members: (1..=founders).map(founder).collect(),
            member_changes: BTreeMap::new(),
            noteworthy: Vec::new(),
            limits: ModelLimits::default(),
            uses: vec![Vec::new()],
            over_limit: BTreeMap::new(),
            feature_level: 1,
            flags,
            auth_is_on: false,
            app_may_write: false,
        }
    }

    pub fn cluster(&self) -> Cluster {
        Cluster { members: self.members.values().cloned().collect(), ..Default::default() }
    }

    pub fn lease(&self, id: i64) -> Option<&Grant> {
        self.grants.get(&id)?.last().filter(|grant| grant.end.is_none())
    }

    pub fn index(&self) -> LogIndex {
        LogIndex(self.revisions.len() as u64)
    }

    pub fn revision(&self) -> i64 {
        self.states.len() as i64
    }

    pub fn keys_at(&self, revision: i64) -> &Keys {
        &self.states[revision as usize - 1].0
    }

    pub fn changes_at(&self, revision: i64) -> &[Version] {
        &self.states[revision as usize - 1].1
    }

    pub fn commit(&mut self, entry: &CommittedEntry, now: Duration) {
        let seen = (entry.term, entry.header.clone(), entry.command.clone());
        if let Some(first) = self.entries.get(entry.index.0 as usize - 2) {
            return assert_eq!(*first, seen, "entry {} is committed in two forms", entry.index);
        }
        assert_eq!(entry.index, self.index().next(), "an entry is committed before an earlier one");
        self.entries.push(seen);
        if let Some(command) = Command::decode(entry.command.clone()).expect("it is a command").kind
        {
            let header = EntryHeader::decode(entry.header.clone()).expect("it is a header");
            let is_new = self.proposals.insert((header.incarnation, header.sequence));
            assert!(is_new, "entry {} repeats a proposal", entry.index);
            let is_app = header.envelope.is_some_and(|envelope| envelope.user == APP);
            let is_checked = is_app && self.auth_is_on;
            match command {
                Kind::LeaseGrant(grant) => self.grant(grant, is_checked, entry.index.0, now),
                _ if is_checked && !self.app_may_write => {}
                _ => self.apply(command, entry.index.0, now),
            }
        }
        self.uses.push(self.limits.uses(|| sizes(self.keys_at(self.revision()))));
        self.revisions.push(self.revision());
        self.committed_at.resize(self.states.len(), now);
    }

    fn apply(&mut self, command: Kind, index: u64, now: Duration) {
        match command {
            Kind::Put(put) => self.put(&[put]),
            Kind::DeleteRange(range) => {
                self.delete(|v| (&range.key..&range.range_end).contains(&&v.key))
            }
            Kind::Txn(txn) => {
                let modified =
                    self.keys_at(self.revision()).get(&txn.compare[0].key).map(|v| v.modified);
                if txn.compare[0].target_union
                    == Some(TargetUnion::ModRevision(modified.unwrap_or(0)))
                {
                    let puts = txn.success.into_iter().filter_map(|op| match op.request? {
                        Request::RequestPut(put) => Some(put),
                        _ => None,
                    });
                    self.put(&Vec::from_iter(puts));
                }
            }
            Kind::Compact(compact) => self.compact(compact.revision, now),
            Kind::FeatureLevel(level) => self.feature_level = level,
            Kind::SetLimit(_) | Kind::RemoveLimit(_) | Kind::QuotaCount(_) => {
                self.limits.apply(command, index)
            }
            Kind::LeaseRevoke(revoke) => self.end_lease(revoke.id, false, now),
            Kind::LeaseExpire(grant)
                if self.lease(grant.id).is_some_and(|lease| lease.index == grant.granted_at) =>
            {
                self.noteworthy.push("leases expired");
                self.end_lease(grant.id, true, now);
            }
            Kind::Alarm(alarm) => {
                panic!("no data is damaged, and yet there is an alarm: {alarm:?}")
            }
            Kind::Publish(publish) => {
                if let Some(member) = self.members.get_mut(&publish.member_id) {
                    member.name = publish.name;
                }
            }
            Kind::Auth(change) => match change.kind {
                Some(Auth::Enable(_)) => self.auth_is_on = true,
                Some(Auth::Disable(_)) => self.auth_is_on = false,
                Some(Auth::RoleGrantPermission(_)) => self.app_may_write = true,
                Some(Auth::RoleRevokePermission(_)) => self.app_may_write = false,
                _ => {}
            },
            Kind::Members(change) => self.change_members(change),
            _ => {}
        }
    }

    fn grant(&mut self, grant: pb::LeaseGrantRequest, is_by_app: bool, index: u64, now: Duration) {
        let is_apps = is_by_app && self.feature_level >= 2;
        let held =
            self.grants.keys().filter(|id| self.lease(**id).is_some_and(|lease| lease.is_apps));
        if is_apps && self.limits.refuses_lease(held.count()) {
            self.noteworthy.push("leases over a limit");
        } else if self.lease(grant.id).is_none() {
            let (ttl, earlier) =
                (Duration::from_secs(grant.ttl as u64), self.grants.entry(grant.id).or_default());
            self.noteworthy.extend((!earlier.is_empty()).then_some("lease ids granted again"));
            earlier.push(Grant { index, is_apps, ttl, granted_at: now, end: None });
        }
    }

    fn compact(&mut self, revision: i64, now: Duration) {
        if let Some(retention) = self.flags.retention {
            let age = now - self.committed_at[revision as usize - 1];
            assert!(
                age >= retention.div_f64(CLOCK_RATE_MAX),
                "auto-compaction at revision {revision}, which is only {age:?} old"
            );
            self.noteworthy.push("auto-compactions");
        }
        if revision <= self.revision() {
            self.compacted = self.compacted.max(revision);
            self.limits.compact(self.compacted);
        }
    }

    /// The applier refuses no change, so each must have been decided on the membership just before it.
    fn change_members(&mut self, change: MemberChange) {
        let (id, request_id) = (change.member_id(), change.request_id);
        let earlier = self.member_changes.insert(request_id, id);
        assert_eq!(earlier, None, "request {request_id} changes the membership twice");
        match (change.kind, self.members.get_mut(&id)) {
            (Some(Change::Add(member)), None) => _ = self.members.insert(id, member),
            (Some(Change::Promote(_)), Some(member)) if member.is_learner => {
                member.is_learner = false
            }
            (Some(Change::Update(update)), Some(member)) => member.peer_ur_ls = update.peer_ur_ls,
            (Some(Change::Remove(_)), Some(_)) => _ = self.members.remove(&id),
            (change, member) => panic!("{change:?} is committed for {member:?}"),
        }
        let learners = self.members.values().filter(|member| member.is_learner).count();
        assert!(learners <= self.flags.max_learners, "there are {learners} learners");
        assert!(learners < self.members.len(), "no voter is left");
        self.noteworthy.push("changes of membership");
    }

    fn put(&mut self, puts: &[pb::PutRequest]) {
        if puts.iter().any(|put| put.lease != 0 && self.lease(put.lease).is_none()) {
            return;
        }
        let (keys, modified) = (self.keys_at(self.revision()), self.revision() + 1);
        let version = |put: &pb::PutRequest| {
            let (created, version) =
                keys.get(&put.key).map_or((modified, 1), |old| (old.created, old.version + 1));
            Version {
                key: put.key.clone(),
                value: put.value.clone(),
                created,
                modified,
                version,
                lease: put.lease,
            }
        };
        let changes: Vec<_> = puts.iter().map(version).collect();
        if let Some(bound) = self.limits.refusal(&self.sized(&changes)) {
            self.noteworthy.push("writes over a limit");
            self.over_limit.insert(changes[0].value.clone(), bound);
            return;
        }
        self.values.extend(changes.iter().map(|change| change.value.clone()));
        self.change(changes);
    }

    fn delete(&mut self, which: impl Fn(&Version) -> bool) {
        let deleted = self.keys_at(self.revision()).values().filter(|version| which(version));
        let modified = self.revision() + 1;
        self.change(
            deleted
                .map(|old| Version { key: old.key.clone(), modified, ..Version::default() })
                .collect(),
        );
    }

    fn end_lease(&mut self, id: i64, expired: bool, at: Duration) {
        let before = self.revision();
        self.delete(|version| version.lease == id);
        let revision = Some(self.revision()).filter(|revision| *revision > before);
        if let Some(grant) = self.grants.get_mut(&id).and_then(|grants| grants.last_mut()) {
            grant.end.get_or_insert(LeaseEnd { at, expired, revision });
        }
    }

    fn keys_after(&self, changes: &[Version]) -> Keys {
        let mut keys = self.keys_at(self.revision()).clone();
        keys.extend(changes.iter().map(|change| (change.key.clone(), change.clone())));
        keys.retain(|_, version| version.version > 0);
        keys
    }

    fn sized<'c>(&self, changes: &'c [Version]) -> KeysChange<'c> {
        let (before, after) =
            (sizes(self.keys_at(self.revision())), sizes(&self.keys_after(changes)));
        KeysChange { before, after, changed: changes.iter().map(|change| &change.key).collect() }
    }

    fn change(&mut self, changes: Vec<Version>) {
        let (keys, sized, revision) =
            (self.keys_after(&changes), self.sized(&changes), self.revision() + 1);
        self.limits.add(&sized, revision);
        self.states.extend((!changes.is_empty()).then_some((keys, changes)));
    }

    pub fn check_revision(&self, applied: LogIndex, revision: Revision) {
        assert_eq!(
            revision.0,
            self.revisions[applied.0 as usize - 1],
            "the revision at entry {applied}"
        );
    }

    pub fn check_quotas(&self, applied: LogIndex, quotas: Vec<Quota>) {
        assert_eq!(
            uses_of(quotas),
            self.uses[applied.0 as usize - 1],
            "the quotas at entry {applied}"
        );
    }

    /// Checks the latest revision, the oldest that is kept, and one between.
    pub fn check_store(&self, store: &ReadView) {
        self.check_revision(store.applied(), store.revision());
        self.check_quotas(store.applied(), store.quotas().cloned().collect());
        let (oldest, latest) = (store.compacted().0.max(1), store.revision().0);
        for revision in [oldest, oldest.midpoint(latest), latest] {
            let found = store.range(&range_at(revision)).expect("the revision is kept");
            self.check_range(revision, &found);
        }
    }

    pub fn check_range(&self, revision: i64, found: &pb::RangeResponse) {
        let found: Vec<_> = found.kvs.iter().map(Version::from).collect();
        assert_eq!(
            found,
            Vec::from_iter(self.keys_at(revision).values().cloned()),
            "at revision {revision}"
        );
    }
}

pub fn range_at(revision: i64) -> pb::RangeRequest {
    pb::RangeRequest {
        key: EVERY_KEY.0.into(),
        range_end: EVERY_KEY.1.into(),
        revision,
        ..Default::default()
    }
}

pub fn app_permission(granted: bool) -> Auth {
    let (role, key, range_end) = (APP.to_owned(), EVERY_KEY.0.into(), EVERY_KEY.1.into());
    if !granted {
        return Auth::RoleRevokePermission(pb::AuthRoleRevokePermissionRequest {
            role,
            key,
            range_end,
        });
    }
    let perm = authpb::Permission {
        perm_type: authpb::permission::Type::Readwrite as i32,
        key,
        range_end,
    };
    Auth::RoleGrantPermission(pb::AuthRoleGrantPermissionRequest { name: role, perm: Some(perm) })
}

/// Root and [`APP`], each with a role of its name. Authentication is off.
pub fn first_auth_records() -> Vec<AuthRecord> {
    let tokens = Arc::new(quorate_auth_store::Tokens::new(Duration::ZERO));
    let mut auth =
        quorate_auth_store::Core::open(Vec::new(), tokens).expect("there is nothing to load");
    for name in ["root", APP].map(String::from) {
        let options = Some(authpb::UserAddOptions { no_password: true });
        for change in [
            Auth::RoleAdd(pb::AuthRoleAddRequest { name: name.clone() }),
            Auth::UserAdd(pb::AuthUserAddRequest {
                name: name.clone(),
                options,
                ..Default::default()
            }),
            Auth::UserGrantRole(pb::AuthUserGrantRoleRequest {
                user: name.clone(),
                role: name.clone(),
            }),
        ] {
            let settled =
                auth.settle(AuthRequest::Change(change, TraceContext::NONE), Time::default());
            settled.expect("nothing is loaded").records.expect("the change is valid");
        }
    }
    quorate_auth_store::dump(auth.access())
}
