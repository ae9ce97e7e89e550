//! `quorate standby feed`: replays this cluster's revisions on another, the *target*, which was restored
//! from its backup. Each revision is one request, so the target gives it the same number.
//!
//! Nothing else may make a revision there, so the feed keeps the target's leases alive and ends them
//! itself. It keeps no state: the target's revision says where to go on.

mod error;
mod follower;
mod hand_over;
mod leases;
mod replay;

use std::path::PathBuf;
use std::sync::Arc;

use quorate_standby::RemoteCluster;

use crate::cli::connection::ConnectionFlags;
use crate::cli::daemon::Signals;
use crate::cli::{CommandResult, output};
use crate::config::RemoteSettings;
use follower::Feed;
use hand_over::HandOverSteps;
use leases::TargetLeases;

#[derive(clap::Args)]
pub struct FeedFlags {
    /// The client endpoints of the restored cluster
    #[arg(long, value_name = "ENDPOINTS", value_delimiter = ',', required = true)]
    to: Vec<String>,
    /// The CAs of its certificates
    #[arg(long, value_name = "FILE")]
    to_cacert: Option<PathBuf>,
    /// The certificate to show to it
    #[arg(long, value_name = "FILE")]
    to_cert: Option<PathBuf>,
    /// Its private key
    #[arg(long, value_name = "FILE")]
    to_key: Option<PathBuf>,
    /// The user to log in as there, who needs the root role
    #[arg(long, value_name = "NAME")]
    to_user: Option<String>,
    /// A file with that user's password
    #[arg(long, value_name = "FILE")]
    to_password_file: Option<PathBuf>,
    /// Once it is in step, makes it the primary and this cluster its standby
    #[arg(long)]
    hand_over: bool,
    #[command(flatten)]
    connection: ConnectionFlags,
}

impl FeedFlags {
    pub fn run(self) -> CommandResult {
        let dialer = Arc::new(RemoteSettings {
            prefix: "--to",
            cacert: self.to_cacert,
            cert: self.to_cert,
            key: self.to_key,
            user: self.to_user,
            password_file: self.to_password_file,
        });
        dialer.check_files()?;
        let outcome = self.connection.run(async |connector, endpoints| {
            let mut signals = Signals::catch().map_err(|error| error.to_string())?;
            let own = Arc::new(connector.without_request_timeout());
            let origin = pin(|id| RemoteCluster::new(own.clone(), endpoints.to_vec(), id)).await?;
            let target = pin(|id| RemoteCluster::new(dialer.clone(), self.to.clone(), id)).await;
            let target = target.map_err(|cause| format!("cannot reach the target: {cause}"))?;
            let (leases, cluster_id) = (TargetLeases::of(&target).await?, target.cluster_id().await?);
            if origin.cluster_id().await? == cluster_id {
                return Err("the target has this cluster's own id; if it is another cluster, restore \
                            it with another --initial-cluster-token"
                    .into());
            }
            let hand_over = HandOverSteps { connector, endpoints, to: &self.to, cluster_id };
            let work = async {
                hand_over.check_primary().await?;
                let mut feed = Feed::begin(&origin, &target, &leases).await?;
                hand_over.announce().await?;
                if self.hand_over { hand_over.run(&mut feed).await } else { feed.run().await }
            };
            tokio::select! {
                ended = work => ended,
                never = leases.keep_alive() => match never {},
                () = signals.stop() => match self.hand_over {
                    true => Err("interrupted; `quorate standby status` shows which cluster is the primary".into()),
                    false => Ok(output::print("Stopped. Feed again before the shortest lease runs out on the target.\n")),
                },
            }
        });
        outcome.map_err(|cause: String| crate::printable(&cause).into())
    }
}

/// Binds a client to the cluster that first answers it.
async fn pin(client: impl Fn(u64) -> RemoteCluster) -> Result<RemoteCluster, String> {
    Ok(client(client(0).cluster_id().await?))
}
