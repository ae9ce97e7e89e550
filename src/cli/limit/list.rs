//! Limits with their use, a row for each maximum.

use std::process::ExitCode;

use quorate_model::text::escape;
use quorate_proto::quoratepb::{LimitKind, LimitMeasure, ListLimitsResponse};

use crate::cli::output::{self, Format, TableRow};
use crate::client::limits::{self, ShownMaximum};
use crate::client::members::{STALE_WARNING, connect_to_all};
use crate::net::client::GrpcConnector;

impl TableRow for ShownMaximum {
    const HEADINGS: &[&str] = &["KIND", "MEASURE", "USED", "MAX", "USE", "MODE", "NAME"];

    fn cells(&self) -> Vec<String> {
        let amount =
            |n: u64| if self.measure.contains("bytes") { output::size(n) } else { n.to_string() };
        let percent =
            self.used.and_then(|used| (u128::from(used) * 100).checked_div(self.max.into()));
        vec![
            self.kind.into(),
            self.measure.into(),
            self.used.map_or("counting".into(), amount),
            amount(self.max),
            percent.map(|percent| format!("{percent}%")).unwrap_or_default(),
            if self.warn_only { "warn" } else { "refuse" }.into(),
            self.name.clone(),
        ]
    }
}

pub async fn from_all_members(
    connector: &GrpcConnector,
    endpoints: &[String],
) -> Result<ListLimitsResponse, String> {
    let (merged, failures) = limits::from_all(&connect_to_all(connector, endpoints).await?).await?;
    failures.iter().for_each(|cause| eprintln!("Warning: left out {cause}"));
    Ok(merged)
}

pub fn print(list: ListLimitsResponse, format: Format) -> ExitCode {
    if list.may_be_stale {
        eprintln!("{STALE_WARNING}");
    }
    let mut has_users = false;
    for limit in list.limits.iter().filter_map(|listed| listed.limit.as_ref()) {
        has_users |= limit.kind() != LimitKind::Prefix;
        if limit.kind() == LimitKind::Prefix && limit.max_of(LimitMeasure::HistoryBytes).is_none() {
            eprintln!(
                "Warning: the history of {} has no bound, so it can still fill the store; see --bytes and --history-bytes",
                escape(&limit.name)
            );
        }
    }
    if has_users && !list.auth_enabled {
        eprintln!(
            "Warning: limits on users and roles have no effect until authentication is enabled"
        );
    }
    output::print_rows(limits::maxima(&list.limits), format)
}
