//! What a limit is on, and its maxima, as the command line gives them.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use bytes::Bytes;
use quorate_model::text::unescape;
use quorate_proto::quoratepb::{Limit, LimitKind, LimitMeasure, SetLimitRequest};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("target").required(true))]
pub struct TargetFlags {
    /// One user
    #[arg(long, value_name = "NAME", group = "target")]
    for_user: Option<String>,
    /// Each user who has this role
    #[arg(long, value_name = "NAME", group = "target")]
    for_role: Option<String>,
    /// The keys that begin with this, whoever writes them
    #[arg(long, value_name = "P", group = "target")]
    prefix: Option<OsString>,
    /// Reads \xNN and \\ in the prefix as these commands print them
    #[arg(long, requires = "prefix")]
    escaped: bool,
}

impl TargetFlags {
    pub fn read(self) -> Result<(LimitKind, Bytes), &'static str> {
        let prefix = self.prefix.unwrap_or_default().into_vec();
        let (kind, name) = match (self.for_user, self.for_role) {
            (Some(user), _) => (LimitKind::User, user.into_bytes()),
            (_, Some(role)) => (LimitKind::Role, role.into_bytes()),
            _ if self.escaped => (
                LimitKind::Prefix,
                unescape(&prefix).ok_or("--prefix has a backslash that begins no escape")?,
            ),
            _ => (LimitKind::Prefix, prefix),
        };
        match (kind, name.is_empty()) {
            (LimitKind::Prefix, true) => {
                Err("--prefix is empty; --quota-backend-bytes bounds the whole store")
            }
            (_, true) => Err("the name is empty"),
            (_, false) => Ok((kind, name.into())),
        }
    }
}

/// `None` lifts it.
#[derive(Clone, Copy)]
struct Maximum(Option<u64>);

fn count(text: &str) -> Result<Maximum, String> {
    let number = || text.parse().map_err(|_| "expected a whole number, or `none`".to_owned());
    (!text.eq_ignore_ascii_case("none")).then(number).transpose().map(Maximum)
}

fn size(text: &str) -> Result<Maximum, String> {
    if text.eq_ignore_ascii_case("none") {
        return Ok(Maximum(None));
    }
    if text.parse().is_ok_and(|number: f64| number.fract() > 0.0) {
        return Err(format!("a fraction needs a unit, as in {text}GB"));
    }
    let bytes = crate::config::byte_size(text)
        .map_err(|cause| format!("{cause}; `none` lifts a maximum"))?;
    Ok(Maximum(Some(bytes as u64)))
}

/// Lifting this one would only bring its default back.
fn history_size(text: &str) -> Result<Maximum, String> {
    if text == "default" {
        Ok(Maximum(None))
    } else {
        Ok(Maximum(size(text)?.0.or(Some(Limit::UNBOUNDED))))
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Maxima (0 allows nothing, and `none` lifts one)")]
pub struct MaximaFlags {
    /// A user's writes, on each member
    #[arg(long, value_name = "N", value_parser = count)]
    writes_per_second: Option<Maximum>,
    /// A user's reads, on each member
    #[arg(long, value_name = "N", value_parser = count)]
    reads_per_second: Option<Maximum>,
    /// The requests and responses of both, on each member, such as 10MB
    #[arg(long, value_name = "SIZE", value_parser = size)]
    bytes_per_second: Option<Maximum>,
    /// A user's watchers, on each member
    #[arg(long, value_name = "N", value_parser = count)]
    watchers: Option<Maximum>,
    /// A user's leases, in the cluster
    #[arg(long, value_name = "N", value_parser = count)]
    leases: Option<Maximum>,
    /// A prefix's keys and current values, such as 500MB or 2GiB
    #[arg(long, value_name = "SIZE", value_parser = size)]
    bytes: Option<Maximum>,
    /// The number of a prefix's keys
    #[arg(long, value_name = "N", value_parser = count)]
    keys: Option<Maximum>,
    /// A prefix's old versions, until they are compacted. It begins as `default`: twice --bytes, and at least 1 MiB
    #[arg(long, value_name = "SIZE", value_parser = history_size)]
    history_bytes: Option<Maximum>,
}

impl MaximaFlags {
    pub fn request(&self, mut limit: Limit) -> Result<SetLimitRequest, String> {
        let given = [
            (LimitMeasure::WritesPerSecond, self.writes_per_second),
            (LimitMeasure::ReadsPerSecond, self.reads_per_second),
            (LimitMeasure::BytesPerSecond, self.bytes_per_second),
            (LimitMeasure::Watchers, self.watchers),
            (LimitMeasure::Leases, self.leases),
            (LimitMeasure::Bytes, self.bytes),
            (LimitMeasure::Keys, self.keys),
            (LimitMeasure::HistoryBytes, self.history_bytes),
        ];
        let (kind, mut lifted) = (limit.kind(), Vec::new());
        for (measure, max) in given {
            match max {
                None => {}
                Some(_) if !kind.measures().contains(&measure) => {
                    let own =
                        Vec::from_iter(kind.measures().iter().map(|own| own.name())).join(", --");
                    return Err(format!(
                        "--{} is not for a {}, which takes --{own}",
                        measure.name(),
                        kind.name()
                    ));
                }
                Some(Maximum(Some(max))) => _ = limit.maxima.insert(measure.into(), max),
                Some(Maximum(None)) => lifted.push(measure.into()),
            }
        }
        Ok(SetLimitRequest { limit: Some(limit), lifted })
    }
}
