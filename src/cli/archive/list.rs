//! `quorate backup list`.

use quorate_runtime::encryption::KeyId;
use serde::Serialize;

use super::{ArchiveSource, show_time};
use crate::cli::CommandResult;
use crate::cli::output::{self, Format, TableRow};
use crate::cli::progress::Interruption;

/// Any moment from its start to its end can be restored.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ShownSpan {
    history: String,
    from_time: String,
    to_time: String,
    from_revision: i64,
    to_revision: i64,
    full_backups: usize,
    /// The ids of those that its history's objects have, and `none` if some are in the clear.
    encryption_keys: Vec<String>,
}

impl TableRow for ShownSpan {
    const HEADINGS: &[&str] = &[
        "HISTORY",
        "FROM",
        "TO",
        "FROM REVISION",
        "TO REVISION",
        "FULL BACKUPS",
        "ENCRYPTION KEYS",
    ];

    fn cells(&self) -> Vec<String> {
        let texts =
            [&self.history, &self.from_time, &self.to_time].map(|text| crate::printable(text));
        let numbers = [self.from_revision, self.to_revision, self.full_backups as i64];
        let numbers = numbers.map(|number| number.to_string());
        texts.into_iter().chain(numbers).chain([self.encryption_keys.join(" ")]).collect()
    }
}

pub fn run(url: &str, format: Format) -> CommandResult {
    let (interruption, mut rows) = (Interruption::default(), Vec::new());
    for (history, catalog) in ArchiveSource::open(url, &interruption)?.histories()? {
        let shown = crate::printable(&history);
        if let Some((first, last)) = catalog.gap() {
            eprintln!(
                "Warning: {shown} lacks the segments for entries {first} to {last}, so its last moments are lost"
            );
        } else if catalog.fulls.is_empty() {
            eprintln!("Warning: {shown} has no full backup, so nothing of it can be restored");
        }
        let key_name = |key: Option<KeyId>| key.map_or("none".into(), |key| key.to_string());
        let encryption_keys = Vec::from_iter(catalog.keys().into_iter().map(key_name));
        rows.extend(catalog.spans().into_iter().map(|(from, to)| {
            ShownSpan {
                history: history.clone(),
                from_time: show_time(from.unix_ms),
                to_time: show_time(to.unix_ms),
                from_revision: from.revision.0,
                to_revision: to.revision.0,
                full_backups: catalog
                    .fulls
                    .iter()
                    .filter(|full| (from.index..=to.index).contains(&full.0.index))
                    .count(),
                encryption_keys: encryption_keys.clone(),
            }
        }));
    }
    rows.sort_by(|a, b| a.from_time.cmp(&b.from_time));
    Ok(output::print_rows(rows, format))
}
