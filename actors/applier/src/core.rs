//! The applier as a state machine: committed entries go in, and batches come out.

use std::collections::VecDeque;
use std::sync::Arc;

use prost::Message;
use quorate_messages::apply::{Action, ApplyBatch, Committed, CommittedEntry, DecodedEntry};
use quorate_messages::auth::{AuthRequest, AuthSettled};
use quorate_messages::snapshot::StagedSnapshot;
use quorate_messages::{Envelope, Outcome};
use quorate_model::access::Access;
use quorate_model::text::KeyDisplay;
use quorate_model::{Author, Error, FeatureLevel, LogIndex, Revision};
use quorate_proto::quorate::command::Kind;
use quorate_proto::quorate::{Cluster, Command, EntryHeader, auth_change};
use quorate_proto::quoratepb::Limit;
use quorate_runtime::{Fault, Span, Time};

use crate::{alarms, events, limits, members, phases};

/// Room for this many is made at once. A long queue may be cut into short batches by auth entries.
const BATCH_ENTRIES_EXPECTED: usize = 256;

pub enum Effect {
    /// The members or the alarms have changed. It comes first, so that a read which waits for the
    /// store's index finds them.
    Publish(Arc<Cluster>),
    Store(ApplyBatch),
    /// Nothing more is applied until [`Core::auth_settled`].
    AuthStore(AuthRequest),
}

enum Queued {
    Entry(CommittedEntry),
    Snapshot(StagedSnapshot),
}

/// What waits for the auth store's answer.
#[expect(clippy::large_enum_variant, reason = "there is only ever one")]
enum Paused {
    /// With the span of the wait.
    DecodedEntry(DecodedEntry, auth_change::Kind, Span),
    Snapshot(StagedSnapshot),
}

pub struct Core {
    applied: LogIndex,
    cluster: Arc<Cluster>,
    cluster_changed: bool,
    /// The permissions as of the applied index, by which every member checks the next entry alike.
    access: Arc<Access>,
    queue: VecDeque<Queued>,
    paused: Option<Paused>,
    key_display: KeyDisplay,
}

impl Core {
    pub fn new(applied: LogIndex, cluster: Arc<Cluster>, access: Arc<Access>) -> Self {
        Self {
            applied,
            cluster,
            cluster_changed: false,
            access,
            queue: VecDeque::new(),
            paused: None,
            key_display: KeyDisplay::default(),
        }
    }

    /// For the log lines about permissions.
    pub fn with_key_display(self, key_display: KeyDisplay) -> Self {
        Self { key_display, ..self }
    }

    pub fn cluster(&self) -> &Arc<Cluster> {
        &self.cluster
    }

    pub fn committed(&mut self, committed: Committed) -> Result<Vec<Effect>, Fault> {
        match committed {
            Committed::Entries(entries) => {
                self.queue.extend(entries.into_iter().map(Queued::Entry))
            }
            Committed::Snapshot(snapshot) => self.queue.push_back(Queued::Snapshot(snapshot)),
        }
        self.advance(Vec::new())
    }

    pub fn auth_settled(&mut self, settled: AuthSettled) -> Result<Vec<Effect>, Fault> {
        let (records, access) = (settled.records, settled.access);
        let before = std::mem::replace(&mut self.access, access.clone());
        let batch = match self.paused.take().expect("the auth store answers only when asked") {
            Paused::Snapshot(snapshot) => {
                if (before.revision, before.enabled) != (access.revision, access.enabled) {
                    let (revision, enabled) = (access.revision, access.enabled);
                    tracing::info!(
                        revision,
                        enabled,
                        "took changed users and roles from a snapshot"
                    );
                }
                ApplyBatch::Snapshot(snapshot, access)
            }
            Paused::DecodedEntry(step, change, span) => {
                let _entered = span.enter();
                let action = match records.inspect_err(|refusal| span.fail(refusal)) {
                    Ok(records) if records.is_empty() => Action::NoChange(Ok(Outcome::Nothing)),
                    Ok(records) => {
                        events::log_auth_change(&change, &step.author, self.key_display);
                        Action::Auth(records, access)
                    }
                    Err(refusal) => Action::NoChange(Err(refusal)),
                };
                ApplyBatch::Entries(vec![DecodedEntry { action, ..step }])
            }
        };
        self.advance(vec![Effect::Store(batch)])
    }

    fn advance(&mut self, mut effects: Vec<Effect>) -> Result<Vec<Effect>, Fault> {
        let ready =
            if self.paused.is_none() { self.queue.len().min(BATCH_ENTRIES_EXPECTED) } else { 0 };
        let (mut steps, mut request) = (Vec::with_capacity(ready), None);
        while let Some(next) = self.queue.pop_front_if(|_| self.paused.is_none()) {
            match next {
                Queued::Entry(entry) => match self.step(entry)? {
                    (step, None) => steps.push(step),
                    (step, Some(change)) => {
                        request = Some(AuthRequest::Change(change.clone(), step.trace));
                        let span = step.trace.span("auth_store.apply");
                        self.paused = Some(Paused::DecodedEntry(step, change, span));
                    }
                },
                Queued::Snapshot(mut snapshot) => {
                    assert!(snapshot.index >= self.applied, "a snapshot never goes back");
                    events::log_changes(&self.cluster, &snapshot.cluster, &Author::default());
                    (self.applied, self.cluster) =
                        (snapshot.index, Arc::new(snapshot.cluster.clone()));
                    self.cluster_changed = true;
                    request = Some(AuthRequest::Restore(std::mem::take(&mut snapshot.auth)));
                    self.paused = Some(Paused::Snapshot(snapshot));
                }
            }
        }
        if std::mem::take(&mut self.cluster_changed) {
            effects.insert(0, Effect::Publish(self.cluster.clone()));
        }
        effects.extend((!steps.is_empty()).then(|| Effect::Store(ApplyBatch::Entries(steps))));
        effects.extend(request.map(Effect::AuthStore));
        Ok(effects)
    }

    /// If the entry is the auth store's, its step still lacks its action.
    fn step(
        &mut self,
        entry: CommittedEntry,
    ) -> Result<(DecodedEntry, Option<auth_change::Kind>), Fault> {
        let CommittedEntry { index, term, header, command, trace, waiter } = entry;
        let span = trace.span("applier.check");
        let _entered = span.enter();
        assert_eq!(index, self.applied.next(), "entries are committed once each, in order");
        self.applied = index;
        let weight = CommittedEntry::weight(&header, &command);

        // Skipping an entry that others apply would make this member diverge silently.
        let unreadable = || {
            Fault::new(format_args!(
                "log entry {index} is not one that this release understands; upgrade this member"
            ))
        };
        let envelope = EntryHeader::decode(header).map_err(|_| unreadable())?.envelope;
        let envelope = Envelope::from_wire(envelope.unwrap_or_default(), Time::default());
        let (author, caller) = (envelope.author(), envelope.caller);
        let action = Action::NoChange(Ok(Outcome::Nothing));
        let mut step = DecodedEntry {
            index,
            term,
            weight,
            name: "Empty",
            trace,
            author,
            action,
            non_root_account: None,
            waiter,
        };
        if command.is_empty() {
            return Ok((step, None));
        }

        let command = Command::decode(command)
            .ok()
            .and_then(|command| command.kind)
            .ok_or_else(unreadable)?;
        step.name = command.name();
        let checks = phases::check(&self.cluster, &command)
            .and_then(|()| alarms::check(&self.cluster.alarms, &command))
            .and_then(|()| self.access.command(&caller, &command))
            .inspect_err(|refusal| span.fail(refusal));
        step.non_root_account = self.access.limited(&caller);
        step.action = match command {
            _ if let Err(refusal) = checks => Action::NoChange(Err(refusal)),
            Kind::Auth(change) => return Ok((step, Some(change.kind.ok_or_else(unreadable)?))),
            Kind::Put(put) => Action::Put(put),
            Kind::DeleteRange(delete) => Action::DeleteRange(delete),
            Kind::Txn(txn) => Action::Txn(txn),
            Kind::Compact(compact) => Action::Compact(Revision(compact.revision)),
            Kind::LeaseGrant(grant) => {
                let (owner, bounds) =
                    limits::of_grant(&self.cluster, step.non_root_account.as_deref());
                Action::LeaseGrant(grant, owner, bounds)
            }
            Kind::LeaseRevoke(revoke) => Action::LeaseRevoke(revoke),
            Kind::LeaseExpire(grant) => Action::LeaseExpire(grant),
            Kind::LeaseCheckpoints(checkpoints) => Action::LeaseCheckpoints(checkpoints),
            Kind::Alarm(request) => self.record(&step.author, |cluster| {
                Outcome::Alarms(alarms::change(&mut cluster.alarms, request).into_iter().collect())
            }),
            Kind::Publish(publish) => self.record(&step.author, |cluster| {
                members::publish(cluster, publish);
                Outcome::Nothing
            }),
            Kind::FeatureLevel(level) if FeatureLevel(level) > FeatureLevel::OWN => {
                return Err(unreadable());
            }
            Kind::FeatureLevel(level) => self.record(&step.author, |cluster| {
                cluster.feature_level = cluster.feature_level.max(level);
                Outcome::Nothing
            }),
            Kind::SetLimit(request) => {
                self.record_limit("set a limit", &step.author, |cluster, access| {
                    limits::set(cluster, access, request)
                })
            }
            Kind::RemoveLimit(request) => {
                self.record_limit("removed a limit", &step.author, |cluster, _| {
                    limits::remove(cluster, &request)
                })
            }
            Kind::QuotaCount(count) => Action::QuotaCount(count),
            Kind::Digest(_) => Action::Digest,
            Kind::Archived(state) => self.record(&step.author, |cluster| {
                cluster.archive = Some(state.into());
                Outcome::Nothing
            }),
            Kind::Standby(state) => self.record(&step.author, |cluster| {
                cluster.standby = Some(state.into());
                Outcome::Nothing
            }),
            Kind::SourceChange(change) => Action::SourceChange(change.kind.ok_or_else(unreadable)?),
            Kind::Members(change) if change.kind.is_none() => return Err(unreadable()),
            Kind::Members(change) => self.record(&step.author, |cluster| {
                members::change(cluster, change);
                Outcome::Nothing
            }),
        };
        Ok((step, None))
    }

    fn record_limit(
        &mut self,
        message: &str,
        author: &Author,
        change: impl FnOnce(&mut Cluster, &Access) -> Result<Limit, Error>,
    ) -> Action {
        match change(Arc::make_mut(&mut self.cluster), &self.access) {
            Ok(limit) => {
                events::log_limit(&limit, author, message);
                self.cluster_changed = true;
                Action::SaveLimits(Cluster::clone(&self.cluster))
            }
            Err(refusal) => Action::NoChange(Err(refusal)),
        }
    }

    fn record(&mut self, author: &Author, change: impl FnOnce(&mut Cluster) -> Outcome) -> Action {
        let before = self.cluster.clone();
        self.cluster_changed = true;
        let outcome = change(Arc::make_mut(&mut self.cluster));
        // Logged here, where the entry's span is entered.
        events::log_changes(&before, &self.cluster, author);
        Action::SaveCluster(Cluster::clone(&self.cluster), outcome)
    }
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;
    use quorate_model::Term;
    use quorate_proto::etcdserverpb::alarm_request::AlarmAction;
    use quorate_proto::etcdserverpb::request_op::Request;
    use quorate_proto::etcdserverpb::{self as pb, AlarmType};
    use quorate_proto::quorate::{SourceChange, StandbyState, source_change};
    use quorate_proto::quoratepb::StandbyPhase;

    use super::*;

    fn apply_bytes(core: &mut Core, command: Bytes) -> Result<Action, Fault> {
        let (index, header) = (core.applied.next(), Bytes::new());
        let entry = CommittedEntry {
            index,
            term: Term(2),
            header,
            command,
            trace: Default::default(),
            waiter: None,
        };
        core.step(entry).map(|(step, _)| step.action)
    }

    fn refusal(core: &mut Core, kind: Kind) -> Option<Error> {
        match apply_bytes(core, Command { kind: Some(kind) }.encode_to_vec().into()).unwrap() {
            Action::NoChange(Err(error)) => Some(error),
            _ => None,
        }
    }

    fn alarm(action: AlarmAction, alarm: AlarmType) -> Kind {
        Kind::Alarm(pb::AlarmRequest { action: action as i32, member_id: 7, alarm: alarm as i32 })
    }

    fn on_failure(request: Request) -> pb::TxnRequest {
        let failure = vec![pb::RequestOp { request: Some(request) }];
        pb::TxnRequest { failure, ..Default::default() }
    }

    #[test]
    fn no_space_blocks_a_put_in_any_branch_until_it_is_cleared() {
        let mut core = Core::new(LogIndex(1), Arc::default(), Arc::default());
        let inner = on_failure(Request::RequestPut(Default::default()));
        let hidden_put = Kind::Txn(on_failure(Request::RequestTxn(inner)));

        refusal(&mut core, alarm(AlarmAction::Activate, AlarmType::Nospace));
        assert_eq!(refusal(&mut core, hidden_put.clone()), Some(Error::NoSpace));
        assert_eq!(refusal(&mut core, Kind::DeleteRange(Default::default())), None);

        refusal(&mut core, alarm(AlarmAction::Deactivate, AlarmType::Nospace));
        assert_eq!(refusal(&mut core, hidden_put), None);
    }

    #[test]
    fn corrupt_blocks_deletes_too() {
        let mut core = Core::new(LogIndex(1), Arc::default(), Arc::default());
        refusal(&mut core, alarm(AlarmAction::Activate, AlarmType::Corrupt));
        assert_eq!(refusal(&mut core, Kind::DeleteRange(Default::default())), Some(Error::Corrupt));
    }

    #[test]
    fn a_phase_admits_either_own_writes_or_the_sources_and_follows_only_the_one_before_it() {
        let mut core = Core::new(LogIndex(1), Arc::default(), Arc::default());
        let put = || Kind::Put(Default::default());
        let copy =
            || Kind::SourceChange(SourceChange { kind: Some(source_change::Kind::Compact(1)) });
        assert_eq!(phases::check(&core.cluster, &copy()), Err(Error::PhaseChanged));

        let held = StandbyState::default().then(StandbyPhase::HandingOver);
        Arc::make_mut(&mut core.cluster).standby = Some(held.clone().into());
        assert_eq!(refusal(&mut core, put()), Some(Error::NotPrimary));
        assert_eq!(phases::check(&core.cluster, &copy()), Err(Error::PhaseChanged));

        let following = held.then(StandbyPhase::Following);
        assert_eq!(phases::check(&core.cluster, &Kind::Standby(following.clone())), Ok(()));
        Arc::make_mut(&mut core.cluster).standby = Some(following.into());
        assert_eq!(refusal(&mut core, put()), Some(Error::NotPrimary));
        assert_eq!(phases::check(&core.cluster, &copy()), Ok(()));
        let abandoned = Kind::Standby(held.then(StandbyPhase::Primary));
        assert_eq!(refusal(&mut core, abandoned), Some(Error::PhaseChanged));
    }

    #[test]
    fn a_command_from_a_later_release_stops_the_member() {
        let mut core = Core::new(LogIndex(1), Arc::default(), Arc::default());
        let field_100 = Bytes::from_static(b"\xa2\x06\x00");
        let fault = apply_bytes(&mut core, field_100).err().unwrap();
        assert!(fault.to_string().contains("log entry 2 is not one that this release understands"));
    }
}
