//! Runs three members under mixed traffic, so that an instrumented server counts which of its code is hot.
//!
//! The compiler optimizes for size whatever no count reaches, so every common kind of work is here. None
//! of it is a row of the benchmark, which would then flatter the result.

mod client;
mod cluster;
mod upkeep;

use std::path::Path;

use futures_util::future::try_join_all;

use client::Client;
use cluster::Cluster;

pub type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;

/// How many callers there are in each phase, and its part of the operations in percent.
const PHASES: [(usize, usize); 3] = [(1, 5), (12, 15), (240, 30)];

/// Returns the revision that the cluster has reached. The members stop cleanly, and leave their counts in `dir`.
pub async fn train(server: &Path, dir: &Path, operations: usize) -> Outcome<i64> {
    let (mut cluster, mut seeds, mut revision) = (Cluster::new(server, dir)?, 0.., 0);
    for has_auth in [false, true] {
        let mut members = cluster.start().await?;
        if has_auth {
            upkeep::enable_auth(&mut members).await?;
        }
        for (callers, percent) in PHASES {
            let each = operations * percent / 100 / callers;
            let clients = seeds.by_ref().zip(members.iter().cycle()).take(callers).map(Client::new);
            let calls = try_join_all(clients.map(|client| client.run(each)));
            let watches = try_join_all(members.iter().map(upkeep::watch_everything));
            tokio::select! {
                ended = calls => drop(ended?),
                failed = watches => drop(failed?),
            }
            revision = upkeep::maintain(&members).await?;
        }
        drop(members);
        cluster.stop().await?;
    }
    Ok(revision)
}
