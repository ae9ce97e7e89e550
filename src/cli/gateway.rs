//! `quorate gateway start`.

use std::error::Error;
use std::time::Duration;

use super::daemon::{self, Signals};
use super::discovery::DiscoveryFlags;
use crate::Config;
use crate::config::Url;
use crate::net::sockets::Listener;
use crate::net::srv::SrvTarget;
use crate::proxy::Gateway;

#[derive(clap::Args)]
pub struct GatewayFlags {
    /// The address to listen on
    #[arg(long, default_value = "127.0.0.1:23790")]
    listen_addr: String,
    /// The members' client addresses, each with its port
    #[arg(long, value_delimiter = ',', default_value = "127.0.0.1:2379")]
    endpoints: Vec<String>,
    /// How long an endpoint that has failed is skipped
    #[arg(long, default_value = "1m", value_parser = humantime::parse_duration)]
    retry_delay: Duration,
    /// The CAs by which discovered endpoints are checked
    #[arg(long)]
    trusted_ca_file: Option<std::path::PathBuf>,
    #[command(flatten)]
    discovery: DiscoveryFlags,
}

/// The gateway never looks at the bytes, so a scheme says nothing to it.
fn address(flag: &str, text: &str) -> Result<Url, String> {
    let url = if text.contains("://") { text.to_owned() } else { format!("http://{text}") };
    Url::new(&url)
        .map_err(|_| format!("--{flag}: {text:?} is not an address such as 10.0.0.1:2379"))
}

impl GatewayFlags {
    pub fn run(self) -> super::CommandResult {
        daemon::run(Config::from_flags([""; 0])?, Default::default(), async |_| self.serve().await)
    }

    async fn serve(self) -> Result<(), Box<dyn Error>> {
        let (own, mut signals) = (address("listen-addr", &self.listen_addr)?, Signals::catch()?);
        let given = |text: &String| {
            address("endpoints", text).map(|url| SrvTarget { url, priority: 0, weight: 0 })
        };
        let targets = match self.discovery.targets(self.trusted_ca_file).await? {
            Some(found) => found,
            None => self.endpoints.iter().map(given).collect::<Result<_, _>>()?,
        };
        if targets.iter().any(|target| target.url.address == own.address) {
            return Err(
                format!("--endpoints: {} is the gateway's own address", self.listen_addr).into()
            );
        }
        let listener = Listener::bind_all(&[own], false)?.remove(0);
        let endpoints =
            Vec::from_iter(targets.iter().map(|target| target.url.to_string())).join(",");
        tracing::info!(url = listener.url(), endpoints, "ready to proxy client requests");
        daemon::announce_readiness();
        tokio::select! {
            result = Gateway::new(targets, self.retry_delay).serve(listener) => Ok(result?),
            () = signals.stop() => Ok(()),
        }
    }
}
