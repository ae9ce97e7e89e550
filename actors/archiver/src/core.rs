//! The leader's archiver as a state machine: it knows what the store holds, and says which jobs are due.
//!
//! It begins with a listing, and lists again now and then and after any failure, since a failed write may
//! have arrived. One job of each kind runs at a time, so segments go on while a full backup is written.
//! A failed job is tried again at the next tick.
//!
//! Objects that lack the current encryption key are rewritten, a batch at a time. One that fails is left
//! until the next listing, so that it does not hold up the rest.
//!
//! If the latest moment needs an object that is damaged, or whose key this member lacks, a full backup is due.

use std::collections::BTreeSet;
use std::time::Duration;

use quorate_runtime::encryption::Keyring;

use crate::catalog::{Catalog, FullObject, Moment, SegmentObject};
use crate::copies::ObjectCopy;

/// So a deleted object is noticed, and a new full backup makes up for it.
const LISTING_INTERVAL_MS: u64 = 10 * 60 * 1000;
/// So many ticks pass after a failed full backup, which has read the whole store for nothing.
const TICKS_AFTER_A_FAILED_FULL: u32 = 6;
/// Segments. A full backup is a batch by itself, since it takes room on the member's disk.
const REKEY_BATCH_MAX: usize = 256;

#[derive(Clone)]
pub struct Config {
    pub interval: Duration,
    pub full_interval: Duration,
    /// With zero, nothing is deleted.
    pub retention: Duration,
    pub request_timeout: Duration,
    /// For the name of a new history.
    pub seed: u64,
    pub keys: Keyring,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ArchiveJob {
    List,
    SaveFull,
    /// All that has been applied after this moment.
    SaveSegments(Moment),
    Delete(Vec<String>),
    /// Leaves each of these objects one copy, with the current key.
    Rekey(Vec<(String, BTreeSet<ObjectCopy>)>),
}

pub enum Input {
    /// Comes every interval.
    Tick,
    Listed(Result<Catalog, ()>),
    FullSaved(Result<FullObject, ()>),
    SegmentsSaved(Vec<SegmentObject>, SegmentsEnd),
    Deleted,
    /// The objects that were tried, each with its new copy.
    Rekeyed(Vec<(String, Result<ObjectCopy, RekeyError>)>),
}

#[derive(Debug, thiserror::Error)]
pub enum RekeyError {
    #[error("{0}")]
    Damaged(String),
    #[error("{0}")]
    Failed(String),
}

impl From<String> for RekeyError {
    fn from(cause: String) -> Self {
        Self::Failed(cause)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SegmentsEnd {
    UpToDate,
    Failed,
    /// The log no longer has the next entry.
    EntriesLost,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Effects {
    pub jobs: Vec<ArchiveJob>,
    /// All up to this moment is saved.
    pub saved: Option<Moment>,
    /// Why some moments can never be restored.
    pub broken: Option<String>,
    /// The first object that this member has no key for, and why.
    pub unreadable: Option<(String, String)>,
}

#[derive(Default)]
struct RunningJobs {
    list: bool,
    full: bool,
    segments: bool,
    delete: bool,
    rekey: bool,
}

pub struct Core {
    config: Config,
    catalog: Catalog,
    /// `None` until the catalog has been listed, and when it has to be again.
    listed_ms: Option<u64>,
    /// Where the next segment begins. `None` while a full backup has to start a chain.
    cursor: Option<Moment>,
    /// The entries after this are known to be lost.
    lost_after: Option<Moment>,
    running: RunningJobs,
    saved_while_listing: Option<FullObject>,
    ticks_until_full: u32,
    failed_to_rekey: BTreeSet<String>,
    damaged: BTreeSet<String>,
}

impl Core {
    pub fn new(config: Config) -> Self {
        let (catalog, listed_ms, cursor, lost_after, running, ticks_until_full) =
            Default::default();
        Self {
            config,
            catalog,
            listed_ms,
            cursor,
            lost_after,
            running,
            saved_while_listing: None,
            ticks_until_full,
            failed_to_rekey: BTreeSet::new(),
            damaged: BTreeSet::new(),
        }
    }

    /// How many objects lack the current key, if that is known.
    pub fn stale_objects(&self) -> Option<usize> {
        self.listed_ms.map(|_| self.catalog.stale(self.config.keys.current_id()).count())
    }

    fn add_saved(&mut self, object: impl ToString) {
        let copy = ObjectCopy::first(self.config.keys.current_id());
        self.catalog.add(&copy.stored_name(&object.to_string()));
    }

    pub fn handle(&mut self, input: Input, unix_ms: u64) -> Effects {
        let mut effects = Effects::default();
        match input {
            Input::Tick => {
                self.ticks_until_full = self.ticks_until_full.saturating_sub(1);
                self.listed_ms.take_if(|listed| unix_ms.abs_diff(*listed) >= LISTING_INTERVAL_MS);
                self.start_jobs(unix_ms, &mut effects);
            }
            Input::Listed(listed) => {
                self.running.list = false;
                if let Ok(catalog) = listed {
                    self.listed(catalog, unix_ms, &mut effects);
                }
            }
            Input::FullSaved(Ok(full)) => {
                self.running.full = false;
                self.add_saved(full);
                self.saved_while_listing = self.running.list.then_some(full);
                if self.cursor.is_none() {
                    (self.cursor, effects.saved) = (Some(full.0), Some(full.0));
                }
            }
            Input::FullSaved(Err(())) => {
                (self.running.full, self.listed_ms) = (false, None);
                self.ticks_until_full = TICKS_AFTER_A_FAILED_FULL;
            }
            Input::SegmentsSaved(segments, end) => {
                self.segments_saved(segments, end, unix_ms, &mut effects)
            }
            Input::Deleted => self.running.delete = false,
            Input::Rekeyed(outcomes) => self.rekeyed(outcomes, &mut effects),
        }
        effects
    }

    fn listed(&mut self, catalog: Catalog, unix_ms: u64, effects: &mut Effects) {
        let had_chain = self.cursor.is_some();
        (self.catalog, self.listed_ms) = (catalog, Some(unix_ms));
        self.saved_while_listing.take().into_iter().for_each(|full| self.add_saved(full));
        self.failed_to_rekey.clear();
        effects.unreadable =
            self.catalog.stale(self.config.keys.current_id()).find_map(|(object, _)| {
                let copy = self.catalog.copy_of(object);
                Some((copy.stored_name(object), self.config.keys.find(copy.key).err()?.to_string()))
            });
        let cause = match self.catalog.gap() {
            Some((first, last)) => {
                Some(format!("the store lacks the segments for entries {first} to {last}"))
            }
            None if self.catalog.fulls.is_empty() => {
                Some("the store has no full backup any more".into())
            }
            None => None,
        };
        self.cursor = self.catalog.last_saved().filter(|_| cause.is_none());
        if self.cursor.is_some() && self.cursor <= self.lost_after {
            self.cursor = self.full_after(self.lost_after);
        }
        effects.broken = cause.filter(|_| had_chain || self.catalog.gap().is_some());
        self.start_jobs(unix_ms, effects);
    }

    fn full_after(&self, moment: Option<Moment>) -> Option<Moment> {
        let newest = self.catalog.fulls.last().map(|full| full.0);
        newest.filter(|full| Some(full.index) > moment.map(|moment| moment.index))
    }

    fn segments_saved(
        &mut self,
        saved: Vec<SegmentObject>,
        end: SegmentsEnd,
        unix_ms: u64,
        effects: &mut Effects,
    ) {
        self.running.segments = false;
        effects.saved = saved.last().map(|last| last.end);
        self.cursor = effects.saved.or(self.cursor);
        saved.into_iter().for_each(|segment| self.add_saved(segment));
        match end {
            SegmentsEnd::UpToDate => {}
            SegmentsEnd::Failed => self.listed_ms = None,
            SegmentsEnd::EntriesLost => {
                let after = self.cursor.unwrap_or_default().index;
                effects.broken = Some(format!("the log no longer has the entries after {after}"));
                (self.lost_after, self.cursor) = (self.cursor, self.full_after(self.cursor));
                self.start_jobs(unix_ms, effects);
            }
        }
    }

    fn rekeyed(
        &mut self,
        outcomes: Vec<(String, Result<ObjectCopy, RekeyError>)>,
        effects: &mut Effects,
    ) {
        self.running.rekey = false;
        let has_failed = outcomes.iter().any(|(_, outcome)| outcome.is_err());
        for (object, outcome) in outcomes {
            match outcome {
                Ok(copy) => self.catalog.rewritten(&object, copy),
                Err(error) => {
                    if let RekeyError::Damaged(cause) = error
                        && self.damaged.insert(object.clone())
                    {
                        effects.broken = Some(cause);
                    }
                    self.failed_to_rekey.insert(object);
                }
            }
        }
        if !has_failed && self.listed_ms.is_some() {
            effects.jobs.extend(self.start_rekey());
        }
    }

    fn start_rekey(&mut self) -> Option<ArchiveJob> {
        if self.running.rekey {
            return None;
        }
        let keys = &self.config.keys;
        let stale = self.catalog.stale(keys.current_id()).filter(|(object, _)| {
            keys.find(self.catalog.copy_of(object).key).is_ok()
                && !self.failed_to_rekey.contains(*object)
        });
        let mut stale = stale.map(|(object, copies)| (object.clone(), copies.clone())).peekable();
        let count = if stale.peek()?.0.starts_with("full/") { 1 } else { REKEY_BATCH_MAX };
        self.running.rekey = true;
        Some(ArchiveJob::Rekey(stale.take(count).collect()))
    }

    fn can_restore_latest(&self) -> bool {
        self.catalog.latest_chain().iter().all(|object| {
            !self.damaged.contains(object)
                && self.config.keys.find(self.catalog.copy_of(object).key).is_ok()
        })
    }

    fn start_jobs(&mut self, unix_ms: u64, Effects { jobs, .. }: &mut Effects) {
        let start = |running: &mut bool| !std::mem::replace(running, true);
        if self.listed_ms.is_none() {
            // A listing beside a segment's write or a deletion could show a gap that is none.
            if !self.running.segments && !self.running.delete && start(&mut self.running.list) {
                jobs.push(ArchiveJob::List);
            }
            return;
        }
        let Config { full_interval, retention, .. } = self.config;
        let newest_ms = self.catalog.fulls.last().map_or(0, |full| full.0.unix_ms);
        let is_due = u128::from(unix_ms.saturating_sub(newest_ms)) >= full_interval.as_millis();
        if (self.cursor.is_none() || is_due || !self.can_restore_latest())
            && self.ticks_until_full == 0
            && start(&mut self.running.full)
        {
            jobs.push(ArchiveJob::SaveFull);
        }
        let Some(cursor) = self.cursor else { return };
        if start(&mut self.running.segments) {
            jobs.push(ArchiveJob::SaveSegments(cursor));
        }
        if !retention.is_zero() && !self.running.delete {
            let retention_ms = u64::try_from(retention.as_millis()).unwrap_or(u64::MAX);
            let expired = self.catalog.expire(unix_ms.saturating_sub(retention_ms));
            self.running.delete = !expired.is_empty();
            jobs.extend(self.running.delete.then_some(ArchiveJob::Delete(expired)));
        }
        jobs.extend(self.start_rekey());
    }
}

#[cfg(test)]
mod tests {
    use quorate_model::LogIndex;
    use quorate_runtime::encryption::{EncryptionKey, KeyId, Plaintext};

    use super::*;
    use crate::catalog::tests::{at, catalog};

    const NOW_MS: u64 = 100_000;

    fn after_listing(catalog: Catalog, full_interval_s: u64) -> (Core, Effects) {
        after_listing_with(Keyring::default(), catalog, full_interval_s)
    }

    fn after_listing_with(
        keys: Keyring,
        catalog: Catalog,
        full_interval_s: u64,
    ) -> (Core, Effects) {
        let [interval, full_interval, retention] =
            [10, full_interval_s, 1000].map(Duration::from_secs);
        let mut core = Core::new(Config {
            interval,
            full_interval,
            retention,
            request_timeout: interval,
            seed: 0,
            keys,
        });
        assert_eq!(core.handle(Input::Tick, NOW_MS).jobs, [ArchiveJob::List]);
        let effects = core.handle(Input::Listed(Ok(catalog)), NOW_MS);
        (core, effects)
    }

    fn saved(first: u64, last: u64, end: SegmentsEnd) -> Input {
        Input::SegmentsSaved(vec![SegmentObject { first: LogIndex(first), end: at(last) }], end)
    }

    #[test]
    fn a_new_history_begins_with_a_full_backup_and_that_is_no_break() {
        let (mut core, effects) = after_listing(Catalog::default(), 1000);
        assert_eq!(effects, Effects { jobs: vec![ArchiveJob::SaveFull], ..Default::default() });
        assert_eq!(core.handle(Input::Tick, NOW_MS).jobs, []);
        assert_eq!(
            core.handle(Input::FullSaved(Ok(FullObject(at(99)))), NOW_MS).saved,
            Some(at(99))
        );
        assert_eq!(core.handle(Input::Tick, NOW_MS).jobs, [ArchiveJob::SaveSegments(at(99))]);
    }

    #[test]
    fn a_new_leader_goes_on_after_the_last_segment_also_while_a_full_backup_is_written() {
        let (mut core, effects) = after_listing(catalog(&[10], &[(11, 50)]), 60);
        assert_eq!(effects.jobs, [ArchiveJob::SaveFull, ArchiveJob::SaveSegments(at(50))]);
        core.handle(saved(51, 60, SegmentsEnd::UpToDate), NOW_MS);
        assert_eq!(core.handle(Input::FullSaved(Ok(FullObject(at(70)))), NOW_MS).saved, None);
        assert_eq!(core.handle(Input::Tick, NOW_MS).jobs, [ArchiveJob::SaveSegments(at(60))]);
    }

    #[test]
    fn lost_entries_or_a_missing_segment_are_reported_and_a_full_backup_starts_again() {
        let (mut core, _) = after_listing(catalog(&[10], &[(11, 50)]), 1000);
        let effects = core.handle(saved(51, 60, SegmentsEnd::EntriesLost), NOW_MS);
        assert_eq!(effects.jobs, [ArchiveJob::SaveFull]);
        assert!(effects.broken.unwrap().contains("after 60"));
        core.handle(Input::FullSaved(Ok(FullObject(at(90)))), NOW_MS);
        let later_ms = NOW_MS + LISTING_INTERVAL_MS;
        assert_eq!(core.handle(Input::Tick, later_ms).jobs, [ArchiveJob::List]);
        let effects = core.handle(Input::Listed(Ok(catalog(&[10, 90], &[(11, 60)]))), later_ms);
        assert_eq!((effects.jobs, effects.broken), (vec![ArchiveJob::SaveSegments(at(90))], None));

        let (_, effects) = after_listing(catalog(&[10], &[(11, 20), (31, 50)]), 1000);
        assert_eq!(effects.jobs, [ArchiveJob::SaveFull]);
        assert!(effects.broken.unwrap().contains("21 to 30"));
    }

    #[test]
    fn objects_get_the_current_key_and_none_that_cannot_holds_up_the_rest() {
        let keys = Keyring::new(vec![EncryptionKey::random()], Plaintext::Read);
        let (rewritten, mut stored) =
            (ObjectCopy::default().next(keys.current_id()), catalog(&[10], &[(11, 20), (21, 30)]));
        let foreign = SegmentObject { first: LogIndex(31), end: at(40) }.to_string();
        stored.add(&ObjectCopy::first(Some(KeyId(1))).stored_name(&foreign));
        let batch = |effects: Effects| match effects.jobs.last() {
            Some(ArchiveJob::Rekey(batch)) => {
                Vec::from_iter(batch.iter().map(|(name, _)| name.clone()))
            }
            _ => Vec::new(),
        };

        let (mut core, effects) = after_listing_with(keys, stored, 1000);
        let full = FullObject(at(10)).to_string();
        assert_eq!((batch(effects), core.stale_objects()), (vec![full.clone()], Some(4)));
        assert_eq!(
            core.handle(Input::Rekeyed(vec![(full, Err(String::new().into()))]), NOW_MS).jobs,
            []
        );
        let segments = batch(core.handle(Input::Tick, NOW_MS));
        assert_eq!(segments.len(), 2);
        let outcomes = segments.into_iter().map(|name| (name, Ok(rewritten))).collect();
        assert_eq!(core.handle(Input::Rekeyed(outcomes), NOW_MS).jobs, []);
        core.handle(saved(41, 50, SegmentsEnd::UpToDate), NOW_MS);
        assert_eq!(core.stale_objects(), Some(2));
    }

    #[test]
    fn a_full_backup_replaces_a_chain_that_is_under_a_lost_key_or_is_found_damaged() {
        let keys = || Keyring::new(vec![EncryptionKey::random()], Plaintext::Read);
        let mut stored = Catalog::default();
        stored.add(&ObjectCopy::first(Some(KeyId(1))).stored_name(&FullObject(at(10)).to_string()));
        let (mut core, effects) = after_listing_with(keys(), stored, 1000);
        assert_eq!(effects.jobs[0], ArchiveJob::SaveFull);
        assert!(effects.unreadable.unwrap().1.contains("0000000000000001"));
        core.handle(Input::FullSaved(Ok(FullObject(at(20)))), NOW_MS);
        assert_eq!(core.handle(Input::Tick, NOW_MS).jobs, []);

        let (mut core, effects) = after_listing_with(keys(), catalog(&[10], &[]), 1000);
        assert!(!effects.jobs.contains(&ArchiveJob::SaveFull));
        let outcome = (FullObject(at(10)).to_string(), Err(RekeyError::Damaged("altered".into())));
        assert_eq!(core.handle(Input::Rekeyed(vec![outcome]), NOW_MS).broken.unwrap(), "altered");
        assert_eq!(core.handle(Input::Tick, NOW_MS).jobs, [ArchiveJob::SaveFull]);
    }

    #[test]
    fn a_write_that_failed_may_have_arrived_so_the_store_is_listed_again() {
        let (mut core, _) = after_listing(catalog(&[10], &[(11, 50)]), 1000);
        core.handle(Input::SegmentsSaved(Vec::new(), SegmentsEnd::Failed), NOW_MS);
        assert_eq!(core.handle(Input::Tick, NOW_MS).jobs, [ArchiveJob::List]);
        let effects = core.handle(Input::Listed(Ok(catalog(&[10], &[(11, 50), (51, 55)]))), NOW_MS);
        assert_eq!(effects.jobs, [ArchiveJob::SaveSegments(at(55))]);
    }
}
