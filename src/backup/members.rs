//! The members that etcd had when it made a backup. Quorate's backups list none.

use serde::Deserialize;

use super::schema::MEMBERS;
use super::{BackupError, Buckets};

#[derive(Deserialize)]
pub struct RecordedMember {
    pub name: String,
    #[serde(rename = "peerURLs")]
    pub peer_urls: Vec<String>,
}

/// Leaves out those that were added and never started, whose records have no name.
pub fn recorded_members(source: &dyn Buckets) -> Result<Vec<RecordedMember>, BackupError> {
    let mut members = Vec::new();
    source.each(MEMBERS, &mut |_, record| {
        members.extend(serde_json::from_slice::<RecordedMember>(record).ok());
        Ok(())
    })?;
    Ok(members)
}
