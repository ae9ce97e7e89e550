//! The applier as a state machine: committed entries go in, and a run comes out.

use std::sync::Arc;

use prost::Message;
use quorate_messages::apply::{Action, Committed, CommittedEntry, Outcome, Run, Step};
use quorate_messages::{Fault, LogIndex, Revision, TraceContext};
use quorate_proto::quorate::{Cluster, Command, EntryHeader, Publish, command::Kind};

use crate::alarms;

pub struct Core {
    applied: LogIndex,
    cluster: Arc<Cluster>,
}

impl Core {
    pub fn new(applied: LogIndex, cluster: Arc<Cluster>) -> Self {
        Self { applied, cluster }
    }

    pub fn cluster(&self) -> &Arc<Cluster> {
        &self.cluster
    }

    pub fn apply(&mut self, committed: Committed) -> Result<Run, Fault> {
        match committed {
            Committed::Entries(entries) => {
                let steps = entries.into_iter().map(|entry| self.step(entry));
                steps.collect::<Result<_, _>>().map(Run::Steps)
            }
            Committed::Snapshot(snapshot) => {
                assert!(snapshot.index >= self.applied, "a snapshot never goes back");
                (self.applied, self.cluster) = (snapshot.index, Arc::new(snapshot.cluster.clone()));
                Ok(Run::Snapshot(snapshot))
            }
        }
    }

    fn step(&mut self, entry: CommittedEntry) -> Result<Step, Fault> {
        let CommittedEntry { index, term, header, command, waiter } = entry;
        assert_eq!(index, self.applied.next(), "entries are committed once each, in order");
        self.applied = index;
        let weight = CommittedEntry::weight(&header, &command);

        // Skipping an entry that others apply would silently part this member from them.
        let unreadable = || {
            Fault::new(format_args!(
                "log entry {index} is not one that this release understands; upgrade this member"
            ))
        };
        let envelope = EntryHeader::decode(header).map_err(|_| unreadable())?.envelope;
        let trace = TraceContext::from_wire(&envelope.unwrap_or_default().trace);
        let action = if command.is_empty() {
            Action::Settled(Ok(Outcome::Nothing))
        } else {
            let command = Command::decode(command).ok().and_then(|command| command.kind);
            self.action(command.ok_or_else(unreadable)?)
        };
        Ok(Step { index, term, weight, trace, action, waiter })
    }

    fn action(&mut self, command: Kind) -> Action {
        if let Err(refusal) = alarms::check(&self.cluster.alarms, &command) {
            return Action::Settled(Err(refusal));
        }
        match command {
            Kind::Put(put) => Action::Put(put),
            Kind::DeleteRange(delete) => Action::DeleteRange(delete),
            Kind::Txn(txn) => Action::Txn(txn),
            Kind::Compact(compact) => Action::Compact(Revision(compact.revision)),
            Kind::LeaseGrant(grant) => Action::LeaseGrant(grant),
            Kind::LeaseRevoke(revoke) => Action::LeaseRevoke(revoke),
            Kind::LeaseExpire(grant) => Action::LeaseExpire(grant),
            Kind::LeaseCheckpoints(checkpoints) => Action::LeaseCheckpoints(checkpoints),
            Kind::Alarm(request) => self.record(|cluster| {
                Outcome::Alarms(alarms::change(&mut cluster.alarms, request).into_iter().collect())
            }),
            Kind::Publish(Publish { member_id, name, client_urls }) => self.record(|cluster| {
                if let Some(member) = cluster.members.iter_mut().find(|m| m.id == member_id) {
                    (member.name, member.client_ur_ls) = (name, client_urls);
                }
                Outcome::Nothing
            }),
        }
    }

    fn record(&mut self, change: impl FnOnce(&mut Cluster) -> Outcome) -> Action {
        let outcome = change(Arc::make_mut(&mut self.cluster));
        Action::Record(Cluster::clone(&self.cluster), outcome)
    }
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;
    use quorate_messages::{Error, Term};
    use quorate_proto::etcdserverpb::alarm_request::AlarmAction;
    use quorate_proto::etcdserverpb::{self as pb, AlarmType, request_op::Request};

    use super::*;

    fn apply_bytes(core: &mut Core, command: Bytes) -> Result<Action, Fault> {
        let (index, header) = (core.applied.next(), Bytes::new());
        let entry = CommittedEntry { index, term: Term(2), header, command, waiter: None };
        core.step(entry).map(|step| step.action)
    }

    fn refusal(core: &mut Core, kind: Kind) -> Option<Error> {
        match apply_bytes(core, Command { kind: Some(kind) }.encode_to_vec().into()).unwrap() {
            Action::Settled(Err(error)) => Some(error),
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
    fn no_space_bars_a_put_in_any_branch_until_it_is_cleared() {
        let mut core = Core::new(LogIndex(1), Arc::default());
        let inner = on_failure(Request::RequestPut(Default::default()));
        let hidden_put = Kind::Txn(on_failure(Request::RequestTxn(inner)));

        refusal(&mut core, alarm(AlarmAction::Activate, AlarmType::Nospace));
        assert_eq!(refusal(&mut core, hidden_put.clone()), Some(Error::NoSpace));
        assert_eq!(refusal(&mut core, Kind::DeleteRange(Default::default())), None);

        refusal(&mut core, alarm(AlarmAction::Deactivate, AlarmType::Nospace));
        assert_eq!(refusal(&mut core, hidden_put), None);
    }

    #[test]
    fn corrupt_bars_deletes_too() {
        let mut core = Core::new(LogIndex(1), Arc::default());
        refusal(&mut core, alarm(AlarmAction::Activate, AlarmType::Corrupt));
        assert_eq!(refusal(&mut core, Kind::DeleteRange(Default::default())), Some(Error::Corrupt));
    }

    #[test]
    fn a_command_from_a_later_release_stops_the_member() {
        let mut core = Core::new(LogIndex(1), Arc::default());
        let field_100 = Bytes::from_static(b"\xa2\x06\x00");
        let fault = apply_bytes(&mut core, field_100).err().unwrap();
        assert!(fault.to_string().contains("log entry 2 is not one that this release understands"));
    }
}
