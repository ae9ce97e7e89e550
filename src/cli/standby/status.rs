//! `quorate standby status`.

use quorate_proto::quoratepb::standby_client::StandbyClient;
use quorate_proto::quoratepb::verdict::Outcome;
use quorate_proto::quoratepb::{self as pb, StandbyPhase, Verdict};

use super::leader;
use crate::cli::CommandResult;
use crate::cli::connection::ConnectionFlags;
use crate::cli::output::{self, Field, Format};
use crate::client::members::{self, own_call_failure};
use crate::printable;

#[derive(clap::Args)]
pub struct StatusFlags {
    #[command(flatten)]
    connection: ConnectionFlags,
}

impl StatusFlags {
    pub fn run(self, format: Format) -> CommandResult {
        let request = pb::StandbyStatusRequest { compare_hashes: true, look_for_clients: true };
        let status = self.connection.run(async |connector, endpoints| {
            let answer = match leader::find(connector, endpoints).await? {
                Ok(mut leader) => {
                    leader.status(request).await.map_err(|error| own_call_failure(&error))
                }
                Err(cause) => {
                    eprintln!("Warning: {cause}; this is another member's view");
                    let ask =
                        async |connection| StandbyClient::new(connection).status(request).await;
                    members::call_any(connector, endpoints, ask).await
                }
            };
            answer.map(tonic::Response::into_inner)
        })?;
        Ok(output::print(&match format {
            Format::Simple => for_people(&status),
            _ => output::record(&fields(&status), format),
        }))
    }
}

fn word(verdict: &Option<Verdict>, [passed, failed]: [&'static str; 2]) -> &'static str {
    match verdict.as_ref().map(Verdict::outcome) {
        Some(Outcome::Passed) => passed,
        Some(Outcome::Failed) => failed,
        Some(Outcome::Unknown) | None => "unknown",
    }
}

const HASH_WORDS: [&str; 2] = ["agree", "differ"];
const CLIENT_WORDS: [&str; 2] = ["none", "some"];

fn fields(status: &pb::StandbyStatusResponse) -> Vec<Field> {
    let seeding = status.seeding.unwrap_or_default();
    vec![
        Field::new(["PHASE", "phase", "Phase"], status.phase().name()),
        Field::new(["SOURCE", "source", "Source"], printable(&status.source_endpoints.join(","))),
        Field::new(["REVISION", "revision", "Revision"], status.revision),
        Field::new(["SOURCE REVISION", "sourceRevision", "SourceRevision"], status.source_revision),
        Field::new(["LAG", "lag", "Lag"], status.lag),
        Field::new(["HASHES", "hashes", "Hashes"], word(&status.hashes, HASH_WORDS)),
        Field::new(
            ["DIRECT CLIENTS", "directClients", "DirectClients"],
            word(&status.clients, CLIENT_WORDS),
        ),
        Field::new(["SEEDED BYTES", "seededBytes", "SeededBytes"], seeding.bytes_done),
        Field::new(["SEED BYTES", "seedBytes", "SeedBytes"], seeding.bytes_total),
        Field::new(["SOURCE MOVED TO", "sourceMovedTo", "SourceMovedTo"], status.source_moved_to),
        Field::new(["PROBLEM", "problem", "Problem"], printable(&status.problem)),
    ]
}

fn for_people(status: &pb::StandbyStatusResponse) -> String {
    let pb::StandbyStatusResponse { revision, source_revision, takeover_revision, .. } = status;
    let mut lines =
        vec![("Phase", status.phase().name().to_owned()), ("Revision", revision.to_string())];
    if !status.source_endpoints.is_empty() {
        let name = if status.phase().has_source() { "Source" } else { "Former source" };
        let at = match source_revision {
            0 => "which cannot be read".to_owned(),
            _ => format!("at revision {source_revision}"),
        };
        lines.push((name, format!("{}, {at}", status.source_endpoints.join(","))));
    }
    if let Some(seeding) = status.seeding {
        let doing = if seeding.is_loading { "loading" } else { "downloading" };
        let [done, total] = [seeding.bytes_done, seeding.bytes_total].map(output::size);
        lines.push(("Snapshot", format!("{doing}, {done} of {total}")));
    }
    if status.phase().has_source() && *source_revision != 0 {
        lines.push(("Lag", format!("{} revisions", status.lag)));
    }
    if status.phase() == StandbyPhase::Primary && *takeover_revision != 0 {
        lines.push(("Promoted at", format!("revision {takeover_revision}")));
    }
    for (name, verdict, words) in
        [("Hashes", &status.hashes, HASH_WORDS), ("Direct clients", &status.clients, CLIENT_WORDS)]
    {
        let line = |found: &Verdict| (name, format!("{} ({})", word(verdict, words), found.detail));
        lines.extend(verdict.as_ref().map(line));
    }
    if status.source_moved_to != 0 {
        let moved = status.source_moved_to.max(*source_revision);
        lines.push((
            "Alert",
            format!(
                "the former source has taken writes that this cluster lacks, up to revision {moved}"
            ),
        ));
    }
    if status.phase().has_source() && !status.problem.is_empty() {
        lines.push(("Problem", status.problem.clone()));
    }
    lines
        .iter()
        .map(|(name, text)| format!("{:16}{}\n", format!("{name}:"), printable(text)))
        .collect()
}
