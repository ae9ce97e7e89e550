//! The settings for the continuous backup.

use std::time::Duration;

use quorate_archiver::ArchiveUrl;

use super::{Secret, Settings};

const INTERVAL_MIN: Duration = Duration::from_millis(100);

impl Settings {
    /// `None` if there is no continuous backup.
    pub fn archive_url(&self) -> Result<Option<ArchiveUrl>, String> {
        let parse =
            |Secret(text): &Secret| text.parse().map_err(|cause| format!("backup-url: {cause}"));
        self.backup_url.as_ref().map(parse).transpose()
    }

    /// Returns a warning.
    pub(super) fn check_archive(&self) -> Result<Option<String>, String> {
        let timing = |s: &Self| (s.backup_interval, s.backup_full_interval, s.backup_retention);
        if self.archive_url()?.is_none() {
            let warning = "backup-interval, backup-full-interval and backup-retention have no effect without backup-url";
            return Ok((timing(self) != timing(&Self::default())).then(|| warning.to_owned()));
        }
        if self.backup_interval < INTERVAL_MIN || self.backup_full_interval < self.backup_interval {
            return Err(format!(
                "backup-interval must be at least {INTERVAL_MIN:?}, and backup-full-interval at least as long"
            ));
        }
        Ok(None)
    }
}
