//! Runs the programs in examples/, which are compiled into this test.

#![allow(dead_code, reason = "each example's own main is not called")]

#[path = "../../examples/client.rs"]
mod client;
#[path = "../../examples/embedded.rs"]
mod embedded;
#[path = "../../examples/lock.rs"]
mod lock;

use crate::harness::Cluster;

#[tokio::test]
async fn the_client_example_sees_its_own_changes() {
    let cluster = Cluster::start(3, "").await;
    assert_eq!(client::run(&cluster[1].url()).await.unwrap(), ["Put blue", "Put green", "Delete "]);
}

#[tokio::test]
async fn the_lock_example_loses_no_increment() {
    let cluster = Cluster::start(3, "").await;
    assert_eq!(lock::run(&cluster[1].url()).await.unwrap(), 20);
}

#[tokio::test]
async fn the_embedded_example_keeps_its_data_between_runs() {
    let dir = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    for runs in [1, 2] {
        assert_eq!(embedded::run(dir.path().to_str().unwrap()).await.unwrap(), runs);
    }
}
