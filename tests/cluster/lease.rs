use std::time::{Duration, Instant};

use etcd_client::{Client, PutOptions};

use crate::harness::{Cluster, keys, soon, until};

async fn leased_key(client: &mut Client, key: &str, ttl: i64) -> i64 {
    let id = client.lease_grant(ttl, None).await.unwrap().id();
    client.put(key, "v", Some(PutOptions::new().with_lease(id))).await.unwrap();
    id
}

async fn gone(client: &mut Client, key: &str) {
    until("the key expires", async || {
        (client.get(key, None).await.ok()?.count() == 0).then_some(())
    })
    .await;
}

#[tokio::test]
async fn a_lease_lives_while_a_follower_renews_it_and_never_ends_early() {
    let cluster = Cluster::start(3, "").await;
    let [_, follower, other] = cluster.roles().await;
    let mut client = cluster[follower].client().await;
    let kept = leased_key(&mut client, "kept", 5).await;
    leased_key(&mut client, "neglected", 6).await;

    let (mut keeper, mut answers) = client.lease_keep_alive(kept).await.unwrap();
    let last_renewal = until("the neglected lease ends", async || {
        let sent = Instant::now();
        keeper.keep_alive().await.unwrap();
        assert_eq!(soon(answers.message()).await.unwrap().unwrap().ttl(), 5);
        (keys(&mut client, "").await == ["kept"]).then_some(sent)
    });
    let last_renewal = last_renewal.await;

    gone(&mut cluster[other].client().await, "kept").await;
    assert!(last_renewal.elapsed() >= Duration::from_secs(5));
    assert_eq!(client.lease_time_to_live(kept, None).await.unwrap().ttl(), -1);
}

#[tokio::test]
async fn a_new_leader_goes_on_from_the_checkpoint() {
    let mut cluster = Cluster::start(3, "").await;
    let [leader, follower, _] = cluster.roles().await;
    let mut client = cluster[follower].client().await;
    let id = leased_key(&mut client, "k", 15).await;
    let before = client.status().await.unwrap().raft_applied_index() as f64;
    cluster[follower].until_metric("etcd_server_proposals_applied_total", |now| now > before).await;

    cluster.members[leader].kill();
    let ttl =
        until("a new leader answers", async || client.lease_time_to_live(id, None).await.ok());
    assert!(ttl.await.ttl() <= 10, "two fifths were spent, and an election timeout is added");
    gone(&mut client, "k").await;
}

#[tokio::test]
async fn a_lease_and_its_keys_outlive_a_crash_and_then_expire() {
    let mut cluster = Cluster::start(1, "").await;
    let mut client = cluster[0].client().await;
    leased_key(&mut client, "long", 1000).await;
    leased_key(&mut client, "short", 3).await;
    cluster.members[0].kill();
    cluster.start_all().await;

    let mut client = cluster[0].client().await;
    gone(&mut client, "short").await;
    assert_eq!(keys(&mut client, "").await, ["long"]);
    assert_eq!(client.leases().await.unwrap().leases().len(), 1);
}
