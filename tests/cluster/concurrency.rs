use etcd_client::{Client, LockOptions};

use crate::harness::{Cluster, keys, refusal_text, soon, until};

async fn lease(client: &mut Client) -> i64 {
    client.lease_grant(600, None).await.unwrap().id()
}

#[tokio::test]
async fn a_waiter_whose_lease_ends_never_gets_the_lock_and_the_next_one_does() {
    let cluster = Cluster::start(3, "").await;
    let mut client = cluster[0].client().await;
    let with = |lease| Some(LockOptions::new().with_lease(lease));
    let holder = lease(&mut client).await;
    let held = client.lock("door", with(holder)).await.unwrap();
    assert_eq!(held.key(), format!("door/{holder:x}").as_bytes());

    let mut waiters = Vec::new();
    for n in [1, 2] {
        let (id, mut waiter) = (lease(&mut client).await, cluster[n].client().await);
        waiters.push((id, tokio::spawn(async move { waiter.lock("door", with(id)).await })));
        until("it queues", async || (keys(&mut client, "door/").await.len() > n).then_some(()))
            .await;
    }
    let [(expiring, refused), (next, granted)] = waiters.try_into().ok().unwrap();
    client.lease_revoke(expiring).await.unwrap();
    assert_eq!(refusal_text(soon(refused).await.unwrap()), "mutex: session is expired");
    assert!(!granted.is_finished());

    client.unlock(held.key()).await.unwrap();
    assert_eq!(soon(granted).await.unwrap().unwrap().key(), format!("door/{next:x}").as_bytes());
}
