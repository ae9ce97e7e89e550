use std::time::Duration;

use quorate_messages::lease::{Leading, LeaseChange, LeaseRecord};
use quorate_messages::{Pending, Reply};
use quorate_model::{Error, LeaseId, LogIndex, Term};
use quorate_proto::quorate::command::Kind;
use quorate_runtime::Time;

use crate::leader_state::{Proposal, Renewal};
use crate::table::LeaseTable;

const TTL: Duration = Duration::from_secs(10);
const LEASE: LeaseRecord = LeaseRecord {
    id: LeaseId(1),
    granted_at: LogIndex(5),
    ttl: TTL,
    spent: Duration::ZERO,
    owner: quorate_model::LeaseOwner(0),
};

/// A table whose proposals commit when the test says so.
struct Fixture {
    table: LeaseTable,
    now: Time,
    term: Term,
    expired_at: Option<Duration>,
}

impl Fixture {
    fn with_lease() -> Self {
        let table = LeaseTable::new(Duration::from_secs(1));
        let mut fixture = Self { table, now: Time::default(), term: Term(0), expired_at: None };
        fixture.elect();
        fixture.change(vec![LeaseChange::Granted(LEASE)]);
        fixture
    }

    fn change(&mut self, changes: Vec<LeaseChange>) {
        self.table.changed(changes, self.term, self.now);
    }

    fn elect(&mut self) {
        self.term.0 += 1;
        self.table.leading(Leading(Some(self.term)), self.now);
        self.change(Vec::new());
    }

    fn commit(&mut self, Proposal { command, tag }: Proposal) {
        let change = match command {
            Kind::LeaseCheckpoints(batch) => {
                let spent = Duration::from_millis(batch.checkpoints[0].spent_ms);
                LeaseChange::Checkpointed(LeaseRecord { spent, ..LEASE })
            }
            _ => {
                self.expired_at = Some(self.now.0);
                LeaseChange::Revoked(LEASE.id)
            }
        };
        self.change(vec![change]);
        self.table.settled(tag, Ok(()), self.now);
    }

    fn pass(&mut self, tenths: u32) {
        for _ in 0..tenths {
            self.now = self.now + Duration::from_millis(100);
            self.table.advance(self.now).into_iter().for_each(|proposal| self.commit(proposal));
        }
    }

    fn renew(&mut self) -> Pending<Duration> {
        let (reply, renewed) = Reply::channel();
        let renewal = Renewal { deadline: self.now + TTL, reply };
        self.table.renew(LEASE.id, self.term, renewal, self.now);
        renewed
    }
}

#[test]
fn a_lease_ends_one_ttl_after_its_last_renewal() {
    let mut fixture = Fixture::with_lease();
    fixture.pass(30);
    assert_eq!(fixture.renew().try_take(), Some(Ok(TTL)));
    fixture.pass(200);
    assert_eq!(fixture.expired_at, Some(Duration::from_secs(13)));
}

#[test]
fn a_lease_that_is_kept_alive_costs_no_log_entries() {
    let mut fixture = Fixture::with_lease();
    for _ in 0..20 {
        fixture.now = fixture.now + TTL / 3;
        assert!(fixture.table.advance(fixture.now).is_empty());
        assert_eq!(fixture.renew().try_take(), Some(Ok(TTL)));
    }
}

#[test]
fn time_without_a_leader_does_not_count() {
    let mut fixture = Fixture::with_lease();
    fixture.table.leading(Leading(None), fixture.now);
    fixture.pass(600);
    assert_eq!(fixture.renew().try_take(), Some(Err(Error::NotLeader)));
    fixture.elect();
    fixture.pass(200);
    assert_eq!(fixture.expired_at, Some(Duration::from_secs(60 + 10 + 1)));
}

#[test]
fn a_new_leader_waits_until_it_has_applied_its_own_term() {
    let mut fixture = Fixture::with_lease();
    fixture.table.leading(Leading(Some(Term(2))), fixture.now);
    assert_eq!(fixture.renew().try_take(), Some(Err(Error::NotLeader)));
}

#[test]
fn repeated_elections_do_not_keep_a_dead_clients_lease_alive() {
    let mut fixture = Fixture::with_lease();
    for _ in 0..15 {
        fixture.pass(20);
        fixture.elect();
    }
    assert!(fixture.expired_at.is_some_and(|at| at >= TTL), "{:?}", fixture.expired_at);
}

#[test]
fn a_renewal_is_not_answered_while_a_checkpoint_could_cut_it_short() {
    let mut fixture = Fixture::with_lease();
    fixture.now = fixture.now + TTL / 2;
    let checkpoint = fixture.table.advance(fixture.now).pop().unwrap();
    let mut renewed = fixture.renew();
    fixture.commit(checkpoint);
    assert_eq!(renewed.try_take(), None);

    fixture.pass(1);
    assert_eq!(renewed.try_take(), Some(Ok(TTL)));
    fixture.elect();
    fixture.pass(200);
    assert_eq!(fixture.expired_at, Some(Duration::from_millis(5_100 + 10_000 + 1_000)));
}

#[test]
fn a_renewal_that_comes_too_late_waits_for_the_revocation_which_is_retried() {
    let mut fixture = Fixture::with_lease();
    fixture.now = fixture.now + TTL;
    let expiry = fixture.table.advance(fixture.now).pop().unwrap();
    let mut renewed = fixture.renew();
    fixture.table.settled(expiry.tag, Err(Error::Timeout), fixture.now);
    assert_eq!(renewed.try_take(), None);

    fixture.pass(10);
    assert_eq!(renewed.try_take(), Some(Err(Error::LeaseNotFound)));
}

#[test]
fn a_leader_that_has_not_heard_of_a_later_term_renews_nothing() {
    let mut fixture = Fixture::with_lease();
    fixture.term.0 += 1;
    assert_eq!(fixture.renew().try_take(), Some(Err(Error::NotLeader)));
}

#[test]
fn renewals_do_not_pile_up_behind_a_revocation_that_is_stuck() {
    let mut fixture = Fixture::with_lease();
    fixture.now = fixture.now + TTL;
    assert_eq!(fixture.table.advance(fixture.now).len(), 1);
    let mut first = fixture.renew();
    fixture.now = fixture.now + TTL;
    assert_eq!(fixture.renew().try_take(), None);
    assert_eq!(first.try_take(), Some(Err(Error::Timeout)));
}

#[test]
fn a_renewal_whose_checkpoint_commits_after_the_expiry_is_proposed_finds_the_lease_gone() {
    let mut fixture = Fixture::with_lease();
    fixture.pass(50);
    let mut renewed = fixture.renew();
    let checkpoint = fixture.table.advance(fixture.now).pop().unwrap();
    fixture.now = fixture.now + TTL;
    let expiry = fixture.table.advance(fixture.now).pop().unwrap();
    fixture.commit(checkpoint);
    assert_eq!(renewed.try_take(), None);
    fixture.commit(expiry);
    assert_eq!(renewed.try_take(), Some(Err(Error::LeaseNotFound)));
}
