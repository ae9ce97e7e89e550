mod damage;
mod formats;
mod history;
mod inspection;
mod large_writes;
mod maintenance;
mod quotas;
mod seeding;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use quorate_messages::apply::{Action, ApplyBatch, DecodedEntry};
use quorate_messages::lease::LeaseRecord;
use quorate_messages::snapshot::Snapshots;
use quorate_messages::{Envelope, Outcome, Reply, Waiter};
use quorate_model::{Author, LeaseId, LogIndex, Revision, Term};
use quorate_proto::KeyValue;
use quorate_proto::etcdserverpb as pb;
use quorate_proto::etcdserverpb::request_op::Request;
use quorate_proto::quorate::{Cluster, LeaseGrantId};
use quorate_runtime::{Time, TraceContext};
use rand::prelude::*;

use crate::database::Table;
use crate::*;

/// A store whose flushes run when the test says so.
struct StoreFixture {
    core: Core,
    files: Arc<LmdbFiles>,
    flush: Option<FlushJob>,
}

impl StoreFixture {
    fn open(dir: &Path) -> Self {
        let files = Arc::new(LmdbFiles::open(dir, &Default::default()).unwrap());
        if files.current().is_none() {
            create(&*files, &Cluster::default()).unwrap();
        }
        Self { core: Core::open(files.clone()).unwrap().0, files, flush: None }
    }

    /// A file that was replaced is closed by a thread of its own, and until then keeps its path.
    fn open_when_released(dir: &Path) -> Self {
        for name in ["db", "staged-0", "staged-1"] {
            let path = dir.canonicalize().unwrap().join(name);
            heed::env_closing_event(path).iter().for_each(heed::EnvClosingEvent::wait);
        }
        Self::open(dir)
    }

    fn store(&self) -> ReadView {
        self.core.reader().read_view().unwrap()
    }

    fn advance(&mut self) -> Effects {
        let mut effects = self.core.advance().unwrap();
        self.flush = self.flush.take().or(effects.flush.take());
        for job in effects.reads.drain(..) {
            if let ReadOutcome::Hash(hash) = job.run().unwrap() {
                self.core.hashed(hash).unwrap();
            }
        }
        effects
    }

    fn apply(&mut self, action: Action) -> Result<Outcome, Error> {
        self.core.enqueue(ApplyBatch::Entries(vec![step(self.store().applied().next(), action)]));
        self.advance().answers.pop().unwrap().1
    }

    fn put(&mut self, key: impl Into<Bytes>, value: impl Into<Bytes>, lease: i64) {
        let put =
            pb::PutRequest { key: key.into(), value: value.into(), lease, ..Default::default() };
        self.apply(Action::Put(put)).unwrap();
    }

    fn start_flush(&mut self) {
        self.core.flush_soon();
        self.advance();
    }

    fn finish_flush(&mut self) {
        if let Some(job) = self.flush.take() {
            let Flushed::Done(rewriting) = job.run().unwrap() else { panic!("the disk is full") };
            self.core.flushed(rewriting).unwrap();
        }
    }

    fn flush_all(&mut self) {
        self.finish_flush();
        self.start_flush();
        self.finish_flush();
    }

    fn sweep(&mut self) -> bool {
        self.core.sweep(1000);
        let Effects { sweep, swept, .. } = self.advance();
        if sweep && swept.is_none() {
            self.finish_flush();
        }
        sweep
    }

    fn rows(&self, table: Table) -> usize {
        let store = self.store();
        let mut rows = store.scan(table, &[]).unwrap();
        std::iter::from_fn(|| rows.next_row().unwrap().map(drop)).count()
    }
}

fn step(index: LogIndex, action: Action) -> DecodedEntry {
    let envelope = Envelope::internal(Time::default());
    let waiter = Some(Waiter { envelope, reply: Reply::channel().0, permit: None });
    let (term, trace) = (Term(2), TraceContext::NONE);
    let author =
        Author { unix_ms: index.0, user: format!("u{}", index.0 % 3), ..Default::default() };
    DecodedEntry {
        index,
        term,
        weight: 1,
        name: "",
        trace,
        author,
        action,
        non_root_account: None,
        waiter,
    }
}

fn everything(store: &ReadView, revision: i64) -> Vec<KeyValue> {
    let (key, range_end) = ("\0".into(), "\0".into());
    store.range(&pb::RangeRequest { key, range_end, revision, ..Default::default() }).unwrap().kvs
}

fn state(store: &ReadView) -> (LogIndex, Vec<KeyValue>, KvHash, Vec<LeaseRecord>, u32) {
    let (hash, leases) = (store.hash_kv(Revision(0)).unwrap(), store.leases().unwrap());
    (store.applied(), everything(store, 0), hash, leases, store.digest().unwrap())
}

fn delete(key: &'static str, range_end: &'static str) -> pb::DeleteRangeRequest {
    pb::DeleteRangeRequest { key: key.into(), range_end: range_end.into(), prev_kv: false }
}

fn grant(id: i64) -> Action {
    Action::LeaseGrant(pb::LeaseGrantRequest { ttl: 60, id }, Default::default(), Vec::new())
}

#[test]
fn every_revision_reads_the_same_wherever_flushes_and_sweeps_have_got_to() {
    let dir = tempfile::tempdir().unwrap();
    let (mut fixture, mut rng) = (StoreFixture::open(dir.path()), StdRng::seed_from_u64(3));
    let mut model = BTreeMap::from([(1, BTreeMap::new())]);
    for step in 0..3000 {
        let (&revision, keys) = model.last_key_value().unwrap();
        let mut keys: BTreeMap<&str, String> = keys.clone();
        // One key is busy enough to have links of two levels.
        let key = *["busy", "busy", "busy", "a", "b", "c"].choose(&mut rng).unwrap();
        match rng.random_range(0..1000) {
            0..2 => {
                let at = rng.random_range(*model.first_key_value().unwrap().0..=revision);
                fixture.apply(Action::Compact(Revision(at))).ok();
                model = model.split_off(&at);
            }
            2..20 => drop(fixture.sweep()),
            20..40 => fixture.start_flush(),
            40..60 => fixture.finish_flush(),
            60..250 if keys.remove(key).is_some() => {
                fixture.apply(Action::DeleteRange(delete(key, ""))).unwrap();
                model.insert(revision + 1, keys);
            }
            _ => {
                fixture.put(key, step.to_string(), 0);
                keys.insert(key, step.to_string());
                model.insert(revision + 1, keys);
            }
        }
        let (&at, expected) = model.iter().choose(&mut rng).unwrap();
        let found = everything(&fixture.store(), at);
        let found = found.iter().map(|kv| (kv.fields().key, kv.fields().value));
        assert!(
            found.eq(expected.iter().map(|(k, v)| (k.as_bytes(), v.as_bytes()))),
            "step {step}"
        );
    }
}

#[test]
fn state_is_the_same_live_after_a_restart_and_after_a_snapshot() {
    let dirs = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let mut fixture = StoreFixture::open(dirs[0].path());
    fixture.apply(grant(1)).unwrap();
    for n in 0..300u32 {
        fixture.put(
            format!("{}{}", "k".repeat(n as usize * 7), n % 50),
            vec![1; 9000],
            (n % 2).into(),
        );
        if n == 150 {
            fixture.apply(Action::Compact(Revision(100))).unwrap();
            fixture.start_flush();
        }
    }
    let live = state(&fixture.store());

    let mut other = StoreFixture::open(dirs[1].path());
    let snapshots = |fixture: &StoreFixture| StoreSnapshots {
        reader: fixture.core.reader().clone(),
        files: fixture.files.clone(),
    };
    let mut export = snapshots(&fixture).export().unwrap();
    let staged = snapshots(&other).import(&mut std::iter::from_fn(|| export.next_part().ok()));
    other.core.enqueue(ApplyBatch::Snapshot(staged.unwrap(), Arc::default()));
    other.advance();
    assert!(state(&other.store()) == live);

    fixture.flush_all();
    drop((fixture, other, export));
    for dir in &dirs {
        assert!(state(&StoreFixture::open(dir.path()).store()) == live);
    }
}

#[test]
fn a_crash_leaves_the_data_and_the_applied_index_in_step() {
    let dir = tempfile::tempdir().unwrap();
    let mut fixture = StoreFixture::open(dir.path());
    fixture.put("flushed", "", 0);
    let flushed = state(&fixture.store());
    fixture.start_flush();
    fixture.put("only in the overlay", "", 0);
    fixture.finish_flush();
    drop(fixture);
    assert!(state(&StoreFixture::open(dir.path()).store()) == flushed);
}

#[test]
fn a_snapshot_that_is_never_installed_leaves_no_file() {
    let dir = tempfile::tempdir().unwrap();
    let fixture = StoreFixture::open(dir.path());
    drop(fixture.files.stage().unwrap());
    assert_eq!(files_in(dir.path()), ["db", "db-lock"]);
}

fn files_in(dir: &std::path::Path) -> Vec<std::ffi::OsString> {
    let entries = std::fs::read_dir(dir).unwrap();
    let mut names = Vec::from_iter(entries.map(|entry| entry.unwrap().file_name()));
    names.sort();
    names
}

#[test]
fn compaction_frees_all_but_what_a_read_or_a_watch_can_still_reach() {
    let dir = tempfile::tempdir().unwrap();
    let mut fixture = StoreFixture::open(dir.path());
    (0..2500).for_each(|n| fixture.put(["kept", "x", "y"][n % 3], "", 0));
    fixture.apply(Action::DeleteRange(delete("x", "z"))).unwrap();
    fixture.apply(Action::Compact(fixture.store().revision())).unwrap();
    let hash = fixture.store().hash_kv(Revision(0));
    while fixture.sweep() {}
    assert_eq!(
        (fixture.rows(Table::History), fixture.rows(Table::Index)),
        (3, 3),
        "two are tombstones"
    );
    assert_eq!(fixture.store().hash_kv(Revision(0)), hash);

    fixture.put("kept", "", 0);
    fixture.apply(Action::Compact(fixture.store().revision())).unwrap();
    while fixture.sweep() {}
    assert_eq!((fixture.rows(Table::History), fixture.rows(Table::Index)), (1, 1));
}

#[test]
fn a_revoked_lease_deletes_its_keys_in_one_revision() {
    let dir = tempfile::tempdir().unwrap();
    let mut fixture = StoreFixture::open(dir.path());
    fixture.apply(grant(1)).unwrap();
    ["a", "b", "moved"].into_iter().for_each(|key| fixture.put(key, "", 1));
    fixture.put("moved", "", 0);
    let revoked = fixture.apply(Action::LeaseRevoke(pb::LeaseRevokeRequest { id: 1 }));
    assert_eq!(revoked, Ok(Outcome::At(Revision(6))));
    assert_eq!((everything(&fixture.store(), 0).len(), fixture.rows(Table::LeaseKeys)), (1, 0));
}

#[test]
fn an_expiry_does_not_revoke_a_later_lease_with_the_same_id() {
    let dir = tempfile::tempdir().unwrap();
    let mut fixture = StoreFixture::open(dir.path());
    fixture.apply(grant(1)).unwrap();
    let first = LeaseGrantId { id: 1, granted_at: fixture.store().applied().0 };
    fixture.apply(Action::LeaseRevoke(pb::LeaseRevokeRequest { id: 1 })).unwrap();
    fixture.apply(grant(1)).unwrap();
    assert_eq!(fixture.apply(Action::LeaseExpire(first)), Err(Error::LeaseNotFound));
}

fn delete_all_then(put: pb::PutRequest) -> Action {
    let ops = [Request::RequestDeleteRange(delete("a", "\0")), Request::RequestPut(put)];
    let success = ops.map(|request| pb::RequestOp { request: Some(request) }).into();
    Action::Txn(pb::TxnRequest { success, ..Default::default() })
}

#[test]
fn a_transaction_that_is_refused_halfway_leaves_no_trace() {
    let dir = tempfile::tempdir().unwrap();
    let mut fixture = StoreFixture::open(dir.path());
    fixture.put("k", "v", 0);
    let before = everything(&fixture.store(), 0);
    let put = pb::PutRequest { key: "k".into(), ignore_value: true, ..Default::default() };
    assert_eq!(fixture.apply(delete_all_then(put)), Err(Error::KeyNotFound));
    assert_eq!(
        (everything(&fixture.store(), 0), fixture.store().revision()),
        (before, Revision(2))
    );
}

#[test]
fn a_key_deleted_and_put_in_one_revision_survives_compaction_there() {
    let dir = tempfile::tempdir().unwrap();
    let mut fixture = StoreFixture::open(dir.path());
    fixture.put("k", "old", 0);
    let put = pb::PutRequest { key: "k".into(), value: "new".into(), ..Default::default() };
    fixture.apply(delete_all_then(put)).unwrap();
    fixture.apply(Action::Compact(Revision(3))).unwrap();
    while fixture.sweep() {}
    assert_eq!(everything(&fixture.store(), 0)[0].fields().value, b"new");
}

#[test]
fn a_record_that_fails_its_checksum_is_never_served() {
    let dir = tempfile::tempdir().unwrap();
    let mut fixture = StoreFixture::open(dir.path());
    fixture.put("k", "a distinctive value", 0);
    fixture.flush_all();
    drop(fixture);
    let mut file = std::fs::read(dir.path().join("db")).unwrap();
    let at = file.windows(11).position(|bytes| bytes == b"distinctive").unwrap();
    file[at] ^= 1;
    std::fs::write(dir.path().join("db"), file).unwrap();

    let request = pb::RangeRequest { key: "k".into(), ..Default::default() };
    let error = StoreFixture::open(dir.path()).store().range(&request).unwrap_err();
    assert!(error.to_string().ends_with("of its history table fails its checksum"), "{error}");
}

#[test]
fn closing_does_not_wait_for_entries_that_go_on_arriving() {
    let dir = tempfile::tempdir().unwrap();
    let (mut fixture, (reply, mut closed)) = (StoreFixture::open(dir.path()), Reply::channel());
    fixture.put("before", "", 0);
    fixture.core.close(reply);
    fixture.advance();
    fixture.put("during", "", 0);
    fixture.finish_flush();
    fixture.put("after", "", 0);
    assert_eq!(closed.try_take(), Some(Ok(())));
}

#[test]
fn each_page_counts_what_remains_at_its_own_revision() {
    let dir = tempfile::tempdir().unwrap();
    let mut fixture = StoreFixture::open(dir.path());
    ["a", "b", "c", "d", "e"].into_iter().for_each(|key| fixture.put(key, "", 0));
    let page = |fixture: &StoreFixture,
                key: &'static str,
                range_end: &'static str,
                revision,
                min_mod_revision| {
        let (key, range_end) = (key.into(), range_end.into());
        let request = pb::RangeRequest {
            key,
            range_end,
            revision,
            min_mod_revision,
            limit: 2,
            ..Default::default()
        };
        let response = fixture.store().range(&request).unwrap();
        (response.count, response.kvs.len(), response.more)
    };
    assert_eq!(page(&fixture, "a", "z", 0, 0), (5, 2, true));
    fixture.put("f", "", 0);
    assert_eq!(page(&fixture, "b\0", "z", 0, 0), (4, 2, true));
    assert_eq!(page(&fixture, "b\0", "d", 6, 0), (1, 1, false));
    assert_eq!(page(&fixture, "b\0", "z", 6, 0), (3, 2, true));
    assert_eq!(page(&fixture, "d\0", "z", 6, 0), (1, 1, false));
    assert_eq!(page(&fixture, "a", "z", 6, 3), (5, 2, true));
    assert_eq!(page(&fixture, "c\0", "z", 6, 0), (2, 2, false));
}

#[test]
fn a_page_that_was_read_ahead_is_the_one_that_would_have_been_read() {
    let dir = tempfile::tempdir().unwrap();
    let mut fixture = StoreFixture::open(dir.path());
    ["a", "b", "c", "d", "e", "f", "g"].into_iter().for_each(|key| fixture.put(key, "old", 0));
    let from = |key: &'static str| {
        let (key, range_end) = (key.into(), "z".into());
        pb::RangeRequest { key, range_end, revision: 8, limit: 2, ..Default::default() }
    };
    let third = from("d\0");
    let after_two_pages = |fixture: &mut StoreFixture,
                           request: &pb::RangeRequest,
                           compacts: bool| {
        ["a", "b\0"].into_iter().for_each(|key| drop(fixture.store().range(&from(key)).unwrap()));
        fixture.store().read_ahead();
        fixture.put("e", "new", 0);
        if compacts {
            fixture.apply(Action::Compact(Revision(9))).unwrap();
        }
        let mut payments = 0;
        let page = fixture.store().range_reserving(request, &mut |_| {
            payments += 1;
            true
        });
        (page.ok(), payments)
    };
    for (request, is_ahead) in [
        (third.clone(), true),
        (pb::RangeRequest { limit: 3, ..third.clone() }, false),
        (pb::RangeRequest { keys_only: true, ..third.clone() }, false),
        (pb::RangeRequest { min_mod_revision: 7, ..third.clone() }, false),
        (pb::RangeRequest { revision: 0, ..third.clone() }, false),
    ] {
        let (page, payments) = after_two_pages(&mut fixture, &request, false);
        let end =
            crate::records::Position::end_of(fixture.store().readable(request.revision).unwrap());
        assert_eq!(page, fixture.store().range_before(&request, end, None, &mut |_| true).ok());
        assert_eq!(payments == 1, is_ahead, "{request:?}");
    }
    assert_eq!(after_two_pages(&mut fixture, &third, true), (None, 0));
}

#[test]
fn every_version_of_a_key_with_thousands_is_found() {
    let dir = tempfile::tempdir().unwrap();
    let mut fixture = StoreFixture::open(dir.path());
    (2..3000).for_each(|revision| fixture.put("k", revision.to_string(), 0));
    for compacted in [2, 1024, 1025, 2500] {
        fixture.apply(Action::Compact(Revision(compacted))).unwrap();
        while fixture.sweep() {}
        let next = fixture.store().revision().0 + 1;
        (next..next + 40).for_each(|revision| fixture.put("k", revision.to_string(), 0));
        for revision in compacted..=fixture.store().revision().0 {
            assert_eq!(
                everything(&fixture.store(), revision)[0].fields().value,
                revision.to_string().as_bytes()
            );
        }
    }
}

#[test]
fn values_that_differ_late_or_not_at_all_sort_as_their_bytes_do() {
    use pb::range_request::{SortOrder, SortTarget};
    let (dir, mut rng) = (tempfile::tempdir().unwrap(), StdRng::seed_from_u64(9));
    let mut fixture = StoreFixture::open(dir.path());
    for n in 0..500 {
        let mut value = vec![0; *[0, 1, 15, 16, 17, 40, 90].choose(&mut rng).unwrap()];
        value.iter_mut().step_by(17).for_each(|byte| *byte = rng.random_range(0..2));
        fixture.put(n.to_string(), value, 0);
    }
    for order in [SortOrder::Ascend, SortOrder::Descend] {
        let (key, range_end) = ("\0".into(), "\0".into());
        let (sort_target, sort_order) = (SortTarget::Value as i32, order as i32);
        let request =
            pb::RangeRequest { key, range_end, sort_target, sort_order, ..Default::default() };
        let mut expected = everything(&fixture.store(), 0);
        expected.sort_by(|a, b| {
            let ascending = a.fields().value.cmp(b.fields().value);
            if order == SortOrder::Ascend { ascending } else { ascending.reverse() }
        });
        assert!(fixture.store().range(&request).unwrap().kvs == expected);
    }
}
