//! What quotas hold, and the count that a new one needs.

use std::ops::ControlFlow;

use quorate_model::KeyRange;
use quorate_proto::quorate::{Quota, QuotaCount};
use quorate_runtime::Fault;

use super::cursor::VersionCursor;
use crate::ReadView;

impl ReadView {
    pub fn quotas(&self) -> impl Iterator<Item = &Quota> {
        self.view.quotas.all()
    }

    /// For the first quota that lacks its count. Any view gives the same, however much has been written
    /// since the quota was made.
    pub fn count_quota(&self) -> Result<Option<QuotaCount>, Fault> {
        let Some(quota) = self.quotas().find(|quota| quota.uncounted_since != 0) else {
            return Ok(None);
        };
        let prefix = quota.limit.clone().unwrap_or_default().name;
        let (mut keys, mut bytes, mut versions) =
            (-quota.keys, -quota.bytes, VersionCursor::new(self));
        self.each_index_row(&KeyRange::prefix(prefix.clone()), |key, row| {
            if row.latest().holds_a_value() {
                keys += 1;
                bytes += (key.len() + versions.version(row.latest())?.fields().value.len()) as i64;
            }
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(Some(QuotaCount { prefix, uncounted_since: quota.uncounted_since, keys, bytes }))
    }
}
