use etcd_client::{AlarmAction, AlarmOptions, AlarmType, Client, CompactionOptions};

use crate::failover::Load;
use crate::harness::{Cluster, refusal_text, until};

/// Leaves 24 MB of history behind one key, compacted.
async fn fragment(client: &mut Client) {
    let mut revision = 0;
    for n in 0..24 {
        revision =
            client.put("big", vec![n; 1_000_000], None).await.unwrap().header().unwrap().revision();
    }
    client.compact(revision, Some(CompactionOptions::new().with_physical())).await.unwrap();
}

async fn file_bytes(client: &mut Client) -> i64 {
    client.status().await.unwrap().db_size()
}

#[tokio::test]
async fn defragmenting_under_load_fails_no_write_and_shrinks_the_file() {
    let (mut cluster, mut load) = (Cluster::start(3, "").await, Load::default());
    fragment(&mut cluster[0].client().await).await;
    for member in &cluster.members {
        load.add_writer(member.client().await);
    }
    for member in &cluster.members {
        load.progresses(50).await;
        let mut client = member.client().await;
        client.defragment().await.unwrap();
        assert!(file_bytes(&mut client).await < 4_000_000);
    }
    load.progresses(50).await;
    assert_eq!(load.verify(&cluster).await, [""; 0]);

    let hash =
        async |cluster: &Cluster, n: usize| cluster[n].client().await.hash().await.unwrap().hash();
    cluster.members[0].kill();
    cluster.start_all().await;
    cluster.converged().await;
    assert_eq!(hash(&cluster, 0).await, hash(&cluster, 1).await);
}

#[tokio::test]
async fn a_member_defragments_at_start_if_enough_would_be_freed() {
    let mut cluster = Cluster::start(1, "bootstrap-defrag-threshold-megabytes: 100").await;
    let mut client = cluster[0].client().await;
    for n in 0..20 {
        client.put(format!("k{n}"), vec![0; 1_000_000], None).await.unwrap();
    }
    cluster[0].until_metric("etcd_mvcc_db_total_size_in_bytes", |bytes| bytes > 2e7).await;
    client.delete("k", Some(etcd_client::DeleteOptions::new().with_prefix())).await.unwrap();
    client.compact(22, Some(CompactionOptions::new().with_physical())).await.unwrap();
    for shrinks in [false, true] {
        cluster.members[0].terminate().await;
        cluster.start_all().await;
        assert_eq!(file_bytes(&mut cluster[0].client().await).await < 1_000_000, shrinks);
        cluster[0].edit_config("megabytes: 100", "megabytes: 10");
    }
}

#[tokio::test]
async fn a_cluster_over_its_quota_recovers_by_compacting_defragmenting_and_disarming() {
    let cluster = Cluster::start(1, "quota-backend-bytes: 8000000").await;
    let mut client = cluster[0].client().await;
    let refused =
        until("it is full", async || client.put("k", vec![0; 500_000], None).await.err()).await;
    assert_eq!(refusal_text::<()>(Err(refused)), "etcdserver: mvcc: database space exceeded");
    assert!(cluster[0].get("/health").await.unwrap().1.contains("NOSPACE"));

    let revision = client.get("k", None).await.unwrap().header().unwrap().revision();
    client.compact(revision, None).await.unwrap();
    client.defragment().await.unwrap();
    assert!(client.put("k", "", None).await.is_err());
    let mut own = AlarmOptions::new();
    own.with_member(cluster[0].id().await);
    client.alarm(AlarmAction::Deactivate, AlarmType::Nospace, Some(own)).await.unwrap();
    client.put("k", vec![0; 500_000], None).await.unwrap();
}

#[tokio::test]
async fn history_older_than_the_retention_is_compacted_unasked() {
    let cluster =
        Cluster::start(3, "auto-compaction-retention: 1s\ncompaction-batch-limit: 3").await;
    let mut client = cluster[0].client().await;
    for _ in 0..20 {
        client.put("k", "v", None).await.unwrap();
    }
    cluster[2]
        .until_metric("etcd_debugging_mvcc_compact_revision", |revision| revision == 21.0)
        .await;
    cluster.converged().await;
}
