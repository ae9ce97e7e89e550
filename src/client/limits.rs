//! Merges what the members say of limits.

use quorate_model::text::escape;
use quorate_proto::quoratepb::limits_client::LimitsClient;
use quorate_proto::quoratepb::{LimitUse, ListLimitsRequest, ListLimitsResponse};
use serde::Serialize;

use super::members::{KnownMembers, ask_each, summary_of};

#[derive(Serialize)]
pub struct ShownMaximum {
    pub kind: &'static str,
    pub name: String,
    pub measure: &'static str,
    /// `None` while the prefix is being counted.
    pub used: Option<u64>,
    pub max: u64,
    pub warn_only: bool,
}

pub fn maxima(limits: &[LimitUse]) -> Vec<ShownMaximum> {
    let mut rows = Vec::new();
    for LimitUse { limit, used, is_counting } in limits {
        let Some(limit) = limit else { continue };
        rows.extend(limit.each_max().map(|(measure, max)| ShownMaximum {
            kind: limit.kind().name(),
            name: escape(&limit.name),
            measure: measure.name(),
            used: (!is_counting).then(|| used.get(&measure.into()).copied().unwrap_or(0)),
            max,
            warn_only: limit.warn_only,
        }));
    }
    rows
}

/// Rates and watchers are those of the member on which they are highest. It also returns why members are left out.
pub async fn from_all(members: &KnownMembers) -> Result<(ListLimitsResponse, Vec<String>), String> {
    let voters = members.iter().filter(|(member, _)| !member.is_learner);
    let (lists, failures) = ask_each(voters, async |channel| {
        let mut client = LimitsClient::new(channel).max_decoding_message_size(usize::MAX);
        client.list_limits(ListLimitsRequest {}).await
    })
    .await;
    let mut lists = Vec::from_iter(lists.into_iter().map(|(_, list)| list));
    lists.sort_by_key(|list| !list.may_be_stale);
    let mut merged = lists.pop().ok_or_else(|| summary_of(&failures))?;
    for other in lists.into_iter().filter(|list| !list.may_be_stale) {
        for (own, other) in
            merged.limits.iter_mut().zip(other.limits).filter(|(a, b)| a.limit == b.limit)
        {
            for (measure, used) in &mut own.used {
                *used = other.used.get(measure).map_or(*used, |other| *other.max(used));
            }
        }
    }
    Ok((merged, failures))
}
