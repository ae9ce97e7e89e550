//! How a request writes: it is checked, admitted and proposed, and answered once this member has
//! applied it. A standby checks it likewise, and sends it to its source.

use std::collections::BTreeSet;
use std::sync::Arc;

use prometheus::IntCounter;
use quorate_messages::consensus::Propose;
use quorate_messages::{Envelope, Outcome, Reply, Waiter};
use quorate_model::access::Access;
use quorate_model::{Error, LimitBound};
use quorate_mvcc_store::ReadPool;
use quorate_proto::etcdserverpb::alarm_request::AlarmAction;
use quorate_proto::etcdserverpb::{AlarmRequest, AlarmType};
use quorate_proto::quorate::command::Kind;
use quorate_proto::quorate::{CopiedLeases, SourceChange, source_change};
use quorate_runtime::{BatchSender, Stage, Stopwatch};

use super::admission::Admission;
use super::permissions::Permissions;
use super::request_metrics::RequestMetrics;
use super::source_calls::SourceCalls;
use super::status::MemberStatus;
use crate::rpc::{Deadlines, LimitReports};

pub struct Proposer {
    pub raft_node: BatchSender<Propose>,
    pub admission: Admission,
    pub permissions: Arc<Permissions>,
    pub status: Arc<MemberStatus>,
    pub deadlines: Deadlines,
    pub source: Arc<SourceCalls>,
    /// For the database's size, and on a standby for a lease's keys.
    pub pool: ReadPool,
    pub request_bytes_max: usize,
    pub data_bytes_max: u64,
    pub requests: Arc<RequestMetrics>,
    pub failures: IntCounter,
    pub limits: Arc<LimitReports>,
}

/// Takes a write's outcome apart. The store answers each kind of command with one kind of outcome.
macro_rules! outcome {
    ($variant:ident, $outcome:expr) => {
        match $outcome {
            quorate_messages::Outcome::$variant(inner) => inner,
            _ => unreachable!(concat!("this command's outcome is ", stringify!($variant))),
        }
    };
}

pub(in crate::api) use outcome;

impl Proposer {
    pub async fn write(&self, envelope: &Envelope, command: Kind) -> Result<Outcome, Error> {
        self.write_either(envelope, &command, &command).await
    }

    /// For a command that a standby's source takes in another form, as it does a password.
    pub async fn write_either(
        &self,
        envelope: &Envelope,
        command: &Kind,
        for_source: &Kind,
    ) -> Result<Outcome, Error> {
        loop {
            if self.status.is_primary() || !command.is_for_the_primary() {
                match self.write_here(envelope, command).await {
                    // A hand-over has come before it in the log.
                    Err(Error::NotPrimary) => {}
                    outcome => return outcome,
                }
            }
            if let Some(outcome) = Box::pin(self.write_on_source(envelope, for_source)).await? {
                return Ok(outcome);
            }
        }
    }

    /// `None` if it is to be tried again, here or there.
    async fn write_on_source(
        &self,
        envelope: &Envelope,
        command: &Kind,
    ) -> Result<Option<Outcome>, Error> {
        let Some(source) = self.source.await_route(envelope).await? else { return Ok(None) };
        if self.permissions.access.borrow().enabled {
            self.source.catch_up(envelope).await?;
        }
        let (bytes, began) = (self.check(envelope, command).await?, Stopwatch::start());
        let leases = match command {
            Kind::Put(put) => [put.lease].into(),
            Kind::LeaseRevoke(revoke) => [revoke.id].into(),
            Kind::Txn(txn) => txn.leases(),
            _ => Default::default(),
        };
        self.check_leases(envelope, leases).await?;
        let _permits = self
            .admission
            .admit(&envelope.share, bytes, self.deadlines.request_timeout / 2)
            .await?;
        let written = self.source.write(&source, envelope, command).await.transpose();
        let Some(written) = written else { return Ok(None) };
        let outcome = self.requests.record(command.name(), began, written)?;
        // A watch shows neither. If this fails, the leader finds them by itself, a little later.
        let kind = match command {
            Kind::Compact(compaction) => Some(source_change::Kind::Compact(compaction.revision)),
            Kind::LeaseGrant(grant) => {
                let ttls_s = [(grant.id, grant.ttl)].into();
                Some(source_change::Kind::Leases(CopiedLeases { ttls_s, gone: Vec::new() }))
            }
            _ => None,
        };
        if kind.is_some() {
            let copy = Kind::SourceChange(SourceChange { kind });
            let _ = self.propose(&self.deadlines.internal(envelope), &copy).await;
        }
        Ok(Some(outcome))
    }

    /// On a standby: that the caller may write all the keys of these leases.
    pub async fn check_leases(
        &self,
        envelope: &Envelope,
        leases: BTreeSet<i64>,
    ) -> Result<(), Error> {
        let account = self.permissions.check(envelope, Access::limited_user)?;
        let Some(account) = account.filter(|_| leases.iter().any(|id| *id != 0)) else {
            return Ok(());
        };
        self.pool.read_blocking(envelope, move |store| store.check_leases(leases, &account)).await
    }

    /// Returns the command's size.
    async fn check(&self, envelope: &Envelope, command: &Kind) -> Result<usize, Error> {
        let permitted =
            self.permissions.authorize(envelope, |access, caller| access.command(caller, command));
        let (permitted, bytes) = (permitted.await, command.encoded_len());
        if bytes > self.request_bytes_max && permitted != Err(Error::InvalidToken) {
            return Err(Error::RequestTooLarge);
        }
        permitted.map(|()| bytes)
    }

    async fn write_here(&self, envelope: &Envelope, command: &Kind) -> Result<Outcome, Error> {
        // What counts is the applier's check. This one keeps a stranger's bytes out of the log.
        let bytes = self.check(envelope, command).await?;
        // Members' files differ in size, so the quota is judged here and never at apply.
        if quorate_applier::takes_space(command)
            && self.pool.reader().size().used_bytes + bytes as u64 > self.data_bytes_max
        {
            Box::pin(self.raise_nospace(envelope)).await?;
            return Err(Error::NoSpace);
        }
        let (name, began) = (command.name(), Stopwatch::start());
        let outcome = self.propose(envelope, command).await;
        self.requests.record(name, began, self.report_limits(envelope, outcome))
    }

    fn report_limits(
        &self,
        envelope: &Envelope,
        outcome: Result<Outcome, Error>,
    ) -> Result<Outcome, Error> {
        let report = |bound: &LimitBound| self.limits.add(bound, envelope.caller.name());
        match outcome {
            Ok(Outcome::Warned(outcome, bounds)) => {
                bounds.iter().for_each(report);
                Ok(*outcome)
            }
            Err(Error::OverLimit(bound)) => {
                report(&bound);
                Err(Error::OverLimit(bound))
            }
            other => other,
        }
    }

    async fn propose(&self, envelope: &Envelope, kind: &Kind) -> Result<Outcome, Error> {
        // A `Command` has no other field. Decoding a put and encoding it again is about 1% of its CPU, and
        // keeps unknown fields out of the log.
        let mut command = Vec::with_capacity(kind.encoded_len());
        kind.encode(&mut command);
        envelope.timeline.enter(Stage::Queue);
        // Half of the server's own timeout, so that a write that gets its turn has time to finish.
        let turn = self
            .admission
            .admit(&envelope.share, command.len(), self.deadlines.request_timeout / 2)
            .await;
        let (_held, permit) = turn.map_err(|error| self.count_failure(error))?;
        let (reply, outcome) = Reply::channel();
        let waiter = Waiter { envelope: envelope.clone(), reply, permit: Some(permit) };
        self.raft_node.do_send(Propose { command: command.into(), required_term: None, waiter });
        // The others may commit it after this member has stopped.
        let unknown_fate = |error| if error == Error::Stopped { Error::Timeout } else { error };
        let outcome = self.deadlines.limit(envelope, outcome).await;
        outcome.map_err(|error| self.count_failure(unknown_fate(error)))
    }

    async fn raise_nospace(&self, cause: &Envelope) -> Result<(), Error> {
        let (member, alarm) = (self.status.id, AlarmType::Nospace);
        if !self.status.cluster().has_alarm(member.0, alarm) {
            tracing::warn!(%member, alarm = alarm.as_str_name(), "message exceeded backend quota; raising alarm");
            let action = AlarmAction::Activate as i32;
            let request = AlarmRequest { action, member_id: member.0, alarm: alarm as i32 };
            self.propose(&self.deadlines.internal(cause), &Kind::Alarm(request)).await?;
        }
        Ok(())
    }

    /// A command that was applied, and refused for what it asked, is no failure of the proposal.
    fn count_failure(&self, error: Error) -> Error {
        if matches!(error, Error::Timeout | Error::TimeoutLeaderFailed | Error::TooManyRequests) {
            self.failures.inc();
        }
        error
    }
}
