//! Gathers what an entry does to each quota, so that a transaction is judged by its net effect.

use quorate_model::{Error, LimitBound};

use super::EntryWriter;

impl EntryWriter<'_> {
    pub(super) fn has_quota(&self, key: &[u8]) -> bool {
        self.store.view.quotas.over(key).next().is_some()
    }

    /// The sizes are of the key's value, before and after.
    pub(super) fn note_for_quotas(
        &mut self,
        key: &[u8],
        before: Option<usize>,
        after: Option<usize>,
    ) {
        let [before, after] = [before, after].map(|value| value.map(|bytes| key.len() + bytes));
        for (prefix, _) in self.store.view.quotas.over(key) {
            self.quota_changes.entry(prefix.clone()).or_default().add(key, before, after);
        }
    }

    /// Once all of the entry's changes have been noted. Of nested prefixes, the longest is named.
    pub(super) fn check_quotas(&mut self) -> Result<(), Error> {
        if self.quota_changes.is_empty() {
            return Ok(());
        }
        let changes = self.quota_changes.iter().rev();
        let quotas = changes
            .filter_map(|(prefix, change)| Some((change, self.store.view.quotas.get(prefix)?)));
        let breaches = Vec::from_iter(quotas.flat_map(|(change, quota)| change.breaches(quota)));
        self.refuse_or_warn(breaches)
    }

    pub(super) fn refuse_or_warn(&mut self, breaches: Vec<LimitBound>) -> Result<(), Error> {
        match breaches.iter().find(|bound| !bound.warn_only) {
            Some(bound) => return Err(Error::OverLimit(bound.clone().into())),
            None => self.warnings = breaches,
        }
        Ok(())
    }

    pub(super) fn update_quotas(&mut self) {
        for (prefix, change) in &self.quota_changes {
            let revision = self.store.revision();
            let quota = self.store.view_mut().quotas.get_mut(prefix);
            change.apply(quota.expect("no entry changes both keys and limits"), revision);
        }
    }
}
