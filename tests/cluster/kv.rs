use etcd_client::{Compare, CompareOp, GetOptions, SortOrder, SortTarget, Txn, TxnOp};
use rustix::process::Signal;
use tonic::Code;

use crate::harness::{Cluster, keys, refusal, until};

#[tokio::test]
async fn a_write_through_any_member_is_read_at_once_through_every_other() {
    let cluster = Cluster::start(3, "").await;
    let mut clients =
        [cluster[0].client().await, cluster[1].client().await, cluster[2].client().await];
    for n in 0..150 {
        clients[n % 3].put("k", n.to_string(), None).await.unwrap();
        let read = clients[(n + 1 + n / 3 % 2) % 3].get("k", None).await.unwrap();
        assert_eq!(read.kvs()[0].value_str().unwrap(), n.to_string());
    }
}

#[tokio::test]
async fn without_a_quorum_only_serializable_reads_are_answered() {
    let cluster = Cluster::start(3, "").await;
    let mut client = cluster[0].client().await;
    client.put("k", "v", None).await.unwrap();
    [1, 2].into_iter().for_each(|n| cluster[n].signal(Signal::KILL));

    let stale = client.get("k", Some(GetOptions::new().with_serializable())).await.unwrap();
    assert_eq!(stale.kvs()[0].value(), b"v");
    let timed_out = (Code::Unavailable, "etcdserver: request timed out".to_owned());
    assert_eq!(refusal(client.get("k", None).await), timed_out);
}

#[tokio::test]
async fn keys_far_past_lmdbs_limit_stay_in_order_across_a_restart() {
    let mut cluster = Cluster::start(1, "").await;
    let mut client = cluster[0].client().await;
    let long = |length: usize, end: &str| "k".repeat(length) + end;
    let mut written =
        [long(700_000, "b"), long(700_000, "a"), long(511, "z"), long(480, ""), long(700_000, "")];
    for key in &written {
        client.put(key.as_str(), "v", None).await.unwrap();
    }
    written.sort();
    assert!(keys(&mut client, "k").await == written);

    drop(client);
    cluster.members[0].terminate().await;
    cluster.start_all().await;
    assert!(keys(&mut cluster[0].client().await, "k").await == written);
}

#[tokio::test]
async fn a_sorted_range_is_sorted_before_it_is_cut() {
    let cluster = Cluster::start(1, "").await;
    let mut client = cluster[0].client().await;
    for key in ["k3", "k2", "k1"] {
        client.put(key, "", None).await.unwrap();
    }
    let oldest = GetOptions::new()
        .with_prefix()
        .with_limit(1)
        .with_sort(SortTarget::Create, SortOrder::None);
    assert_eq!(client.get("k", Some(oldest)).await.unwrap().kvs()[0].key(), b"k3");
}

#[tokio::test]
async fn concurrent_compare_and_swaps_through_all_members_lose_no_update() {
    let cluster = Cluster::start(3, "").await;
    cluster[0].client().await.put("counter", "0", None).await.unwrap();
    let add_ten = async |n: usize| {
        let (mut client, mut added) = (cluster[n % 3].client().await, 0);
        while added < 10 {
            let kv = client.get("counter", None).await.unwrap().take_kvs().remove(0);
            let next = kv.value_str().unwrap().parse::<u32>().unwrap() + 1;
            let swap = Txn::new()
                .when([Compare::mod_revision("counter", CompareOp::Equal, kv.mod_revision())])
                .and_then([TxnOp::put("counter", next.to_string(), None)]);
            added += u32::from(client.txn(swap).await.unwrap().succeeded());
        }
    };
    futures_util::future::join_all((0..6).map(add_ten)).await;
    let total = cluster[1].client().await.get("counter", None).await.unwrap();
    assert_eq!(total.kvs()[0].value(), b"60");
}

#[tokio::test]
async fn requests_past_a_limit_are_refused_and_the_member_goes_on() {
    let cluster = Cluster::start(1, "max-request-bytes: 10000").await;
    let mut client = cluster[0].client().await;
    let invalid = |text: &str| (Code::InvalidArgument, format!("etcdserver: {text}"));
    assert_eq!(
        refusal(client.put("k", vec![0; 10_000], None).await),
        invalid("request is too large")
    );
    let (code, text) = refusal(client.put("k", vec![0; 600_000], None).await);
    assert_eq!(
        (code, &*text),
        (Code::ResourceExhausted, "grpc: received message larger than max (600007 vs. 534288)")
    );

    let nested = |depth: usize| {
        let innermost = Txn::new().and_then([TxnOp::put("k", "v", None)]);
        (1..depth).fold(innermost, |inner, _| Txn::new().and_then([TxnOp::txn(inner)]))
    };
    for depth in [41, 49, 50, 51, 100] {
        assert_eq!(
            refusal(client.txn(nested(depth)).await),
            invalid("txn request is nested too deeply")
        );
    }
    assert_eq!(client.txn(nested(40)).await.unwrap().header().unwrap().revision(), 2);
}

#[tokio::test]
async fn past_its_quota_the_cluster_takes_only_reads_and_deletes() {
    let cluster = Cluster::start(3, "quota-backend-bytes: 1000000").await;
    let mut client = cluster[0].client().await;
    let full =
        until("the quota is reached", async || client.put("k", vec![0; 100_000], None).await.err());
    let no_space =
        (Code::ResourceExhausted, "etcdserver: mvcc: database space exceeded".to_owned());
    assert_eq!(refusal::<()>(Err(full.await)), no_space);

    let mut other = cluster[1].client().await;
    assert_eq!(refusal(other.put("small", "", None).await), no_space);
    assert_eq!(other.delete("k", None).await.unwrap().deleted(), 1);
    let health = cluster[1].get("/health").await.unwrap();
    assert_eq!(health, (503, r#"{"health":"false","reason":"ALARM NOSPACE"}"#.to_owned()));
    assert_eq!(cluster[1].get("/health?exclude=NOSPACE").await.unwrap().0, 200);
}
