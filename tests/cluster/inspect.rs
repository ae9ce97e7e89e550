use etcd_client::{DeleteOptions, GetOptions, PutOptions, WatchOptions};
use serde_json::{Value, json};

use crate::harness::{Cluster, Member, until};

/// The command runs off this thread, which the test's own clients need.
async fn ask(member: &Member, line: &str) -> Result<Vec<Value>, String> {
    let line = format!(
        "{line} --endpoints {} --command-timeout 60s --dial-timeout 60s -w json",
        member.url()
    );
    let said = tokio::task::block_in_place(|| member.tool(&line))?;
    Ok(serde_json::from_str(&said).unwrap())
}

fn columns(rows: &[Value], names: &[&str]) -> Value {
    rows.iter().map(|row| Value::from_iter(names.iter().map(|name| row[name].clone()))).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn any_member_says_who_wrote_and_deleted_a_key_but_only_to_root() {
    let mut cluster = Cluster::start(3, "bcrypt-cost: 4").await;
    let [leader, follower, other] = cluster.roles().await;
    cluster[leader].enable_auth().await;
    let mut app = cluster[follower].client_as("app").await;
    app.put("/app/a\x1b", "secret", None).await.unwrap();
    let mut root = cluster[leader].client_as("root").await;
    root.delete("/app/", Some(DeleteOptions::new().with_prefix())).await.unwrap();
    let lease = root.lease_grant(60, None).await.unwrap().id();
    app.put("/app/b", "", Some(PutOptions::new().with_lease(lease))).await.unwrap();
    app.lease_revoke(lease).await.unwrap();
    cluster.members[other].kill();
    cluster.members[other].spawn();
    cluster[other].healthy().await;

    let history = ask(&cluster[other], "history /app/ --prefix --user root:secret").await.unwrap();
    let expected = json!([
        [r"/app/a\x1b", 2, "put", "app"],
        [r"/app/a\x1b", 3, "delete", "root"],
        ["/app/b", 4, "put", "app"],
        ["/app/b", 5, "delete", "app"],
    ]);
    assert_eq!(columns(&history, &["key", "revision", "type", "user"]), expected);
    assert!(history[0]["client"].as_str().unwrap().parse::<std::net::SocketAddr>().is_ok());
    let time = humantime::parse_rfc3339(history[0]["time"].as_str().unwrap()).unwrap();
    assert!(time.elapsed().unwrap().as_secs() < 600);

    let own = ask(&cluster[other], "history /app/b --limit 1 --user app:secret").await.unwrap();
    assert_eq!(columns(&own, &["revision", "user", "client"]), json!([[5, "hidden", "hidden"]]));
    assert_eq!(ask(&cluster[other], "usage /app/ --user app:secret").await.unwrap().len(), 1);
    for denied in ["history / --prefix", "usage", "top --once"] {
        let refusal =
            ask(&cluster[other], &format!("{denied} --user app:secret")).await.unwrap_err();
        assert!(refusal.contains("permission denied"), "{refusal}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_expiry_is_told_from_a_deletion_and_a_restored_version_has_no_author() {
    let cluster = Cluster::start(1, "").await;
    let mut client = cluster[0].client().await;
    // The put is tried again if the lease has run out before it.
    until("a key has a short lease", async || {
        let lease = client.lease_grant(1, None).await.unwrap().id();
        client.put("/big/k", vec![0; 1000], Some(PutOptions::new().with_lease(lease))).await.ok()
    })
    .await;
    client.put("/small/k", "v", None).await.unwrap();
    let history = until("it expires", async || {
        ask(&cluster[0], "history /big/k").await.ok().filter(|versions| versions.len() == 2)
    })
    .await;
    assert_eq!(columns(&history[1..], &["type", "user", "client"]), json!([["expire", "", ""]]));

    let (mut stream, mut file) = (client.snapshot().await.unwrap(), Vec::new());
    while let Some(response) = stream.message().await.unwrap() {
        file.extend(response.blob());
    }
    let mut restored = Cluster::prepare(1, "");
    std::fs::write(restored[0].path("backup.db"), file).unwrap();
    let usage = ask(&restored[0], "usage --file backup.db").await.unwrap();
    let expected = json!([["/big/", 0, 0, 1012], ["/small/", 1, 9, 0]]);
    assert_eq!(columns(&usage, &["prefix", "keys", "bytes", "history_bytes"]), expected);
    assert_eq!(ask(&cluster[0], "usage").await.unwrap(), usage);

    let settings = ["name", "data-dir", "initial-cluster", "initial-advertise-peer-urls"];
    let settings = settings.map(|key| format!("--{key}={}", restored[0].setting(key))).join(" ");
    restored[0].tool(&format!("snapshot restore backup.db {settings}")).unwrap();
    restored.start_all().await;
    let history = ask(&restored[0], "history /small/k").await.unwrap();
    assert_eq!(
        columns(&history, &["time", "user", "client"]),
        json!([["unknown", "unknown", "unknown"]])
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn top_finds_the_client_that_lists_too_much_on_another_member() {
    let cluster = Cluster::start(3, "bcrypt-cost: 4").await;
    cluster[0].enable_auth().await;
    let mut app = cluster[1].client_as("app").await;
    app.put("/app/pods/web", vec![0; 500_000], None).await.unwrap();
    until("top shows it", async || {
        for _ in 0..5 {
            app.get("/app/pods/", Some(GetOptions::new().with_prefix())).await.unwrap();
        }
        let rows = ask(&cluster[0], "top --once --sort bytes --user root:secret").await.unwrap();
        let first = columns(&rows[..1], &["user", "method", "prefix"]);
        (first == json!([["app", "Range", "/app/pods/"]])).then_some(())
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_watcher_that_does_not_read_shows_in_top_and_in_the_check() {
    let cluster = Cluster::start(1, "").await;
    let mut client = cluster[0].client().await;
    let prefix = Some(WatchOptions::new().with_prefix());
    let _unread = cluster[0].client().await.watch("/w/", prefix).await.unwrap();
    until("it is far behind", async || {
        client.put("/w/k", vec![0; 1_000_000], None).await.unwrap();
        futures_util::future::join_all(
            (0..100).map(|_| async { client.clone().put("/w/k", "", None).await.unwrap() }),
        )
        .await;
        (cluster[0].metric("quorate_watch_lag_revisions").await > 1000.0).then_some(())
    })
    .await;
    let rows = ask(&cluster[0], "top --once --sort lag").await.unwrap();
    assert_eq!(
        columns(&rows[..1], &["method", "prefix", "watchers"]),
        json!([["Watch", "/w/", 1]])
    );
    assert!(rows[0]["lag"].as_u64().unwrap() > 1000);
    let check =
        format!("check cluster --command-timeout 60s --strict --endpoints {}", cluster[0].url());
    assert!(cluster[0].metric("quorate_store_replaced_values").await > 1000.0);
    assert!(cluster[0].tool(&check).unwrap_err().contains("m0 has a watcher that is"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_client_that_stops_reading_a_history_holds_up_no_other() {
    use quorate_proto::quoratepb::{HistoryRequest, inspect_client::InspectClient};
    let cluster = Cluster::start(1, "").await;
    let (mut client, key) = (cluster[0].client().await, vec![b'k'; 20_000]);
    for _ in 0..600 {
        client.put(key.clone(), "", None).await.unwrap();
    }
    let channel = tonic::transport::Channel::from_shared(cluster[0].url()).unwrap().connect_lazy();
    let request = HistoryRequest { key: key.into(), ..Default::default() };
    let _unread = InspectClient::new(channel).history(request).await.unwrap();
    // Each of these takes as many turns as the history needs to fill its window.
    for _ in 0..2 {
        let usage = ask(&cluster[0], "usage").await.unwrap();
        assert_eq!(usage[0]["most_rewritten_keys"][0]["writes"], 600);
    }
}
