//! Goes through every version of a range's keys that is not compacted, a bounded step at a time. Each
//! step has a view of its own, so a long walk does not make the database grow.

use std::ops::ControlFlow;

use bytes::Bytes;
use quorate_model::{Author, Error, KeyRange, Revision};
use quorate_proto::quoratepb::HistoryRecord;
use quorate_proto::quoratepb::history_record::Kind;
use quorate_runtime::Fault;

use super::KeyVersion;
use crate::records::Position;
use crate::{ReadView, StoreError};

const STEP_BYTES: usize = 1 << 20;
/// What finding a row counts as, beyond its bytes.
const ROW_BYTES: usize = 512;

/// In key order, and each key's newest version first.
pub struct VersionWalk {
    /// `None` at the end.
    rest: Option<KeyRange>,
    /// The last version that was visited, if it is of the first key of `rest`.
    last: Option<Position>,
}

impl VersionWalk {
    pub fn new(range: KeyRange) -> Self {
        Self { rest: Some(range), last: None }
    }

    pub fn is_done(&self) -> bool {
        self.rest.is_none()
    }

    /// `visit` is told whether the version is its key's newest.
    pub(super) fn step(
        &mut self,
        store: &ReadView,
        mut visit: impl FnMut(&KeyVersion<'_>, bool) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        let Some(range) = self.rest.take() else { return Ok(()) };
        let (compacted, mut spent) = (store.compacted(), 0);
        // Compaction keeps a key's value at its revision, and the tombstones from there on.
        let before = |version: &KeyVersion<'_>| match version.position.revision > compacted {
            true => version.previous,
            false => Position::NONE,
        };
        let is_kept = |position: Position| {
            position.holds_a_value() || (position.tombstone && position.revision >= compacted)
        };
        store.each_index_row(&range, |key, row| {
            let mut last = self.last.take().filter(|_| key == range.start());
            let mut next = match last {
                None => row.latest(),
                Some(last) if last.revision > compacted => store.version(last)?.previous,
                Some(_) => Position::NONE,
            };
            while spent < STEP_BYTES {
                spent += ROW_BYTES;
                if !is_kept(next) {
                    return Ok(ControlFlow::Continue(()));
                }
                let version = store.version(next)?;
                visit(&version, last.replace(next).is_none())?;
                (next, spent) = (before(&version), spent + version.encoded().len());
            }
            let (key, range_end) = (Bytes::copy_from_slice(key), range.range_end().to_vec());
            (self.rest, self.last) = (Some(KeyRange::new(&key, &range_end.into())), last);
            Ok(ControlFlow::Break(()))
        })
    }

    /// The next step's versions, with who wrote each.
    pub fn next_records(&mut self, store: &ReadView) -> Result<Vec<HistoryRecord>, Fault> {
        let mut records = Vec::new();
        self.step(store, |version, _| {
            let (Author { unix_ms, user, client }, is_expiry) = store.author_of(version)?;
            let kind = match (version.position.tombstone, is_expiry) {
                (false, _) => Kind::Put,
                (true, false) => Kind::Delete,
                (true, true) => Kind::Expire,
            };
            let fields = version.fields();
            records.push(HistoryRecord {
                key: Bytes::copy_from_slice(fields.key),
                revision: version.position.revision.0,
                kind: kind.into(),
                unix_ms,
                user,
                client: client.to_string(),
                value_bytes: fields.value.len() as u64,
                lease: fields.lease,
            });
            Ok(())
        })?;
        Ok(records)
    }
}

impl ReadView {
    /// The store's revision at a time of day, by the clocks of the members that took the writes.
    pub fn revision_at(&self, unix_ms: u64) -> Result<Revision, StoreError> {
        let time_of = |revision: i64| -> Result<u64, Fault> {
            let first =
                self.versions(Position::start_of(Revision(revision)))?.next().transpose()?;
            Ok(self.decode_author(first.as_ref().map_or(&[], KeyVersion::author))?.0.unix_ms)
        };
        // Revision 1 is the empty store, which is older than any time.
        let (mut earlier, mut later) = (self.compacted().0.max(1), self.readable(0)?.0 + 1);
        if earlier > 1 && time_of(earlier)? > unix_ms {
            return Err(Error::Compacted.into());
        }
        while later - earlier > 1 {
            let middle = earlier.midpoint(later);
            *if time_of(middle)? <= unix_ms { &mut earlier } else { &mut later } = middle;
        }
        if earlier > 1 && time_of(earlier)? == 0 {
            return Err(Error::TimeUnknown.into());
        }
        Ok(Revision(earlier))
    }

    fn author_of(&self, version: &KeyVersion<'_>) -> Result<(Author, bool), Fault> {
        let Position { revision, sub, tombstone } = version.position;
        if !tombstone || sub == 0 {
            return self.decode_author(version.author());
        }
        let first = self.versions(Position::start_of(revision))?.next().transpose()?;
        self.decode_author(first.as_ref().map_or(&[], KeyVersion::author))
    }
}
