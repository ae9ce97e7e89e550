//! Limits with their use, a row for each maximum.

use std::process::ExitCode;

use futures_util::future::join_all;
use quorate_model::text::escape;
use quorate_proto::quoratepb::limits_client::LimitsClient;
use quorate_proto::quoratepb::{
    LimitKind, LimitMeasure, LimitUse, ListLimitsRequest, ListLimitsResponse,
};
use serde::Serialize;

use crate::cli::members::{self, STALE_WARNING, connect_to_all, own_call_failure};
use crate::cli::output::{self, Format, TableRow};
use crate::net::client::{GrpcChannel, GrpcConnector};

#[derive(Serialize)]
struct ShownMaximum {
    kind: &'static str,
    name: String,
    measure: &'static str,
    /// `None` while the prefix is being counted.
    used: Option<u64>,
    max: u64,
    warn_only: bool,
}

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

/// Rates and watchers are those of the member on which they are highest.
pub async fn from_all_members(
    connector: &GrpcConnector,
    endpoints: &[String],
) -> Result<ListLimitsResponse, String> {
    let (members, connections) = connect_to_all(connector, endpoints).await?;
    let ask = async |connection: &Result<GrpcChannel, String>| {
        let mut client =
            LimitsClient::new(connection.clone()?).max_decoding_message_size(usize::MAX);
        client.list_limits(ListLimitsRequest {}).await.map_err(|status| own_call_failure(&status))
    };
    let voters = members.iter().zip(&connections).filter(|(member, _)| !member.is_learner);
    let answers = join_all(voters.clone().map(|(_, connection)| ask(connection))).await;
    let (mut lists, mut failures) = (Vec::new(), Vec::new());
    for ((member, _), answer) in voters.zip(answers) {
        match answer {
            Ok(list) => lists.push(list.into_inner()),
            Err(cause) => {
                failures.push(crate::printable(&format!("{}: {cause}", members::name(member))))
            }
        }
    }
    lists.sort_by_key(|list| !list.may_be_stale);
    let mut merged = lists.pop().ok_or_else(|| failures.join("; "))?;
    failures.iter().for_each(|cause| eprintln!("Warning: left out {cause}"));
    for other in lists.into_iter().filter(|list| !list.may_be_stale) {
        for (own, other) in
            merged.limits.iter_mut().zip(other.limits).filter(|(a, b)| a.limit == b.limit)
        {
            for (measure, used) in &mut own.used {
                *used = other.used.get(measure).map_or(*used, |other| *other.max(used));
            }
        }
    }
    Ok(merged)
}

pub fn print(list: ListLimitsResponse, format: Format) -> ExitCode {
    if list.may_be_stale {
        eprintln!("{STALE_WARNING}");
    }
    let (mut rows, mut has_users) = (Vec::new(), false);
    for LimitUse { limit, used, is_counting } in list.limits {
        let limit = limit.unwrap_or_default();
        has_users |= limit.kind() != LimitKind::Prefix;
        if limit.kind() == LimitKind::Prefix && limit.max_of(LimitMeasure::HistoryBytes).is_none() {
            eprintln!("Warning: without --bytes, {} can still fill the store", escape(&limit.name));
        }
        rows.extend(limit.each_max().map(|(measure, max)| ShownMaximum {
            kind: limit.kind().name(),
            name: escape(&limit.name),
            measure: measure.name(),
            used: (!is_counting).then(|| used.get(&measure.into()).copied().unwrap_or(0)),
            max,
            warn_only: limit.warn_only,
        }));
    }
    if has_users && !list.auth_enabled {
        eprintln!(
            "Warning: limits on users and roles have no effect until authentication is enabled"
        );
    }
    output::print_rows(rows, format)
}
