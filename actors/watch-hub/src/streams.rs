//! All the streams, and the routing of a change, live or from the history, to those that watch it.
//!
//! Each stream's window bounds one client. To bound them all together, every window narrows from 256 KiB
//! to 16 KiB while 128 MiB wait to be taken.

use std::collections::{BTreeMap, BTreeSet};

use quorate_messages::watch::{Change, Delivery, STREAM_WINDOW_BYTES, StreamId};
use quorate_model::Revision;
use quorate_runtime::fairness::ShareId;

use crate::Pool;
use crate::WatchId;
use crate::index::RangeIndex;
use crate::runs::RunCache;
use crate::stream::{ClientStream, Offer, Offered};

/// While this much waits for all clients together, every stream has the narrow window.
const PENDING_BYTES_MAX: usize = 128 << 20;
const NARROW_WINDOW_BYTES: usize = 16 << 10;

/// A watcher among those of all streams.
pub type WatchKey = (StreamId, WatchId);

#[derive(Default)]
pub struct Streams {
    all: BTreeMap<StreamId, ClientStream>,
    /// Those that may have something to deliver.
    touched: BTreeSet<StreamId>,
    /// As last measured, and what has been added since.
    pub pending_bytes: usize,
    round: u64,
    pool: Pool,
}

fn window(pending_bytes: usize) -> usize {
    if pending_bytes < PENDING_BYTES_MAX { STREAM_WINDOW_BYTES } else { NARROW_WINDOW_BYTES }
}

/// What is beyond a window is one large revision, which streams share.
pub fn pending_bytes(weight: usize) -> usize {
    weight.min(STREAM_WINDOW_BYTES)
}

impl Streams {
    pub fn open(&mut self, id: StreamId, share: ShareId) {
        self.all.entry(id).or_default().share = share;
    }

    pub fn close(&mut self, id: StreamId) -> Option<ClientStream> {
        self.all.remove(&id)
    }

    pub fn all(&self) -> &BTreeMap<StreamId, ClientStream> {
        &self.all
    }

    pub fn window(&self) -> usize {
        window(self.pending_bytes)
    }

    pub fn has_room(&self, id: StreamId) -> bool {
        self.all.get(&id).is_some_and(|stream| stream.has_room(self.window()))
    }

    pub fn behind_count(&self) -> usize {
        self.all.values().map(ClientStream::behind_count).sum()
    }

    /// The stream, which is noted as one that may have something to deliver.
    pub fn touch(&mut self, id: StreamId) -> Option<&mut ClientStream> {
        self.touched.insert(id);
        self.all.get_mut(&id)
    }

    pub fn touch_all(&mut self) -> impl Iterator<Item = (StreamId, &mut ClientStream)> {
        self.touched.extend(self.all.keys());
        self.all.iter_mut().map(|(id, stream)| (*id, stream))
    }

    /// Offers whole revisions to the watchers in `index`, and returns how many offers that took.
    ///
    /// `refused` is called for each watcher that its stream has no room for. Windows only close until
    /// the next input, so that stream takes no later revision either.
    pub fn offer(
        &mut self,
        index: &RangeIndex<WatchKey>,
        changes: &[Change],
        is_live: bool,
        mut refused: impl FnMut(WatchKey, Revision),
    ) -> usize {
        let Self { all, touched, pending_bytes: pending, round, pool } = self;
        let ascends = |a: &Change, b: &Change| {
            a.deleted == b.deleted && a.current.fields().key < b.current.fields().key
        };
        let mut offers = 0;
        for revision in changes.chunk_by(|a, b| a.revision == b.revision) {
            *round += 1;
            // The keys that one operation deletes ascend, so a range holds one part of them.
            for sorted in revision.chunk_by(ascends) {
                let [plain, with_previous] = [false, true].map(|p| RunCache::new(sorted, p, pool));
                let first = &sorted[0];
                let mut offer = Offer { round: *round, is_live, first, plain, with_previous };
                // A range's watchers come stream by stream.
                let mut last = None;
                let visit = |(id, watch), part| {
                    offers += 1;
                    let Some(stream) = all.get_mut(&id) else { return };
                    match stream.offer(watch, &mut offer, part, window(*pending)) {
                        Offered::Unwanted => return,
                        Offered::Taken { weight } => *pending += pending_bytes(weight),
                        Offered::WindowFull => refused((id, watch), first.revision),
                    }
                    if last.replace(id) != Some(id) {
                        touched.insert(id);
                    }
                };
                index.each_in(sorted, |change| change.current.key(), visit);
            }
        }
        offers
    }

    pub fn flush_events(&mut self, revision: Revision, fragment_bytes: usize) {
        for id in &self.touched {
            if let Some(stream) = self.all.get_mut(id) {
                stream.flush_events(revision, fragment_bytes);
            }
        }
    }

    pub fn take_touched(&mut self) -> BTreeSet<StreamId> {
        std::mem::take(&mut self.touched)
    }

    pub fn take_ready(&mut self, id: StreamId, revision: Revision) -> Option<Delivery> {
        let (window, stream) = (self.window(), self.all.get_mut(&id)?);
        stream.answer_progress_request(revision);
        Some(Delivery { pool_bytes: self.pool.bytes(), ..stream.take_ready(window)? })
    }
}
