use std::fs;

use etcd_client::{Client, ConnectOptions, GetOptions, PutOptions};

use crate::harness::{Cluster, Member, keys, refusal_text};

async fn backup(client: &mut Client) -> Vec<u8> {
    let (mut stream, mut file) = (client.snapshot().await.unwrap(), Vec::new());
    while let Some(response) = stream.message().await.unwrap() {
        file.extend(response.blob());
    }
    file
}

fn restore(member: &Member, file: &[u8], flags: &str) -> Result<String, String> {
    fs::write(member.path("backup.db"), file).unwrap();
    let settings = ["name", "data-dir", "initial-cluster", "initial-advertise-peer-urls"];
    let settings = settings.map(|key| format!("--{key}={}", member.setting(key))).join(" ");
    member.tool(&format!("snapshot restore backup.db {settings} {flags}"))
}

async fn filled() -> (Cluster, Client) {
    let cluster = Cluster::start(1, "bcrypt-cost: 4").await;
    let mut client = cluster[0].client().await;
    for n in 0..30 {
        client.put(format!("k{}", n % 7), vec![n; 20_000], None).await.unwrap();
    }
    client.delete("k3", None).await.unwrap();
    client.compact(10, None).await.unwrap();
    (cluster, client)
}

#[tokio::test]
async fn history_leases_and_users_arrive_in_a_restored_cluster() {
    let (old, mut client) = filled().await;
    let lease = client.lease_grant(1000, None).await.unwrap().id();
    client.put("leased", "", Some(PutOptions::new().with_lease(lease))).await.unwrap();
    let hash = client.hash_kv(0).await.unwrap().hash();
    client.user_add("root", "secret", None).await.unwrap();
    client.user_grant_role("root", "root").await.unwrap();
    client.auth_enable().await.unwrap();
    let as_root = async |member: &Member| {
        Client::connect([member.url()], Some(ConnectOptions::new().with_user("root", "secret")))
            .await
            .unwrap()
    };
    let file = backup(&mut as_root(&old[0]).await).await;

    let mut new = Cluster::prepare(3, "");
    new.members.iter().for_each(|member| drop(restore(member, &file, "").unwrap()));
    assert_eq!(new[0].tool("hashkv backup.db").unwrap(), format!("{hash}, 33, 10\n"));
    assert!(
        new[0]
            .tool("-w json snapshot status backup.db")
            .unwrap()
            .contains(r#""revision":33,"totalKey":7"#)
    );
    new.start_all().await;
    assert_eq!(
        refusal_text(new[1].client().await.get("k0", None).await),
        "etcdserver: user name is empty"
    );
    let mut client = as_root(&new[1]).await;
    assert_eq!(client.hash_kv(0).await.unwrap().hash(), hash);
    let at = |revision| Some(GetOptions::new().with_revision(revision));
    assert_eq!(client.get("k3", at(10)).await.unwrap().kvs()[0].value(), [3; 20_000]);
    assert!(refusal_text(client.get("k3", at(9)).await).ends_with("has been compacted"));
    client.lease_revoke(lease).await.unwrap();
    assert!(keys(&mut client, "leased").await.is_empty());
}

#[tokio::test]
async fn a_stopped_members_database_is_restored_with_a_bumped_revision() {
    let (mut old, _) = filled().await;
    assert!(old[0].tool("hashkv data/member/snap/db").unwrap_err().contains("a running member"));
    assert!(old[0].tool("defrag --data-dir data").unwrap_err().contains("locked"));
    old.members[0].terminate().await;
    old[0].tool("defrag --data-dir data").unwrap();
    let file = fs::read(old[0].path("data/member/snap/db")).unwrap();

    let mut new = Cluster::prepare(1, "wal-dir: apart");
    restore(&new[0], &file, "--bump-revision 1000 --mark-compacted --wal-dir apart").unwrap();
    new.start_all().await;
    let mut client = new[0].client().await;
    assert_eq!(keys(&mut client, "k").await.len(), 6);
    assert!(client.get("k0", Some(GetOptions::new().with_revision(1031))).await.is_err());
    assert_eq!(client.put("k", "", None).await.unwrap().header().unwrap().revision(), 1033);
}

#[tokio::test]
async fn a_restore_that_fails_says_why_and_leaves_nothing_behind() {
    let (old, mut client) = filled().await;
    let file = backup(&mut client).await;
    let damaged = |at: usize| [&file[..at], &[!file[at]], &file[at + 1..]].concat();
    let new = Cluster::prepare(1, "");
    for (bytes, flags, cause) in [
        (file[..file.len() / 2].to_vec(), "", "is truncated"),
        (file[..file.len() - 32].to_vec(), "", "missing hash"),
        (damaged(100_000), "", "sha256 does not match"),
        (
            [&damaged(30)[..4096], &damaged(4096 + 30)[4096..]].concat(),
            "--skip-hash-check",
            "meta page",
        ),
        (damaged(8 * 4096), "--skip-hash-check --wal-dir deep/log", "page 8 is malformed"),
        (b"hello".to_vec(), "", "not an etcd snapshot"),
        (file.clone(), "--bump-revision 5", "--mark-compacted"),
        (file.clone(), "--bump-revision 18446744073709551615 --mark-compacted", "would pass"),
    ] {
        let complaint = restore(&new[0], &bytes, flags).unwrap_err();
        assert!(complaint.contains(cause), "{complaint}");
        assert_eq!(fs::read_dir(new[0].path("")).unwrap().count(), 2, "{cause}");
    }
    assert!(restore(&old[0], &file, "").unwrap_err().contains("not empty"));
}

#[tokio::test]
async fn a_founder_that_was_not_restored_like_the_others_is_turned_away() {
    let (_old, mut client) = filled().await;
    let (file, mut new) = (backup(&mut client).await, Cluster::prepare(3, ""));
    new.members[..2].iter().for_each(|member| drop(restore(member, &file, "").unwrap()));
    new.members.iter_mut().for_each(Member::spawn);
    new[2].until_logged("cluster ID mismatch").await;
    new[2].until_logged("if restored, snapshot").await;
}

#[tokio::test]
async fn a_member_without_a_quorum_still_gives_a_backup() {
    let mut cluster = Cluster::start(3, "").await;
    cluster[0].client().await.put("k", "v", None).await.unwrap();
    cluster.members[0].terminate().await;
    cluster.members.iter_mut().for_each(Member::kill);
    cluster.members[0].spawn();
    crate::harness::until("it listens", async || cluster[0].get("/version").await).await;
    fs::write(cluster[0].path("b"), backup(&mut cluster[0].client().await).await).unwrap();
    assert!(cluster[0].tool("snapshot status b").unwrap().contains(", 2, 1, "));
}

#[tokio::test]
async fn a_restore_says_so_if_the_data_takes_more_room_than_in_the_snapshot() {
    // A key is kept twice, in the history and in the index.
    for (key_bytes, value_bytes, is_larger) in [(20_000, 0, true), (10, 20_000, false)] {
        let cluster = Cluster::start(1, "").await;
        let mut client = cluster[0].client().await;
        for n in 0..100 {
            client.put(vec![n; key_bytes], vec![n; value_bytes], None).await.unwrap();
        }
        fs::write(cluster[0].path("backup.db"), backup(&mut client).await).unwrap();
        let restore = "snapshot restore backup.db --data-dir restored";
        let (_, warnings) = cluster[0].tool_and_warnings(restore).unwrap();
        assert_eq!(warnings.contains("--quota-backend-bytes"), is_larger, "{warnings}");
    }
}
