//! `quorate undo`: puts a range of keys back as it was, by new writes.
//!
//! It compares the past with the present, a page at a time, and keeps the differences in a temporary file.
//! It shows them, asks, and writes each one only if its key is still as it was seen. It keeps no other
//! state, so after an interruption it can be run again, and finds what is left.

mod apply;
mod pages;
mod plan;

use std::cell::RefCell;
use std::ffi::OsString;
use std::io::{BufRead, IsTerminal};
use std::os::unix::ffi::OsStringExt;
use std::process::ExitCode;
use std::sync::Arc;

use quorate_archiver::Goal;
use quorate_model::text::unescape;
use quorate_model::{ClusterId, Error, KeyRange, Revision};
use quorate_proto::etcdserverpb::StatusRequest;
use quorate_proto::etcdserverpb::maintenance_client::MaintenanceClient;
use quorate_proto::quoratepb::RevisionAtRequest;
use quorate_proto::quoratepb::inspect_client::InspectClient;
use quorate_standby::RemoteCluster;

use super::archive::{ArchiveSource, GoalFlags, Rebuilt, rebuild, show_time};
use super::connection::ConnectionFlags;
use super::output::Format;
use super::progress::Interruption;
use super::{CommandResult, KeyFlag, output};
use crate::client::members::call_any;
use crate::net::client::GrpcConnector;
use pages::{KeyPages, PageSource, REACH_BACK};
use plan::UndoPlan;

#[derive(clap::Args)]
#[command(mut_arg("encryption_key_file", |flag| flag.requires("from")))]
pub struct UndoFlags {
    /// The start of the keys to put back; "" takes all
    #[arg(long, value_name = "P", requires = "moment")]
    prefix: OsString,
    /// Reads \xNN and \\ in the prefix as these commands print them
    #[arg(long)]
    escaped: bool,
    #[command(flatten)]
    goal: GoalFlags,
    /// Takes the past from this continuous backup, and so reaches past compaction
    #[arg(long, value_name = "URL")]
    from: Option<String>,
    /// Which history, if the URL has several, or if it is another cluster's
    #[arg(long, requires = "from")]
    history: Option<String>,
    #[command(flatten)]
    keys: KeyFlag,
    /// Also puts back the keys whose lease is gone, with no lease
    #[arg(long)]
    without_lost_leases: bool,
    /// Does not ask
    #[arg(short, long, conflicts_with = "dry_run")]
    yes: bool,
    /// Lists every change, and makes none
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    connection: ConnectionFlags,
}

impl UndoFlags {
    pub fn run(self, format: Format) -> CommandResult {
        if format != Format::Simple {
            return Err("undo has only one format of output; leave out --write-out".into());
        }
        let prefix = self.prefix.into_vec();
        let prefix = if self.escaped {
            unescape(&prefix).ok_or("--prefix has a backslash that begins no escape")?
        } else {
            prefix
        };
        let (keys, goal) = (KeyRange::prefix(prefix.into()), self.goal.goal());
        if !self.yes && !self.dry_run && !std::io::stdin().is_terminal() {
            return Err("there is no terminal to ask on; give --yes or --dry-run".into());
        }
        let interruption = Interruption::listen()?;
        let from_backup = |url: &String| {
            rebuild(
                &ArchiveSource::open(url, &interruption)?,
                &self.keys.read()?,
                self.history.as_deref(),
                goal,
            )
        };
        let rebuilt: Option<Rebuilt> = self.from.as_ref().map(from_backup).transpose()?;

        Ok(self.connection.run(async |connector, endpoints| {
            let dial = Arc::new(connector.without_request_timeout());
            let cluster =
                RemoteCluster::new(dial, endpoints.to_vec(), 0).reading(keys.start().clone());
            let if_interrupted = RefCell::new("interrupted; nothing was changed".to_owned());
            let undo = async {
                if let Some(rebuilt) = rebuilt.as_ref().filter(|_| self.history.is_none()) {
                    check_origin(&rebuilt.history, connector, endpoints).await?;
                }
                let now = cluster.revision().await?;
                let (past, revision) = match &rebuilt {
                    Some(Rebuilt { store, .. }) => (PageSource::Backup(store), store.revision()),
                    None => (
                        PageSource::Cluster(&cluster),
                        revision_of(goal, connector, endpoints).await?,
                    ),
                };
                if rebuilt.is_none() && revision > now {
                    return Err(format!("the cluster is only at revision {now}"));
                }
                let past = KeyPages::new(past, &keys, revision);
                let present = KeyPages::new(PageSource::Cluster(&cluster), &keys, Revision(0));
                let plan =
                    UndoPlan::make(&cluster, past, present, self.without_lost_leases).await?;
                plan.show(revision, self.dry_run)?;
                if self.dry_run || plan.is_empty() {
                    return Ok(ExitCode::SUCCESS);
                }
                if !self.yes && !is_confirmed().await {
                    return Err("nothing was changed".into());
                }
                output::print(&format!("To take this back, undo to revision {now}.\n"));
                let from = if rebuilt.is_some() { "the same --from and " } else { "" };
                let advice = format!("to finish, run it again with {from}--to-revision {revision}");
                if_interrupted.replace(format!("interrupted; {advice}"));
                apply::apply(&cluster, &plan, &advice).await
            };
            tokio::select! {
                ended = undo => ended,
                _ = interruption.wait() => Err(if_interrupted.take()),
            }
        })?)
    }
}

/// A mistyped URL would otherwise replace the keys with those of another cluster.
async fn check_origin(
    history: &str,
    connector: &GrpcConnector,
    endpoints: &[String],
) -> Result<(), String> {
    let ask = async |connection| MaintenanceClient::new(connection).status(StatusRequest {}).await;
    let status = call_any(connector, endpoints, ask).await.map(tonic::Response::into_inner);
    let doubt = match status.map(|status| ClusterId(status.header.unwrap_or_default().cluster_id)) {
        Ok(own) if history.starts_with(&format!("{own}-")) => return Ok(()),
        Ok(own) => format!("the backup is of another cluster than this one, {own}"),
        Err(cause) => format!("cannot tell whether the backup is of this cluster: {cause}"),
    };
    Err(format!("{doubt}; to use it all the same, add --history {}", crate::printable(history)))
}

async fn revision_of(
    goal: Goal,
    connector: &GrpcConnector,
    endpoints: &[String],
) -> Result<Revision, String> {
    let unix_ms = match goal {
        Goal::Revision(revision) => return Ok(revision),
        Goal::Time(unix_ms) => unix_ms,
        Goal::Latest => return Err("give --to-revision or --to-time".into()),
    };
    let ask = async |connection| {
        InspectClient::new(connection).revision_at(RevisionAtRequest { unix_ms }).await
    };
    let found =
        call_any(connector, endpoints, ask).await.map_err(|cause| match Error::from_text(&cause) {
            Some(Error::Compacted) => {
                format!("{} has been compacted away; {REACH_BACK}", show_time(unix_ms))
            }
            _ => format!(
                "cannot find the revision of {}: {cause}; give --to-revision",
                show_time(unix_ms)
            ),
        });
    match found?.into_inner().revision {
        1 => Err(format!(
            "{} is before the cluster's first write; to delete all under the prefix, give --to-revision 1",
            show_time(unix_ms)
        )),
        revision => Ok(Revision(revision)),
    }
}

async fn is_confirmed() -> bool {
    eprint!("Make these changes? [y/N] ");
    // On a thread that nobody joins, so that an interruption need not wait for a line.
    let (sender, answer) = tokio::sync::oneshot::channel();
    std::thread::spawn(|| sender.send(std::io::stdin().lock().lines().next()));
    matches!(answer.await, Ok(Some(Ok(line))) if matches!(line.trim().to_lowercase().as_str(), "y" | "yes"))
}
