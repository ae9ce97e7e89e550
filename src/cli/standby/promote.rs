//! `quorate standby promote`. The leader does the work, and goes on if this command is ended.

use std::process::ExitCode;

use quorate_proto::quoratepb::verdict::Outcome;
use quorate_proto::quoratepb::{self as pb, Verdict};

use super::leader;
use crate::cli::connection::ConnectionFlags;
use crate::cli::{CommandResult, output};
use crate::client::members::own_call_failure;
use crate::printable;

const LEFT_TO_DO: &str = "Left to do:
  1. Stop the source's members, and keep them from starting again. Without a fence they take writes,
     so never run `etcdctl alarm disarm` there.
  2. Remove the setting standby-of from this cluster's members. Until then they watch the source, and
     raise an alert if its revision moves.
  3. Point backups, monitoring and any other standby at this cluster.
";

#[derive(clap::Args)]
pub struct PromoteFlags {
    /// Goes on although the source's metrics show other clients
    #[arg(long)]
    ignore_clients: bool,
    /// Takes over without a fence if the source does not answer. Its last writes may be missing
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    connection: ConnectionFlags,
}

impl PromoteFlags {
    pub fn run(self) -> CommandResult {
        let request = pb::PromoteRequest { force: self.force, ignore_clients: self.ignore_clients };
        Ok(self.connection.run(async |connector, endpoints| {
            let mut leader = leader::find(connector, endpoints).await??;
            eprintln!("Checking the standby and its source; writes go on meanwhile.");
            let promoted =
                leader.promote(request).await.map_err(|error| failure(&error))?.into_inner();
            output::print(&summary(&promoted));
            let mut hashes = None;
            if !promoted.forced && !promoted.was_primary {
                let request =
                    pb::StandbyStatusRequest { compare_hashes: true, look_for_clients: false };
                hashes =
                    leader.status(request).await.ok().and_then(|status| status.into_inner().hashes);
            }
            Ok(conclude(hashes))
        })?)
    }
}

fn failure(status: &tonic::Status) -> String {
    use tonic::Code::{Cancelled, DeadlineExceeded, Internal, Unavailable, Unknown};
    let cause = own_call_failure(status);
    match status.code() {
        Cancelled | DeadlineExceeded | Internal | Unavailable | Unknown => format!(
            "the leader has not answered ({cause}). The promotion ends by itself, either finished or \
             with the source unfenced; run this again"
        ),
        _ => format!("not promoted: {cause}"),
    }
}

fn summary(promoted: &pb::PromoteResponse) -> String {
    let pb::PromoteResponse { revision, held_ms, last_source_revision, .. } = *promoted;
    if promoted.was_primary {
        return "This cluster is a primary already.\n".into();
    }
    if !promoted.forced {
        return format!(
            "Promoted at revision {revision}. The source is fenced, and writes were held for {held_ms} ms.\n"
        );
    }
    let last_seen = match last_source_revision {
        0 => "This leader has never heard from the source.".to_owned(),
        _ => format!(
            "The source last answered {} s ago. The last revision that it is known to have made is {}.",
            promoted.last_contact_ms / 1000,
            last_source_revision.max(revision)
        ),
    };
    format!(
        "Promoted by force at revision {revision}. The source is NOT fenced: it must not come back.
{last_seen} What may be missing:
  - writes after revision {revision} that clients sent to the source directly, or that ended in an error
  - leases, users, roles and passwords of the source's last seconds
  - the true TTL of a lease that a key had just named, which has 60 s instead
This cluster will use the revisions after {revision} again, so restart the clients of the source.
"
    )
}

fn conclude(hashes: Option<Verdict>) -> ExitCode {
    let hashes = hashes.unwrap_or_default();
    let detail = printable(&hashes.detail);
    match hashes.outcome() {
        Outcome::Passed => _ = output::print(&format!("The hashes agree: {detail}.\n")),
        Outcome::Unknown if detail.is_empty() => {}
        Outcome::Unknown => eprintln!("Warning: the hashes could not be compared again: {detail}"),
        Outcome::Failed => {
            eprintln!("Error: promoted, but the hashes differ: {detail}. Keep the source's data.");
            return ExitCode::FAILURE;
        }
    }
    output::print(LEFT_TO_DO)
}
