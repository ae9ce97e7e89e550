//! Questions about a range request.

use crate::etcdserverpb::RangeRequest;

impl RangeRequest {
    /// Whether it leaves out keys by their revisions.
    pub fn has_filters(&self) -> bool {
        let bounds = [
            self.min_mod_revision,
            self.max_mod_revision,
            self.min_create_revision,
            self.max_create_revision,
        ];
        bounds != [0; 4]
    }
}
