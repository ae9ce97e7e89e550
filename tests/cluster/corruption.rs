use std::fs;

use etcd_client::{AlarmAction, AlarmType};

use crate::harness::{Cluster, Member, refusal_text, until};

const VALUE: &[u8] = b"a distinctive value";

/// Changes the stored value of the cluster's one key. With `resealed` its checksum still fits, as
/// after a fault in the program and not in the disk.
fn tamper(member: &Member, resealed: bool) {
    let path = member.path("data/member/snap/db");
    let mut file = fs::read(&path).unwrap();
    let places: Vec<_> = (0..file.len()).filter(|at| file[*at..].starts_with(VALUE)).collect();
    assert!(!places.is_empty());
    for at in places {
        file[at] = b'A';
        // Before the value: the row's key, its checksum, its links, and the other fields.
        let (key, checksum, row) = (at - 55..at - 42, at - 42..at - 38, at - 38..at + VALUE.len());
        let fitting = crc32c::crc32c_append(crc32c::crc32c_append(1, &file[key]), &file[row]);
        if resealed {
            file[checksum].copy_from_slice(&fitting.to_le_bytes());
        }
    }
    fs::write(path, file).unwrap();
}

async fn with_one_member_tampered(settings: &str, resealed: bool) -> (Cluster, u64) {
    let mut cluster = Cluster::start(3, settings).await;
    cluster[2].client().await.put("k", VALUE, None).await.unwrap();
    let id = cluster[2].id().await;
    cluster.members[2].terminate().await;
    tamper(&cluster[2], resealed);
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
async fn a_record_that_fails_its_checksum_is_never_served() {
    let (mut cluster, _) = with_one_member_tampered("", false).await;
    cluster[2].healthy().await;
    assert!(cluster[2].client().await.get("k", None).await.is_err());
    cluster.members[2].stops_saying(&["fails its checksum"]).await;
}

#[tokio::test]
async fn the_initial_check_stops_a_member_that_differs_until_it_has_fetched_a_fresh_copy() {
    let (mut cluster, _) =
        with_one_member_tampered("feature-gates: InitialCorruptCheck=true", true).await;
    cluster.members[2].stops_saying(&["data inconsistency", "member/snap"]).await;
    fs::remove_dir_all(cluster[2].path("data/member/snap")).unwrap();
    cluster.start_all().await;
    assert_eq!(cluster[2].client().await.get("k", None).await.unwrap().kvs()[0].value(), VALUE);
}

#[tokio::test]
async fn the_periodic_check_raises_an_alarm_about_the_member_that_differs() {
    let (cluster, id) = with_one_member_tampered("corrupt-check-time: 300ms", true).await;
    assert_alarm_about(&cluster, id).await;
}

#[tokio::test]
async fn the_hashes_taken_at_a_compaction_show_the_member_that_differs() {
    let settings = "feature-gates: CompactHashCheck=true\ncompact-hash-check-time: 300ms";
    let (cluster, id) = with_one_member_tampered(settings, true).await;
    cluster[2].healthy().await;
    cluster[0].client().await.compact(2, None).await.unwrap();
    assert_alarm_about(&cluster, id).await;
}
