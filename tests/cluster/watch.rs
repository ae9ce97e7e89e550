use etcd_client::{WatchOptions, WatchStream};

use crate::harness::{Cluster, soon};

/// The revisions of the next events, up to and including `last`.
pub async fn revisions_through(stream: &mut WatchStream, last: i64) -> Vec<i64> {
    let mut revisions = Vec::new();
    while revisions.last() < Some(&last) {
        let response = soon(stream.message()).await.unwrap().unwrap();
        assert!(!response.canceled(), "{response:?}");
        revisions.extend(response.events().iter().map(|event| event.kv().unwrap().mod_revision()));
    }
    revisions
}

#[tokio::test]
async fn a_watcher_that_reads_late_gets_every_event_once_and_in_order() {
    let cluster = Cluster::start(3, "").await;
    let options = WatchOptions::new().with_prefix().with_start_revision(1);
    let mut stream = cluster[1].client().await.watch("k", Some(options)).await.unwrap();
    let mut writer = cluster[0].client().await;
    for n in 0..300 {
        writer.put(format!("k{}", n % 7), vec![0; 40_000], None).await.unwrap();
    }
    cluster[1].until_metric("etcd_debugging_mvcc_slow_watcher_total", |slow| slow == 1.0).await;
    assert_eq!(revisions_through(&mut stream, 301).await, Vec::from_iter(2..=301));
}

#[tokio::test]
async fn a_stream_survives_a_half_close_and_is_freed_on_disconnect() {
    let cluster = Cluster::start(1, "").await;
    let mut client = cluster[0].client().await;
    let (requests, mut responses) = client.watch("k", None).await.unwrap().split();
    assert!(soon(responses.message()).await.unwrap().unwrap().created());
    drop(requests);

    for _ in 0..3 {
        client.put("k", "v", None).await.unwrap();
        assert_eq!(soon(responses.message()).await.unwrap().unwrap().events().len(), 1);
    }
    assert_eq!(cluster[0].metric("etcd_debugging_mvcc_watcher_total").await, 1.0);
    drop((responses, client));
    cluster[0].until_metric("etcd_debugging_mvcc_watcher_total", |watchers| watchers == 0.0).await;
    assert_eq!(cluster[0].metric("etcd_debugging_mvcc_watch_stream_total").await, 0.0);
}

#[tokio::test]
async fn a_quiet_watcher_is_told_the_revision_at_the_interval() {
    let cluster = Cluster::start(1, "watch-progress-notify-interval: 100ms").await;
    let mut client = cluster[0].client().await;
    client.put("other", "v", None).await.unwrap();
    let mut stream =
        client.watch("k", Some(WatchOptions::new().with_progress_notify())).await.unwrap();
    assert!(soon(stream.message()).await.unwrap().unwrap().created());

    let progress = soon(stream.message()).await.unwrap().unwrap();
    assert_eq!((progress.events().len(), progress.header().unwrap().revision()), (0, 2));
}
