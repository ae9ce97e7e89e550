//! One caller's account with the member.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

/// So that one huge deletion does not make the next hundreds of writes look huge.
const APPLY_COST_MAX: usize = 1 << 20;

/// The default is the member's own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct ShareId(pub u64);

#[derive(Clone, Copy)]
pub enum Resource {
    Writes,
    LongReads,
}

impl Resource {
    pub(super) const ALL: [Self; 2] = [Self::Writes, Self::LongReads];
}

/// The default is for what the member does on its own behalf, or for a peer. It keeps no account.
#[derive(Clone, Debug, Default)]
pub struct Share(pub(super) Option<Arc<ShareState>>);

/// The times are milliseconds on the clock of the member's `Contention`.
#[derive(Debug, Default)]
pub(super) struct ShareState {
    id: ShareId,
    pub called_at: AtomicU64,
    /// By [`Resource`].
    pub heavy_until: [AtomicU64; 2],
    write_load: AtomicUsize,
    apply_cost: AtomicUsize,
}

impl PartialEq for Share {
    fn eq(&self, other: &Self) -> bool {
        self.id() == other.id()
    }
}

impl Eq for Share {}

impl Share {
    pub fn new(id: ShareId) -> Self {
        Self(Some(Arc::new(ShareState { id, ..ShareState::default() })))
    }

    pub fn id(&self) -> ShareId {
        self.0.as_ref().map_or(ShareId::default(), |state| state.id)
    }

    pub fn has_clones(&self) -> bool {
        self.0.as_ref().is_some_and(|state| Arc::strong_count(state) > 1)
    }

    /// Returns the cost of all its writes that wait or are under way.
    pub fn add_write(&self, cost: usize) -> usize {
        self.0.as_ref().map_or(0, |state| state.write_load.fetch_add(cost, Relaxed)) + cost
    }

    pub fn remove_write(&self, cost: usize) {
        self.0.iter().for_each(|state| _ = state.write_load.fetch_sub(cost, Relaxed));
    }

    /// What its recent writes have cost the store beyond their bytes. A request does not show how many
    /// rows it will scan, so the next is taken to be like those.
    pub fn apply_cost(&self) -> usize {
        self.0.as_ref().map_or(0, |state| state.apply_cost.load(Relaxed))
    }

    /// Only the store's thread calls it.
    pub fn note_apply_cost(&self, cost: usize) {
        let average = (3 * self.apply_cost() + cost.min(APPLY_COST_MAX)) / 4;
        self.0.iter().for_each(|state| state.apply_cost.store(average, Relaxed));
    }
}
