//! What to tell someone whose command may not do what they meant.

use quorate_model::text::escape;
use quorate_proto::quoratepb::{Limit, LimitKind, LimitUse, SetLimitRequest};

fn limits(listed: &[LimitUse]) -> impl Iterator<Item = &Limit> {
    listed.iter().filter_map(|listed| listed.limit.as_ref())
}

/// A warning, or why the request makes no sense. `listed` are the limits before it.
pub fn on_setting(
    request: &SetLimitRequest,
    listed: &[LimitUse],
) -> Result<Option<String>, String> {
    let mut new = request.limit.clone().unwrap_or_default();
    let (old, name) = (
        limits(listed).find(|old| (old.kind, &old.name) == (new.kind, &new.name)),
        escape(&new.name),
    );
    let kept = old
        .iter()
        .flat_map(|old| &old.maxima)
        .filter(|(measure, _)| !request.lifted.contains(measure));
    new.maxima = kept.chain(&new.maxima).map(|(measure, max)| (*measure, *max)).collect();
    if new.each_max().next().is_none() {
        let flags =
            Vec::from_iter(new.kind().measures().iter().map(|measure| measure.name())).join(", --");
        return Err(match old {
            Some(_) => {
                "that would lift the limit's last maximum; `quorate limit remove` ends a limit"
                    .into()
            }
            None => format!("a new limit needs at least one maximum: --{flags}"),
        });
    }
    let warning = match old {
        Some(old) if old.warn_only && !new.warn_only => format!(
            "the limit on {name} only warned, and now refuses; --warn-only changes that back"
        ),
        None if new.kind() == LimitKind::Prefix && new.name.contains(&b'*') => {
            format!("a prefix is no pattern: {name} covers only keys that have that * in them")
        }
        None if new.kind() == LimitKind::Prefix
            && new.name.last().is_some_and(u8::is_ascii_alphanumeric) =>
        {
            format!("{name} does not end in a slash, so it also covers keys such as {name}2/")
        }
        _ => return Ok(None),
    };
    Ok(Some(warning))
}

pub fn on_missing(kind: LimitKind, name: &[u8], listed: &[LimitUse]) -> String {
    let is_like = |other: &&Limit| strsim::levenshtein(&escape(&other.name), &escape(name)) <= 2;
    let like = limits(listed)
        .find(is_like)
        .map(|other| format!(", but one on {} {}", other.kind().name(), escape(&other.name)));
    format!(
        "there is no such limit on {} {}{}",
        kind.name(),
        escape(name),
        like.unwrap_or_default()
    )
}
