use quorate_model::{LeaseOwner, LimitBound};
use quorate_proto::quoratepb::LimitMeasure::{Bytes as LiveBytes, HistoryBytes, Keys};
use quorate_proto::quoratepb::{Limit, LimitKind, LimitMeasure};

use super::*;

fn limit(prefix: &'static str, maxima: &[(LimitMeasure, u64)]) -> Limit {
    let maxima = maxima.iter().map(|(measure, max)| (*measure as i32, *max)).collect();
    Limit { kind: LimitKind::Prefix as i32, name: prefix.into(), maxima, warn_only: false }
}

fn put(key: &str, value_bytes: usize) -> pb::PutRequest {
    pb::PutRequest {
        key: key.to_owned().into(),
        value: vec![7; value_bytes].into(),
        ..Default::default()
    }
}

fn txn(ops: impl IntoIterator<Item = Request>) -> pb::TxnRequest {
    let success = ops.into_iter().map(|op| pb::RequestOp { request: Some(op) }).collect();
    pb::TxnRequest { success, ..Default::default() }
}

impl StoreFixture {
    fn set_limits(&mut self, limits: Vec<Limit>) {
        self.apply(Action::SaveLimits(Cluster { limits, ..Default::default() })).unwrap();
    }

    fn count_quotas(&mut self) {
        while let Some(count) = self.store().count_quota().unwrap() {
            self.apply(Action::QuotaCount(count)).unwrap();
        }
    }

    fn with_limits(dir: &Path, limits: Vec<Limit>) -> Self {
        let mut fixture = Self::open(dir);
        fixture.set_limits(limits);
        fixture.count_quotas();
        fixture
    }

    /// The prefix and the measure that refuse it, if any do.
    fn refusal(&mut self, action: Action) -> Option<(Bytes, LimitMeasure)> {
        let before = (self.store().revision(), self.core.reader().quotas());
        let Error::OverLimit(bound) = self.apply(action).err()? else { panic!("it is no limit's") };
        assert_eq!((self.store().revision(), self.core.reader().quotas()), before);
        Some((bound.name.clone(), bound.measure))
    }

    fn try_put(&mut self, key: &str, value_bytes: usize) -> Option<(Bytes, LimitMeasure)> {
        self.refusal(Action::Put(put(key, value_bytes)))
    }

    fn uses(&self) -> Vec<(i64, i64)> {
        self.store().quotas().map(|quota| (quota.keys, quota.bytes)).collect()
    }
}

#[test]
fn every_prefix_of_a_key_counts_it_and_no_other_does() {
    let dir = tempfile::tempdir().unwrap();
    let prefixes = [("a", 3), ("aa", 0), ("ab", 1), ("aba", 0), ("b", 0)];
    let mut fixture = StoreFixture::with_limits(
        dir.path(),
        prefixes.map(|(p, max)| limit(p, &[(Keys, max)])).into(),
    );
    assert_eq!(fixture.try_put("abb", 10), None);
    assert_eq!(fixture.try_put("abc", 10), Some(("ab".into(), Keys)));
    assert_eq!(["a", "ac", "c", "0"].map(|key| fixture.try_put(key, 10)), [const { None }; 4]);
    assert_eq!(fixture.try_put("ad", 10), Some(("a".into(), Keys)));
    assert_eq!(fixture.uses(), [(3, 36), (0, 0), (1, 13), (0, 0), (0, 0)]);
}

#[test]
fn a_transaction_is_judged_by_its_net_effect_and_refused_whole_at_any_depth() {
    let dir = tempfile::tempdir().unwrap();
    let mut fixture = StoreFixture::with_limits(dir.path(), vec![limit("t/", &[(LiveBytes, 103)])]);
    assert_eq!(fixture.try_put("t/1", 100), None);
    let new = || Request::RequestPut(put("t/2", 100));
    let nested = txn([Request::RequestPut(put("elsewhere", 1)), Request::RequestTxn(txn([new()]))]);
    for refused in [txn([new()]), nested] {
        assert_eq!(fixture.refusal(Action::Txn(refused)), Some(("t/".into(), LiveBytes)));
    }
    let moved = txn([new(), Request::RequestDeleteRange(delete("t/1", ""))]);
    assert_eq!(fixture.refusal(Action::Txn(moved)), None);
    assert_eq!((fixture.uses(), everything(&fixture.store(), 0).len()), (vec![(1, 103)], 1));
}

#[test]
fn a_count_is_right_whatever_is_written_around_it_and_outlasts_a_restart() {
    let dir = tempfile::tempdir().unwrap();
    let mut fixture = StoreFixture::open(dir.path());
    fixture.apply(grant(1)).unwrap();
    (0..10).for_each(|n| fixture.put(format!("t/{n}"), "old", n % 2));
    fixture.set_limits(vec![limit("t/", &[(Keys, 1)]), limit("u/", &[(Keys, 1)])]);
    let outdated = fixture.store().count_quota().unwrap().unwrap();
    fixture.flush_all();
    fixture.set_limits(Vec::new());
    fixture.apply(Action::DeleteRange(delete("t/0", ""))).unwrap();
    fixture.set_limits(vec![limit("t/", &[(Keys, 1)])]);

    fixture.put("t/new", "", 0);
    let count = fixture.store().count_quota().unwrap().unwrap();
    fixture.apply(Action::LeaseRevoke(pb::LeaseRevokeRequest { id: 1 })).unwrap();
    for count in [outdated, count.clone(), count] {
        fixture.apply(Action::QuotaCount(count)).unwrap();
    }
    fixture.flush_all();
    drop(fixture);
    assert_eq!(StoreFixture::open(dir.path()).uses(), [(5, 4 * 6 + 5)]);
}

#[test]
fn rewrites_stop_at_the_historys_maximum_until_a_compaction_frees_what_it_passes() {
    let dir = tempfile::tempdir().unwrap();
    let mut fixture =
        StoreFixture::with_limits(dir.path(), vec![limit("k", &[(HistoryBytes, 100_000)])]);
    let rewrites = |fixture: &mut StoreFixture| {
        (0..).take_while(|_| fixture.try_put("k", 51).is_none()).count()
    };
    assert_eq!(rewrites(&mut fixture), 1 + 1000);
    assert_eq!(fixture.try_put("k2", 1), None);
    assert!(fixture.store().quotas().all(|quota| quota.history.len() <= 64));

    fixture.apply(Action::Compact(Revision(502))).unwrap();
    assert!((500 - 1000 / 16..=500).contains(&rewrites(&mut fixture)));
    fixture.apply(Action::Compact(fixture.store().revision())).unwrap();
    assert_eq!(rewrites(&mut fixture), 1000);
}

#[test]
fn deletes_and_smaller_values_pass_a_full_quota_but_cannot_fill_the_store() {
    let dir = tempfile::tempdir().unwrap();
    let mut fixture = StoreFixture::open(dir.path());
    fixture.put("k", vec![0; 1 << 20], 0);
    fixture.put("k2", "v", 0);
    fixture.set_limits(vec![limit("k", &[(LiveBytes, 0), (Keys, 0), (HistoryBytes, 0)])]);
    fixture.count_quotas();
    let shrunk =
        (1..1 << 20).rev().take_while(|bytes| fixture.try_put("k", *bytes).is_none()).count();
    assert_eq!(shrunk, 5);
    assert_eq!(fixture.try_put("k", 1 << 18), None);
    assert_eq!(fixture.refusal(Action::DeleteRange(delete("k", "l"))), None);
    assert_eq!(fixture.uses(), [(0, 0)]);
}

#[test]
fn a_limit_that_only_warns_lets_the_write_through_and_says_so() {
    let dir = tempfile::tempdir().unwrap();
    let limit = Limit { warn_only: true, ..limit("k", &[(Keys, 0)]) };
    let mut fixture = StoreFixture::with_limits(dir.path(), vec![limit.clone()]);
    let Ok(Outcome::Warned(_, bounds)) = fixture.apply(Action::Put(put("k", 1))) else {
        panic!("no warning")
    };
    assert_eq!(
        (bounds, fixture.uses()),
        (vec![LimitBound::of(&limit, Keys).unwrap()], vec![(1, 2)])
    );
}

#[test]
fn an_owners_leases_count_until_they_end() {
    let dir = tempfile::tempdir().unwrap();
    let mut fixture = StoreFixture::open(dir.path());
    let bound = LimitBound::of(&limit("user", &[(LimitMeasure::Leases, 2)]), LimitMeasure::Leases);
    let is_granted = |fixture: &mut StoreFixture, id, owner| {
        let request = pb::LeaseGrantRequest { ttl: 60, id };
        fixture
            .refusal(Action::LeaseGrant(request, LeaseOwner(owner), Vec::from_iter(bound.clone())))
            .is_none()
    };
    assert_eq!(
        [(1, 7), (2, 7), (3, 7), (4, 8)].map(|(id, owner)| is_granted(&mut fixture, id, owner)),
        [true, true, false, true]
    );
    fixture.apply(Action::LeaseRevoke(pb::LeaseRevokeRequest { id: 1 })).unwrap();
    assert_eq!([5, 6].map(|id| is_granted(&mut fixture, id, 7)), [true, false]);
}
