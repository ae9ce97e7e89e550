//! The flags that name a moment, and how times are read and shown.

use jiff::civil::{Date, DateTime, Time};
use jiff::{Timestamp, ZonedDateTime};
use quorate_archiver::{Goal, Moment};
use quorate_model::Revision;

#[derive(clap::Args)]
#[group(id = "moment", multiple = false)]
pub struct GoalFlags {
    /// The moment at which this revision was made
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i64).range(1..))]
    to_revision: Option<i64>,
    /// The point in time: RFC 3339, a local time such as "2026-03-01 14:05" or "14:05", or "10m ago"
    #[arg(long, value_name = "T", value_parser = |text: &str| parse_time(text, &ZonedDateTime::now()))]
    to_time: Option<u64>,
}

impl GoalFlags {
    pub fn goal(&self) -> Goal {
        let revision = self.to_revision.map(|revision| Goal::Revision(Revision(revision)));
        revision.or(self.to_time.map(Goal::Time)).unwrap_or(Goal::Latest)
    }
}

/// In milliseconds since 1970.
fn parse_time(text: &str, now: &ZonedDateTime) -> Result<u64, String> {
    let text = text.trim();
    let time = match text.strip_suffix("ago") {
        Some(span) => {
            let span = humantime::parse_duration(span.trim()).map_err(|error| error.to_string())?;
            now.timestamp().checked_sub(span).map_err(|error| error.to_string())?
        }
        None => text.parse().or_else(|_| local_time(text, now))?,
    };
    if time > now.timestamp() {
        return Err(format!(
            "that is {time}, which is in the future; it is now {:.0}",
            now.timestamp()
        ));
    }
    u64::try_from(time.as_millisecond()).map_err(|_| "that is before 1970".into())
}

fn local_time(text: &str, now: &ZonedDateTime) -> Result<Timestamp, String> {
    // A date alone could mean its start or its end, and a bare number many things.
    if !text.contains(':') {
        let hint = if text.parse::<Date>().is_ok() { "add the time of day" } else { EXPECTED };
        return Err(hint.into());
    }
    let today = |_| text.parse::<Time>().map(|time| now.date().to_datetime(time));
    let local = text.parse::<DateTime>().or_else(today).map_err(|_| EXPECTED)?;
    let time = now.time_zone().to_ambiguous_timestamp(local).unambiguous();
    time.map_err(|_| {
        "the clocks were changed around that local time; add its offset, such as +01:00".into()
    })
}

const EXPECTED: &str =
    r#"expected a time such as "2026-03-01T14:05:00Z", "2026-03-01 14:05", "14:05" or "10m ago""#;

pub fn show_time(unix_ms: u64) -> String {
    let time = i64::try_from(unix_ms).ok().and_then(|ms| Timestamp::from_millisecond(ms).ok());
    time.map_or_else(|| "an unknown time".into(), |time| format!("{time:.3}"))
}

pub fn show_moment(moment: Moment) -> String {
    format!("revision {} ({})", moment.revision, show_time(moment.unix_ms))
}

#[cfg(test)]
mod tests {
    use jiff::tz::TimeZone;

    use super::*;

    #[test]
    fn a_time_is_read_in_each_form_unless_it_is_ambiguous() {
        let zone = TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap();
        let now = "2026-12-01T13:30:00Z".parse::<Timestamp>().unwrap().to_zoned_datetime(zone);
        let read = |text| parse_time(text, &now).map(show_time);
        for text in [
            "2026-12-01T13:20:00Z",
            "2026-12-01 08:20:00-05:00",
            "2026-12-01 14:20",
            "2026-12-01T14:20:00.000",
            "14:20",
            "10m ago",
            " 10 minutes ago ",
        ] {
            assert_eq!(read(text).as_deref(), Ok("2026-12-01T13:20:00.000Z"), "{text}");
        }
        for (text, cause) in [
            ("2026-10-25 02:30", "offset"),
            ("2026-12-01", "time of day"),
            ("14:31", "future"),
            ("10m", "10m ago"),
            ("1420", "expected"),
            ("100y ago", "1970"),
        ] {
            assert!(read(text).unwrap_err().contains(cause), "{text}");
        }
    }
}
