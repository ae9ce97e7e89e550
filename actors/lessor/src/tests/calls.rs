use std::sync::{Arc, mpsc};
use std::time::Duration;

use quorate_messages::apply::StoreStatus;
use quorate_messages::consensus::Confirmed;
use quorate_messages::lease::{
    Leading, LeaseCall, LeaseChange, LeaseChanges, LeaseQuery, LeaseRecord,
};
use quorate_messages::{Envelope, Pending, Reply};
use quorate_model::{Error, LeaseId, LogIndex, Revision, Term};
use quorate_proto::quorate::leader_response::Kind as Response;
use quorate_runtime::{ReplyTo, Time};

use crate::{Config, Core, Event};

const TTL: Duration = Duration::from_secs(10);
const TIMEOUT: Duration = Duration::from_secs(2);
const LEASE: LeaseRecord = LeaseRecord {
    id: LeaseId(1),
    granted_at: LogIndex(5),
    ttl: TTL,
    spent: Duration::ZERO,
    owner: quorate_model::LeaseOwner(0),
};

/// A leader whose store has applied entry 5, which granted the lease. Each entry makes a revision.
struct Fixture {
    core: Core,
    mailbox: mpsc::Receiver<Event>,
}

fn status(applied: u64, leases_sent_at: u64) -> StoreStatus {
    let (revision, leases_sent_at) = (Revision(applied as i64), LogIndex(leases_sent_at));
    StoreStatus { applied: LogIndex(applied), revision, leases_sent_at, ..Default::default() }
}

impl Fixture {
    fn new() -> Self {
        let (sender, mailbox) = mpsc::channel();
        let config = Config { grace: Duration::ZERO, proposal_timeout: TIMEOUT };
        let core = Core::new(config, ReplyTo::new(move |event| drop(sender.send(event))));
        let mut fixture = Self { core, mailbox };
        fixture.core.leading(Leading(Some(Term(1))), Time::default());
        fixture.change(5, LeaseChange::Granted(LEASE));
        fixture
    }

    fn change(&mut self, index: u64, change: LeaseChange) {
        let (changes, status) = (vec![change], status(index, index));
        self.core.changed(LeaseChanges { changes, applied_term: Term(1), status }, Time::default());
        self.settle();
    }

    fn observe(&mut self, status: StoreStatus) {
        self.core.observe(status, Arc::default());
        self.settle();
    }

    fn settle(&mut self) {
        self.core.advance(Time::default());
        while let Ok(event) = self.mailbox.try_recv() {
            self.core.event(event, Time::default());
            self.core.advance(Time::default());
        }
    }

    /// The barrier finds the log at entry 9.
    fn keep_alive(&mut self, id: i64, revocation: u64) -> Pending<Response> {
        let ((reply, answer), envelope) = (Reply::channel(), Envelope::internal(Time(TIMEOUT)));
        self.core.call(LeaseCall {
            envelope,
            id: LeaseId(id),
            query: LeaseQuery::KeepAlive,
            reply,
        });
        let barrier = self.core.advance(Time::default()).barriers.pop().unwrap();
        let (index, revocation) = (LogIndex(9), LogIndex(revocation));
        barrier.reply.send(Ok(Confirmed { index, term: Term(1), revocation }));
        self.settle();
        answer
    }
}

fn ttl_and_revision(answer: &mut Pending<Response>) -> Option<(i64, i64)> {
    let Ok(Response::KeepAlive(response)) = answer.try_take()? else { panic!("it was refused") };
    Some((response.ttl, response.header.unwrap().revision))
}

#[test]
fn a_keep_alive_does_not_wait_for_a_store_that_is_behind() {
    assert_eq!(ttl_and_revision(&mut Fixture::new().keep_alive(1, 0)), Some((10, 5)));
}

#[test]
fn a_keep_alive_waits_for_a_revocation_until_the_table_has_it_too() {
    let mut fixture = Fixture::new();
    let mut answer = fixture.keep_alive(1, 9);
    fixture.observe(status(9, 9));
    assert_eq!(ttl_and_revision(&mut answer), None);
    fixture.change(9, LeaseChange::Revoked(LEASE.id));
    assert_eq!(ttl_and_revision(&mut answer), Some((0, 9)));
}

#[test]
fn a_lease_is_not_called_gone_before_the_store_has_caught_up() {
    let mut fixture = Fixture::new();
    let (mut granted, mut unknown) = (fixture.keep_alive(2, 0), fixture.keep_alive(3, 0));
    fixture.change(7, LeaseChange::Granted(LeaseRecord { id: LeaseId(2), ..LEASE }));
    assert_eq!(ttl_and_revision(&mut unknown), None);
    fixture.observe(status(9, 7));
    assert_eq!(ttl_and_revision(&mut granted), Some((10, 9)));
    assert_eq!(ttl_and_revision(&mut unknown), Some((0, 9)));
}

#[test]
fn a_call_stops_waiting_for_the_store_at_its_deadline() {
    let mut fixture = Fixture::new();
    let mut answer = fixture.keep_alive(1, 9);
    assert!(fixture.core.advance(Time::default()).awaits_store);
    fixture.core.tick(Time(TIMEOUT));
    assert_eq!(answer.try_take(), Some(Err(Error::Timeout)));
    assert!(!fixture.core.advance(Time(TIMEOUT)).awaits_store);
}
