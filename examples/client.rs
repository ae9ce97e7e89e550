//! Puts a key, changes it only if nobody else has, deletes it, and watches all of that.
//!
//! `cargo run --example client -- [http://localhost:2379]`

use std::error::Error;

use etcd_client::{Client, Compare, CompareOp, Txn, TxnOp, WatchOptions};

const KEY: &str = "example/colour";

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let endpoint = std::env::args().nth(1).unwrap_or("http://localhost:2379".into());
    for event in run(&endpoint).await? {
        println!("{event}");
    }
    Ok(())
}

pub async fn run(endpoint: &str) -> Result<Vec<String>, Box<dyn Error>> {
    let mut client = Client::connect([endpoint], None).await?;
    let put = client.put(KEY, "blue", None).await?;
    let revision = put.header().ok_or("the reply has no header")?.revision();

    let unchanged = Compare::mod_revision(KEY, CompareOp::Equal, revision);
    client.txn(Txn::new().when([unchanged]).and_then([TxnOp::put(KEY, "green", None)])).await?;
    client.delete(KEY, None).await?;

    // A watch can start in the past, so it misses nothing.
    let options = WatchOptions::new().with_start_revision(revision);
    let (mut stream, mut events) = (client.watch(KEY, Some(options)).await?, Vec::new());
    while events.len() < 3 {
        for event in stream.message().await?.ok_or("the watch ended")?.events() {
            let value = event.kv().ok_or("the event has no key")?.value_str()?;
            events.push(format!("{:?} {value}", event.event_type()));
        }
    }
    Ok(events)
}
