use std::fs;

use etcd_client::{AlarmAction, AlarmType};
use quorate_mvcc_store::database::{Mutation, Scan, Table};
use quorate_mvcc_store::{DatabaseFiles, LmdbFiles};

use crate::harness::{Cluster, Member, refusal_text, until};

const VALUE: &[u8] = b"a distinctive value";

/// Changes a table's first row as a fault in the program would, so that every checksum fits.
fn tamper(member: &Member, table: Table, change: impl FnOnce(&mut Vec<u8>)) {
    let database = LmdbFiles::open(&member.path("data/member/snap"), &Default::default())
        .unwrap()
        .current()
        .unwrap();
    let (rows, mut layers) = (database.read().unwrap(), Vec::new());
    rows.scan(table, &[], &mut layers).unwrap();
    let mut scan = Scan::new(layers);
    let (key, value) = scan.next_row().unwrap().unwrap();
    let mut value = value.to_vec();
    change(&mut value);
    database.commit(&mut [Mutation { table, key, value: Some(&value) }].into_iter()).unwrap();
}

async fn with_one_member_tampered(settings: &str) -> (Cluster, u64) {
    let mut cluster = Cluster::start(3, settings).await;
    cluster[2].client().await.put("k", VALUE, None).await.unwrap();
    let id = cluster[2].id().await;
    cluster.members[2].terminate().await;
    tamper(&cluster[2], Table::History, |row| *row.last_mut().unwrap() = b'E');
    cluster.members[2].spawn();
    (cluster, id)
}

async fn assert_alarm_about(cluster: &Cluster, id: u64) {
    let mut client = cluster[0].client().await;
    let alarms = until("the alarm is raised", async || {
        let listed = client.alarm(AlarmAction::Get, AlarmType::None, None).await.ok()?;
        (!listed.alarms().is_empty()).then(|| listed.alarms().to_vec())
    });
    let alarms: Vec<_> =
        alarms.await.iter().map(|alarm| (alarm.member_id(), alarm.alarm())).collect();
    assert_eq!(alarms, [(id, AlarmType::Corrupt)]);
    assert_eq!(refusal_text(client.put("k", "", None).await), "etcdserver: corrupt cluster");
}

#[tokio::test]
async fn the_periodic_check_also_compares_what_is_not_in_the_history() {
    let mut cluster = Cluster::start(3, "corrupt-check-time: 300ms").await;
    cluster[2].client().await.lease_grant(1000, None).await.unwrap();
    let id = cluster[2].id().await;
    cluster.members[2].terminate().await;
    tamper(&cluster[2], Table::Leases, |lease| lease[1] ^= 1);
    cluster.members[2].spawn();
    assert_alarm_about(&cluster, id).await;
}

#[tokio::test]
async fn the_initial_check_stops_a_member_that_differs_until_it_has_fetched_a_fresh_copy() {
    let (mut cluster, _) =
        with_one_member_tampered("feature-gates: InitialCorruptCheck=true").await;
    cluster.members[2].stops_saying(&["data inconsistency", "member/snap"]).await;
    fs::remove_dir_all(cluster[2].path("data/member/snap")).unwrap();
    cluster.start_all().await;
    assert_eq!(cluster[2].client().await.get("k", None).await.unwrap().kvs()[0].value(), VALUE);
}

#[tokio::test]
async fn the_periodic_check_raises_an_alarm_about_the_member_that_differs() {
    let (cluster, id) = with_one_member_tampered("corrupt-check-time: 300ms").await;
    assert_alarm_about(&cluster, id).await;
}

#[tokio::test]
async fn the_hashes_taken_at_a_compaction_show_the_member_that_differs() {
    let settings = "feature-gates: CompactHashCheck=true\ncompact-hash-check-time: 300ms";
    let (cluster, id) = with_one_member_tampered(settings).await;
    cluster[2].healthy().await;
    cluster[0].client().await.compact(2, None).await.unwrap();
    assert_alarm_about(&cluster, id).await;
}
