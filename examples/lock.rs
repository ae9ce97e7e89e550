//! Four workers take turns at a counter, under a lock.
//!
//! `cargo run --example lock -- [http://localhost:2379]`

use etcd_client::{Client, Compare, CompareOp, LockOptions, Txn, TxnOp};

type Error = Box<dyn std::error::Error + Send + Sync>;

const COUNTER: &str = "example/counter";

#[tokio::main]
async fn main() -> Result<(), Error> {
    let endpoint = std::env::args().nth(1).unwrap_or("http://localhost:2379".into());
    println!("the counter stands at {}", run(&endpoint).await?);
    Ok(())
}

pub async fn run(endpoint: &str) -> Result<u64, Error> {
    let mut client = Client::connect([endpoint], None).await?;
    futures_util::future::try_join_all((0..4).map(|_| work(client.clone()))).await?;
    count(&mut client).await
}

async fn work(mut client: Client) -> Result<(), Error> {
    // If this worker dies, the lease runs out and frees the lock.
    let lease = client.lease_grant(60, None).await?.id();
    for _ in 0..5 {
        let lock = client.lock("example/lock", Some(LockOptions::new().with_lease(lease))).await?;
        let next = count(&mut client).await? + 1;
        // A holder that stalls can lose its lock unawares, so the write checks that it has not.
        let still_held = Compare::version(lock.key(), CompareOp::Greater, 0);
        let put = TxnOp::put(COUNTER, next.to_string(), None);
        if !client.txn(Txn::new().when([still_held]).and_then([put])).await?.succeeded() {
            return Err("the lock was lost".into());
        }
        client.unlock(lock.key()).await?;
    }
    client.lease_revoke(lease).await?;
    Ok(())
}

async fn count(client: &mut Client) -> Result<u64, Error> {
    match client.get(COUNTER, None).await?.kvs().first() {
        Some(counter) => Ok(counter.value_str()?.parse()?),
        None => Ok(0),
    }
}
