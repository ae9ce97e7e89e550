//! The result of one of a standby's checks.

use crate::quoratepb::Verdict;
use crate::quoratepb::verdict::Outcome;

impl Verdict {
    pub fn new(outcome: Outcome, detail: impl Into<String>) -> Self {
        Self { outcome: outcome.into(), detail: detail.into() }
    }
}
