use tonic::transport::Channel;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};

use crate::harness::{Cluster, until};

async fn grpc_health(url: String) -> ServingStatus {
    let mut client = HealthClient::new(Channel::from_shared(url).unwrap().connect().await.unwrap());
    client.check(HealthCheckRequest::default()).await.unwrap().into_inner().status()
}

#[tokio::test]
async fn a_member_is_unhealthy_until_it_has_a_quorum() {
    let mut cluster = Cluster::prepare(3, "");
    cluster.members[0].spawn();
    let health = until("it listens", async || cluster[0].get("/health").await).await;
    assert_eq!(health, (503, r#"{"health":"false","reason":"RAFT NO LEADER"}"#.to_owned()));
    assert_eq!(grpc_health(cluster[0].url()).await, ServingStatus::NotServing);
    assert_eq!(
        cluster[0].client().await.status().await.unwrap().errors(),
        ["etcdserver: no leader"]
    );

    cluster.start_all().await;
    assert_eq!(cluster[0].get("/health").await.unwrap().1, r#"{"health":"true","reason":""}"#);
    assert_eq!(grpc_health(cluster[0].url()).await, ServingStatus::Serving);
    let members = cluster[0].client().await.member_list().await.unwrap();
    let urls = members
        .members()
        .iter()
        .map(|member| (member.name().to_owned(), member.client_urls().join(",")));
    assert_eq!(
        Vec::from_iter(urls.filter(|(name, _)| name == "m0")),
        [("m0".to_owned(), cluster[0].url())]
    );
}

#[tokio::test]
async fn the_version_is_etcds_and_calls_are_counted_by_code() {
    let cluster = Cluster::start(1, "").await;
    let mut client = cluster[0].client().await;
    assert_eq!(client.status().await.unwrap().version(), "3.7.0");
    assert!(cluster[0].get("/version").await.unwrap().1.contains(r#""etcdserver":"3.7.0""#));

    client.put("k", "v", None).await.unwrap();
    client.put("", "v", None).await.unwrap_err();
    for code in ["OK", "InvalidArgument"] {
        let series = format!(
            r#"grpc_server_handled_total{{grpc_code="{code}",grpc_method="Put",grpc_service="etcdserverpb.KV",grpc_type="unary"}}"#
        );
        cluster[0].until_metric(&series, |calls| calls == 1.0).await;
    }
}

#[tokio::test]
async fn a_member_without_a_quorum_is_live_but_not_ready() {
    let mut cluster = Cluster::prepare(3, "");
    cluster.members[0].spawn();
    assert_eq!(until("it listens", async || cluster[0].get("/livez").await).await.0, 200);
    let (status, report) = cluster[0].get("/readyz").await.unwrap();
    assert!(status == 503 && report.contains("[-]linearizable_read failed: raft no leader"));
    assert_eq!(cluster[0].get("/readyz?exclude=linearizable_read").await.unwrap().0, 200);
}

#[tokio::test]
async fn the_series_count_what_was_done() {
    let cluster = Cluster::start(1, "").await;
    let mut client = cluster[0].client().await;
    let ranges = cluster[0].metric("etcd_mvcc_range_total").await;
    client.put("key", "value", None).await.unwrap();
    client.put("key", "other", None).await.unwrap();
    client.get("key", None).await.unwrap();
    client.delete("key", None).await.unwrap();
    client.lease_grant(100, None).await.unwrap();
    client.compact(3, None).await.unwrap();
    client.defragment().await.unwrap();
    let put = r#"{grpc_method="Put",grpc_service="etcdserverpb.KV",grpc_type="unary"}"#;
    for (series, value) in [
        ("etcd_mvcc_put_total", 2.0),
        ("etcd_mvcc_delete_total", 1.0),
        ("etcd_mvcc_range_total", ranges + 1.0),
        ("etcd_debugging_mvcc_total_put_size_in_bytes", 16.0),
        ("etcd_debugging_lease_ttl_total_sum", 100.0),
        ("etcd_debugging_mvcc_db_compaction_keys_total", 1.0),
        ("etcd_disk_backend_defrag_duration_seconds_count", 1.0),
        ("etcd_mvcc_db_open_read_transactions", 0.0),
        (r#"etcd_server_apply_duration_seconds_count{op="Put",success="true",version="v3"}"#, 2.0),
        (&format!("grpc_server_msg_received_total{put}"), 2.0),
        (&format!("grpc_server_msg_sent_total{put}"), 2.0),
        (r#"quorate_actor_mailbox_depth{actor="raft_node"}"#, 0.0),
    ] {
        cluster[0].until_metric(series, |found| found == value).await;
    }
}
