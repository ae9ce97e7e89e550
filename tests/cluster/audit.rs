use std::fs;

use etcd_client::{Client, Compare, CompareOp, ConnectOptions, Txn, TxnOp};
use serde_json::{Value, json};

use crate::harness::{Cluster, Member, until};

fn lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

async fn stop_and_read(member: &mut Member) -> Vec<Value> {
    member.terminate().await;
    lines(&fs::read_to_string(member.path("audit.log")).unwrap())
}

#[tokio::test]
async fn writes_administration_and_refusals_are_audited_and_logged_without_their_secrets() {
    let mut cluster = Cluster::start(1, "bcrypt-cost: 4\naudit-log-path: audit.log").await;
    cluster[0].enable_auth().await;
    let wrong = Some(ConnectOptions::new().with_user("app", "wrong secret"));
    assert!(Client::connect([cluster[0].url()], wrong).await.is_err());
    let mut app = cluster[0].client_as("app").await;
    app.put("/app/a\n", "secret", None).await.unwrap();
    app.get("/app/a", None).await.unwrap();
    app.txn(Txn::new().and_then([TxnOp::get("/app/a", None)])).await.unwrap();
    let differs = Compare::value("/app/c", CompareOp::Equal, "secret");
    app.txn(Txn::new().when([differs]).or_else([TxnOp::put("/app/b", "secret", None)]))
        .await
        .unwrap();
    app.get("/other", None).await.unwrap_err();
    if let Ok(mut refused) = app.watch("/watched", None).await {
        refused.message().await.unwrap();
    }
    drop(app);

    let audit = stop_and_read(&mut cluster.members[0]).await;
    let summary = |line: &Value| {
        let method = line["method"].as_str().unwrap().rsplit('/').next();
        json!([line["user"], method, line["keys"], line["revision"], line["code"]])
    };
    let expected = json!([
        ["", "AuthEnable", [], null, "OK"],
        ["app", "Authenticate", [], null, "InvalidArgument"],
        ["app", "Authenticate", [], null, "OK"],
        ["app", "Put", [{"key": r"/app/a\x0a"}], 2, "OK"],
        ["app", "Txn", [{"key": "/app/b"}, {"key": "/app/c"}], 3, "OK"],
        ["app", "Range", [{"key": "/other"}], null, "PermissionDenied"],
        ["app", "Watch", [{"key": "/watched"}], null, "PermissionDenied"],
    ]);
    assert_eq!(Value::from_iter(audit[7..14].iter().map(summary)), expected);
    assert_eq!(audit[6]["details"], json!({"role": "app", "permission": "READWRITE"}));
    assert_eq!(audit[11]["details"]["branch"], "failure");

    let log = lines(&cluster[0].log());
    let logged = |message| log.iter().find(|line| line["msg"] == message).unwrap();
    assert_eq!(logged("invalid authentication was requested")["user"], "app");
    assert_eq!(logged("granted/updated a permission to a user")["key"], "/app/");
    assert_eq!(logged("added a user")["client"], audit[0]["client"]);
    assert!(!format!("{audit:?} {log:?}").contains("secret"));
}

#[tokio::test]
async fn a_slow_call_names_its_keys_unless_they_are_redacted() {
    for (redact, shown) in [(false, "/app/private"), (true, "[redacted]")] {
        let settings = format!(
            "audit-log-path: audit.log\naudit-log-reads: true\nenable-pprof: true\nbcrypt-cost: 4\n\
             warning-unary-request-duration: 1ns\nredact-keys: {redact}"
        );
        let mut cluster = Cluster::start(1, &settings).await;
        cluster[0].enable_auth().await;
        let mut app = cluster[0].client_as("app").await;
        app.put("/app/private", "value", None).await.unwrap();
        // Warnings about slow calls are limited to ten a second.
        let slow = until("a read is logged", async || {
            app.get("/app/private", None).await.unwrap();
            let log = cluster[0].log();
            let line = log.lines().find(|line| line.contains("KV/Range"))?;
            serde_json::from_str::<Value>(line).ok()
        })
        .await;
        assert_eq!(
            json!([slow["user"], slow["key"], slow["response_count"]]),
            json!(["app", shown, 1])
        );
        assert!(slow["response_bytes"].as_u64().unwrap() > 20 && slow["client"].is_string());
        let (_, page) = cluster[0].get("/debug/requests").await.unwrap();
        assert!(page.contains(&format!("\tkey {shown}\tcount 1\t")), "{page}");

        drop(app);
        let audit = stop_and_read(&mut cluster.members[0]).await;
        assert_eq!(audit.last().unwrap()["method"], "/etcdserverpb.KV/Range");
        assert_eq!(format!("{audit:?} {page} {}", cluster[0].log()).contains("/app/"), !redact);
    }
}

/// Each makes a line of about 35 KB.
async fn write_many_keys(client: &mut Client) {
    let put = |n| TxnOp::put(format!("{n:0250}"), "", None);
    client.txn(Txn::new().and_then(Vec::from_iter((0..128).map(put)))).await.unwrap();
}

#[tokio::test]
async fn the_audit_log_rotates_between_lines() {
    let settings =
        "audit-log-path: audit/calls.log\naudit-log-rotation-config-json: '{\"maxsize\": 1}'";
    let mut cluster = Cluster::start(1, settings).await;
    let mut client = cluster[0].client().await;
    for _ in 0..40 {
        write_many_keys(&mut client).await;
    }
    cluster.members[0].terminate().await;
    let files = Vec::from_iter(fs::read_dir(cluster[0].path("audit")).unwrap().flatten());
    let counts = files.iter().map(|file| lines(&fs::read_to_string(file.path()).unwrap()).len());
    assert_eq!((files.len(), counts.sum()), (2, 40));
}

#[tokio::test]
async fn an_audit_log_that_is_moved_away_is_begun_again() {
    let mut cluster = Cluster::start(1, "audit-log-path: audit.log").await;
    fs::rename(cluster[0].path("audit.log"), cluster[0].path("moved")).unwrap();
    cluster[0]
        .client()
        .await
        .lease_grant(60, Some(etcd_client::LeaseGrantOptions::new().with_id(255)))
        .await
        .unwrap();
    let audit = stop_and_read(&mut cluster.members[0]).await;
    assert_eq!(audit[0]["details"]["lease"], "00000000000000ff");
}

#[tokio::test]
async fn a_stalled_or_full_audit_log_holds_up_nothing_and_its_losses_are_counted() {
    for path in ["pipe", "/dev/full"] {
        let mut cluster = Cluster::prepare(1, &format!("audit-log-path: {path}"));
        rustix::fs::mkfifoat(rustix::fs::CWD, cluster[0].path("pipe"), rustix::fs::Mode::RWXU)
            .unwrap();
        cluster.start_all().await;
        let mut client = cluster[0].client().await;
        until("lines are dropped", async || {
            for _ in 0..20 {
                write_many_keys(&mut client).await;
            }
            (cluster[0].metric("quorate_audit_dropped_lines_total").await > 0.0).then_some(())
        })
        .await;
        cluster[0].until_logged("dropping lines of the audit log").await;
        cluster.members[0].terminate().await;
    }
}

#[tokio::test]
async fn an_audit_log_that_cannot_be_opened_stops_the_start() {
    let mut cluster = Cluster::prepare(1, "audit-log-path: data");
    cluster.members[0].stops_saying(&["audit-log-path: data", "Is a directory"]).await;
}
