//! Applies one log entry to the writer's own view, whose changes nobody sees until it is published.
//!
//! A put looks up the key's latest position, adds a history row that links to it, and points the index
//! at the new row. A transaction that is refused halfway is undone by going back to the view from before
//! it, which costs nothing to keep.

mod copies;
mod deletions;
mod keys;
mod leases;
mod quotas;
mod txn;

use std::collections::BTreeMap;

use bytes::Bytes;
use quorate_messages::apply::Action;
use quorate_messages::auth::AuthRecord;
use quorate_messages::lease::LeaseChange;
use quorate_messages::watch::Change;
use quorate_messages::{Outcome, UnreadRange};
use quorate_model::access::Account;
use quorate_model::{Author, LeaseId, LimitBound, Revision};

use crate::authors::EncodedAuthor;
use crate::database::Table;
use crate::quotas::QuotaChange;
use crate::{ReadView, StoreError};

/// How much of deleted values the changes of one batch may hold for the watch hub.
const DELETED_BYTES_MAX: usize = 16 << 20;

/// What one batch of entries tells the watch hub.
pub struct BatchChanges {
    pub list: Vec<Change>,
    bytes_left: usize,
}

impl BatchChanges {
    pub fn with_capacity(entries: usize) -> Self {
        Self { list: Vec::with_capacity(entries), bytes_left: DELETED_BYTES_MAX }
    }
}

#[derive(Clone, Copy, Default)]
pub struct WriteCounts {
    pub puts: u64,
    pub put_bytes: u64,
    pub deletes: u64,
}

/// One entry's access to the store. All that it changes among the keys gets one revision, unless it
/// copies a source's.
pub struct EntryWriter<'a> {
    store: &'a mut ReadView,
    /// The revision that this entry's changes get.
    revision: Revision,
    /// How many keys it has changed.
    changed: u32,
    author: EncodedAuthor,
    changes: &'a mut BatchChanges,
    pub counts: WriteCounts,
    /// Some of its changes are not among `changes`, so the hub must read its revision from the history.
    pub is_unreported: bool,
    lease_changes: &'a mut Vec<LeaseChange>,
    /// Whether anyone waits for the outcome. If not, the reads that only fill it are skipped.
    answered: bool,
    /// What a transaction's ranges have taken.
    read_bytes: usize,
    unread: Vec<UnreadRange>,
    /// By prefix.
    quota_changes: BTreeMap<Bytes, QuotaChange>,
    /// Quotas are checked at its end, and not at each put.
    can_be_undone: bool,
    warnings: Vec<LimitBound>,
}

impl<'a> EntryWriter<'a> {
    pub fn new(
        store: &'a mut ReadView,
        changes: &'a mut BatchChanges,
        lease_changes: &'a mut Vec<LeaseChange>,
        answered: bool,
    ) -> Self {
        let revision = store.revision().next();
        Self {
            store,
            revision,
            changed: 0,
            author: EncodedAuthor::default(),
            changes,
            counts: WriteCounts::default(),
            is_unreported: false,
            lease_changes,
            answered,
            read_bytes: 0,
            unread: Vec::new(),
            quota_changes: BTreeMap::new(),
            can_be_undone: false,
            warnings: Vec::new(),
        }
    }

    /// A refusal leaves no trace.
    pub fn apply(
        &mut self,
        action: Action,
        author: &Author,
        non_root_account: Option<&Account>,
    ) -> Result<Outcome, StoreError> {
        if let Some(account) = non_root_account {
            self.store.check_leases_of(&action, account)?;
        }
        self.author = self.store.encode_author(author, matches!(action, Action::LeaseExpire(_)))?;
        let outcome = self.run_action(action)?;
        if let Some(number) = self.author.new_number.filter(|_| self.changed > 0) {
            self.store.add_user(&author.user, number);
        }
        self.update_quotas();
        Ok(match std::mem::take(&mut self.warnings) {
            warnings if warnings.is_empty() => outcome,
            warnings => Outcome::Warned(outcome.into(), warnings),
        })
    }

    fn run_action(&mut self, action: Action) -> Result<Outcome, StoreError> {
        match action {
            Action::Put(put) => {
                self.store.check_put(&put)?;
                return self.put(&put).map(Outcome::Put);
            }
            Action::DeleteRange(delete) => {
                return Ok(Outcome::DeleteRange(self.delete_range(&delete)?));
            }
            Action::Txn(txn) => return self.txn(&txn),
            Action::SaveCluster(cluster, outcome) => {
                self.store.save_cluster(&cluster);
                return Ok(outcome);
            }
            Action::SaveLimits(cluster) => {
                let entry = self.store.applied().next();
                self.store.save_cluster(&cluster);
                self.store.view_mut().quotas.follow(&cluster.limits, entry);
            }
            Action::QuotaCount(count) => self.store.view_mut().quotas.add_count(&count),
            Action::Auth(records, _) => {
                for AuthRecord { key, value } in records {
                    self.store.set(Table::Auth, key, value);
                }
            }
            Action::Digest => return Ok(Outcome::Index(self.store.applied().next())),
            Action::NoChange(result) => return Ok(result?),
            Action::Compact(revision) => self.store.compact(revision)?,
            Action::SourceChange(change) => self.copy(change)?,
            Action::LeaseGrant(grant, owner, bounds) => self.grant(&grant, owner, bounds)?,
            Action::LeaseRevoke(revoke) => self.revoke(LeaseId(revoke.id))?,
            Action::LeaseExpire(grant) => self.expire(grant)?,
            Action::LeaseCheckpoints(checkpoints) => self.checkpoint(&checkpoints)?,
        }
        Ok(Outcome::At(self.store.revision()))
    }
}
