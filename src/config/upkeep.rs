//! The settings for compaction and the quota.

use std::time::Duration;

use super::Settings;
use super::values::Value;

/// The database's map holds 1 TiB, and needs room for pages that are free.
pub const DATA_BYTES_MAX: i64 = 512 << 30;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Retention {
    Period(Duration),
    Revisions(i64),
}

impl Settings {
    /// `None` if nothing is compacted unasked.
    pub fn retention(&self) -> Result<Option<Retention>, String> {
        let text = self.auto_compaction_retention.trim();
        let retention = match (self.auto_compaction_mode.as_str(), text.parse::<u32>()) {
            ("periodic" | "revision", Ok(0)) => return Ok(None),
            ("periodic", Ok(hours)) => Ok(Retention::Period(Duration::from_secs(3600) * hours)),
            ("periodic", Err(_)) => Duration::parse(text).map(Retention::Period),
            ("revision", Ok(count)) => Ok(Retention::Revisions(count.into())),
            ("revision", Err(_)) => Err("expected a number of revisions".into()),
            (mode, _) => {
                return Err(format!(
                    "auto-compaction-mode is {mode:?}; expected periodic or revision"
                ));
            }
        };
        let retention =
            retention.map_err(|cause| format!("auto-compaction-retention is {text:?}: {cause}"))?;
        Ok(Some(retention).filter(|retention| *retention != Retention::Period(Duration::ZERO)))
    }

    /// As clients are told it. Below zero there is none.
    pub fn quota_bytes(&self) -> i64 {
        if self.quota_backend_bytes == 0 { 2 << 30 } else { self.quota_backend_bytes }
    }

    pub fn data_bytes_max(&self) -> u64 {
        (self.quota_bytes() as u64).min(DATA_BYTES_MAX as u64)
    }
}
