//! `quorate check`: of a configuration file before a start, and of a cluster after a change.

mod config;

use std::process::ExitCode;

use comfy_table::CellAlignment;
use quorate_runtime::Clock;

use super::CommandResult;
use super::connection::ConnectionFlags;
use super::output::{self, Format};
use crate::client::check::findings::{self, Finding, Verdict};
use crate::client::check::survey;
use crate::client::members::connect_to_all;

#[derive(clap::Subcommand)]
pub enum CheckCommand {
    /// Validates a YAML file, and the certificates that it names, without starting a member
    Config(config::CheckConfig),
    /// Checks a running cluster. Exits with 1 if a check fails
    Cluster {
        #[command(flatten)]
        connection: Box<ConnectionFlags>,
        /// Counts warnings as failures
        #[arg(long)]
        strict: bool,
    },
}

impl CheckCommand {
    pub fn run(self, format: Format) -> CommandResult {
        let (connection, strict) = match self {
            Self::Config(arguments) => return arguments.run(),
            Self::Cluster { connection, strict } => (connection, strict),
        };
        let survey = connection.run(async |connector, endpoints| {
            Ok(match connect_to_all(connector, endpoints).await {
                Ok(cluster) => Ok(survey::take(connector, &cluster).await),
                Err(cause) => Err(cause),
            })
        })?;
        let findings = match survey {
            Ok(survey) => findings::of(&survey, now_s()),
            Err(cause) => vec![findings::unreachable(cause)],
        };
        let worst_allowed = if strict { Verdict::Ok } else { Verdict::Warn };
        let passed = findings.iter().all(|finding| finding.status <= worst_allowed);
        let printed = output::print(&report(&findings, passed, format));
        Ok(if passed { printed } else { ExitCode::FAILURE })
    }
}

fn now_s() -> i64 {
    Clock::since_unix_epoch().as_secs() as i64
}

fn report(findings: &[Finding], passed: bool, format: Format) -> String {
    if format == Format::Json {
        return format!("{}\n", serde_json::json!({ "passed": passed, "checks": findings }));
    }
    let row = |finding: &Finding| {
        let status = format!("{:?}", finding.status).to_uppercase();
        vec![finding.check.to_owned(), status, crate::printable(&finding.detail)]
    };
    let rows: Vec<_> = findings.iter().map(row).collect();
    let mut advice: Vec<_> =
        findings.iter().filter_map(|f| Some(format!("{}: {}\n", f.check, f.advice?))).collect();
    advice.dedup();
    output::table(&["CHECK", "STATUS", "FINDING"].map(String::from), &rows, CellAlignment::Left)
        + &advice.concat()
}
