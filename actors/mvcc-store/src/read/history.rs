//! Past changes, for watchers that are behind.

use std::ops::ControlFlow;

use quorate_messages::watch::{Change, History, Replayed};
use quorate_messages::{Fault, Revision, TraceContext};
use quorate_proto::KeyValue;

use crate::records::Position;
use crate::{Reader, Snapshot};

/// One replay reads about this much, so that the hub soon turns to its other streams.
const REPLAY_BYTES: usize = 1 << 20;
const REPLAY_ROWS: usize = 2048;

impl History for Reader {
    fn replay(
        &self,
        from: Revision,
        through: Revision,
        wanted: &dyn Fn(&[u8]) -> bool,
        visit: &mut dyn FnMut(&[Change]) -> ControlFlow<()>,
    ) -> Result<Replayed, Fault> {
        let snapshot = self.snapshot()?;
        if from < snapshot.compacted() {
            return Ok(Replayed::Compacted(snapshot.compacted()));
        }

        let mut versions = snapshot.versions(Position::start_of(from))?.peekable();
        let (mut changes, mut bytes, mut rows) = (Vec::new(), 0, 0);
        while let Some(version) = versions.next().transpose()? {
            let Position { revision, tombstone, .. } = version.position;
            if revision > through {
                break;
            }
            (bytes, rows) = (bytes + version.encoded().len(), rows + 1);
            if wanted(version.fields().key) {
                let previous = snapshot.before(version.links.previous, revision)?;
                let current = version.key_value();
                changes.push(Change {
                    revision,
                    deleted: tombstone,
                    current,
                    previous,
                    trace: TraceContext::NONE,
                });
            }

            // An error is met in the next turn, before half a revision could be shown.
            let goes_on = versions.peek().is_some_and(|next| {
                next.as_ref().map_or(true, |next| next.position.revision == revision)
            });
            if !goes_on {
                let enough = !changes.is_empty() && visit(&changes).is_break();
                if enough || bytes >= REPLAY_BYTES || rows >= REPLAY_ROWS {
                    return Ok(Replayed::Through(revision));
                }
                changes.clear();
            }
        }
        Ok(Replayed::Through(through))
    }
}

impl Snapshot {
    /// An event's `prev_kv`: the key as it was before `revision`, given its version before the
    /// event. A revision can change a key twice, so the two are not always the same.
    pub(crate) fn before(
        &self,
        previous: Position,
        revision: Revision,
    ) -> Result<Option<KeyValue>, Fault> {
        if !previous.holds_a_value() || revision <= self.compacted() {
            return Ok(None);
        }
        let position = self.as_of(previous, revision.previous())?;
        position.map(|position| Ok(self.version(position)?.key_value())).transpose()
    }
}
