//! Quorate is a replicated key-value store that stands in for etcd 3.7.
//!
//! This library is the daemon, and lets a program run a member inside itself:
//!
//! ```no_run
//! # async fn embed() -> Result<(), Box<dyn std::error::Error>> {
//! let config = quorate::Config::from_flags(["--data-dir=/var/lib/quorate"])?;
//! let node = quorate::Node::start(config)?;
//! node.ready().await?;
//! // Any etcd client can now use it.
//! node.stop().await?;
//! # Ok(())
//! # }
//! ```
//!
//! `config` reads the settings, `node` starts the actors and gives each the others' addresses, and
//! `api` turns requests into messages for them. `proxy` stands in front of a cluster, and `console` shows one.

mod api;
mod backup;
mod cli;
mod client;
mod config;
mod console;
mod net;
mod node;
mod proxy;
mod rpc;
mod telemetry;

#[doc(hidden)]
pub use cli::run;
pub use config::{Config, ConfigError};
pub use node::{Node, NodeError};

/// The version that clients are told. Kubernetes and Patroni choose features by it.
const ETCD_VERSION: &str = "3.7.0";

/// etcd's bound on a lease's time to live.
const LEASE_TTL_MAX_S: i64 = 9_000_000_000;

/// Text from outside, made safe for a terminal and for a format of one record to a line.
fn printable(text: &str) -> String {
    text.chars()
        .map(|c| if c.is_control() { c.escape_default().to_string() } else { c.into() })
        .collect()
}
