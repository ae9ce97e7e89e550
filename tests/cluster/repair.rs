//! What a member does about a damaged database.

use std::fs;
use std::os::unix::fs::FileExt;

use crate::harness::{Cluster, Member, keys, until};

const DATABASE: &str = "data/member/snap/db";
const SET_ASIDE: &str = "set the damaged database aside";

async fn with_keys(size: usize, settings: &str) -> Cluster {
    let mut cluster = Cluster::start(size, settings).await;
    let last = size - 1;
    let mut client = cluster[last].client().await;
    for n in 0..20 {
        client.put(format!("k{n}"), "a distinctive value".repeat(50), None).await.unwrap();
    }
    cluster.members[last].terminate().await;
    cluster
}

fn flip_values(member: &Member) {
    let bytes = fs::read(member.path(DATABASE)).unwrap();
    let file = fs::File::options().write(true).open(member.path(DATABASE)).unwrap();
    for at in (0..bytes.len()).filter(|at| bytes[*at..].starts_with(b"distinctive")) {
        file.write_all_at(b"D", at as u64).unwrap();
    }
}

fn cut(member: &Member, bytes: u64) {
    fs::File::options().write(true).open(member.path(DATABASE)).unwrap().set_len(bytes).unwrap();
}

async fn until_repaired(member: &Member) {
    member.until_logged(SET_ASIDE).await;
    member.healthy().await;
    assert_eq!(keys(&mut member.client().await, "k").await.len(), 20);
}

#[tokio::test]
async fn a_read_that_meets_damage_fails_and_the_member_fetches_a_sound_copy() {
    let mut cluster = with_keys(3, "").await;
    flip_values(&cluster[2]);
    cluster.start_all().await;
    assert!(cluster[2].client().await.get("k7", None).await.is_err());
    until_repaired(&cluster[2]).await;
    assert!(cluster[2].log().contains("of its history table fails its checksum"));
    assert!(cluster[2].path("data/member/snap/db.damaged").exists());
    cluster.converged().await;
}

#[tokio::test]
async fn the_scrub_finds_damage_that_no_request_meets() {
    let mut cluster = with_keys(3, "scrub-interval: 200ms").await;
    cluster.start_all().await;
    cluster[2].until_metric("quorate_store_last_scrub_timestamp_seconds", |at| at > 0.0).await;
    flip_values(&cluster[2]);
    until_repaired(&cluster[2]).await;
}

#[tokio::test]
async fn a_file_that_is_cut_under_a_running_member_is_replaced() {
    let mut cluster = with_keys(3, "scrub-interval: 200ms").await;
    cluster.start_all().await;
    cut(&cluster[2], 8192);
    until_repaired(&cluster[2]).await;
    assert!(cluster[2].log().contains("the database is damaged"));
}

#[tokio::test]
async fn a_member_finds_a_copy_although_its_initial_cluster_names_nobody() {
    let mut cluster = with_keys(1, "").await;
    cluster.start_all().await;
    let (added, _) = cluster.add(0, false, "").await;
    cluster.start_all().await;
    cluster[added].healthy().await;
    cluster.members[0].terminate().await;
    cut(&cluster[0], 0);
    cluster.members[0].spawn();
    until_repaired(&cluster[0]).await;
}

#[tokio::test]
async fn the_fourth_repair_in_a_day_is_refused() {
    let mut cluster = with_keys(3, "").await;
    let repairs = cluster[2].path("data/member/snap/repairs");
    for done in 1..=3 {
        cut(&cluster[2], 8192);
        cluster.start_all().await;
        assert_eq!(fs::read_to_string(&repairs).unwrap().lines().count(), done);
        cluster.members[2].terminate().await;
    }
    cut(&cluster[2], 8192);
    cluster.members[2].spawn();
    cluster.members[2].stops_saying(&["cut short", "3 times within a day"]).await;
    fs::remove_file(repairs).unwrap();
    cluster.start_all().await;
    until_repaired(&cluster[2]).await;
}

#[tokio::test]
async fn a_sole_member_keeps_its_file_and_says_what_to_do() {
    let mut cluster = with_keys(1, "scrub-interval: 200ms").await;
    flip_values(&cluster[0]);
    cluster.members[0].spawn();
    cluster.members[0]
        .stops_saying(&["fails its checksum", "restore this one from a backup"])
        .await;
    assert!(cluster[0].path(DATABASE).exists());
}

#[tokio::test]
async fn the_file_stays_in_place_until_another_member_answers() {
    let mut cluster = with_keys(3, "").await;
    cluster.members[..2].iter_mut().for_each(Member::kill);
    cut(&cluster[2], 100);
    cluster.members[2].spawn();
    cluster[2].until_logged("once another member answers").await;
    assert!(cluster[2].path(DATABASE).exists());
    cluster.members[..2].iter_mut().for_each(Member::spawn);
    until_repaired(&cluster[2]).await;
    until("the note is gone", async || {
        (!cluster[2].path("data/member/snap/damage").exists()).then_some(())
    })
    .await;
}

#[tokio::test]
async fn a_file_that_is_removed_under_a_running_member_is_missed_at_the_next_commit() {
    let mut cluster = with_keys(3, "").await;
    cluster.start_all().await;
    fs::remove_file(cluster[2].path(DATABASE)).unwrap();
    // The member that stops may have been the leader, so the write may not be answered.
    drop(cluster[0].client().await.put("other", "", None).await);
    until_repaired(&cluster[2]).await;
    assert!(cluster[2].log().contains("removed or replaced"));
}

#[tokio::test]
async fn members_that_are_all_damaged_keep_their_files_and_serve_the_rest() {
    let mut cluster = with_keys(3, "").await;
    cluster.start_all().await;
    // It goes into another block than the values that are damaged.
    cluster[0].client().await.put("padding", vec![0; 20_000], None).await.unwrap();
    cluster[0].client().await.put("sound", vec![0; 20_000], None).await.unwrap();
    cluster.converged().await;
    for member in &mut cluster.members {
        member.terminate().await;
        flip_values(member);
    }
    cluster.start_all().await;
    assert!(cluster[0].client().await.get("k7", None).await.is_err());
    for member in &cluster.members {
        member.until_logged("going on with the damaged database").await;
    }
    for member in &cluster.members {
        member.healthy().await;
        assert_eq!(keys(&mut member.client().await, "sound").await, ["sound"]);
        assert!(!member.log().contains(SET_ASIDE));
    }
}
