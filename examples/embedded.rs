//! Runs a member inside this program, and counts in it how often the program has run.
//!
//! `cargo run --example embedded -- [embedded.etcd]`

use std::error::Error;

use quorate::{Config, Node};

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let data_dir = std::env::args().nth(1).unwrap_or("embedded.etcd".into());
    println!("this is run {}", run(&data_dir).await?);
    Ok(())
}

pub async fn run(data_dir: &str) -> Result<i64, Box<dyn Error>> {
    let node = Node::start(Config::from_flags([
        &format!("--data-dir={data_dir}"),
        "--listen-client-urls=http://127.0.0.1:0",
        "--listen-peer-urls=http://127.0.0.1:0",
    ])?)?;
    node.ready().await?;

    let mut client = etcd_client::Client::connect(node.client_urls(), None).await?;
    client.put("runs", "", None).await?;
    let runs = client.get("runs", None).await?.kvs()[0].version();

    node.stop().await?;
    Ok(runs)
}
