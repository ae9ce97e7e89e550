//! The versions that bring a standby's store up to a snapshot of its source.
//!
//! The store is never emptied. It has a start of the source's history, and the snapshot has what
//! compaction has left of all of it. So the store takes the snapshot's later versions, and deletes the keys
//! whose version the snapshot has lost:
//!
//! ```text
//! store, at 3                  2.0 a=1   3.0 b=1
//! source                       2.0 a=1   3.0 b=1   4.0 b deleted   5.0 c=1   and compacted at 5
//! snapshot                     2.0 a=1                             5.0 c=1
//! added to the store                     3.1 b deleted             5.0 c=1
//! ```
//!
//! The tombstone at 3.1 lies before the compaction point, so nobody reads it and the sweep removes it.
//! A first seeding, one after falling behind and one that goes on after a crash are all the same.

use quorate_model::{Error, Revision};
use quorate_proto::quorate::CopiedVersion;
use quorate_proto::{KeyValue, KeyValueFields};
use quorate_runtime::Fault;

use crate::ReadView;
use crate::etcd_rows::parse_etcd_row;
use crate::read::KeyVersion;
use crate::records::Position;

pub type VisitRow<'a> = &'a mut dyn FnMut(&[u8], &[u8]) -> Result<(), Fault>;
/// Shows each row of a snapshot's key bucket, in order.
type EachRow<'a> = &'a dyn Fn(VisitRow<'_>) -> Result<(), Fault>;
type TakeVersion<'a> = &'a mut dyn FnMut(CopiedVersion) -> Result<(), Fault>;

fn copied(position: Position, fields: &KeyValueFields<'_>) -> CopiedVersion {
    let Position { revision: Revision(revision), sub, tombstone } = position;
    CopiedVersion { revision, sub, tombstone, key_value: fields.encode().encoded().clone() }
}

/// Returns the revision of the last.
fn each_version(
    rows: EachRow<'_>,
    mut visit: impl FnMut(Position, &KeyValueFields<'_>) -> Result<(), Fault>,
) -> Result<Revision, Fault> {
    let mut last = Position::NONE;
    rows(&mut |key, value| {
        let (position, fields) = parse_etcd_row(last, key, value)?;
        last = position;
        visit(position, &fields)
    })?;
    Ok(last.revision)
}

/// Returns the revision of the snapshot's last version.
pub fn versions_after(
    revision: Revision,
    rows: EachRow<'_>,
    take: TakeVersion<'_>,
) -> Result<Revision, Fault> {
    each_version(rows, |position, fields| match position.revision > revision {
        true => take(copied(position, fields)),
        false => Ok(()),
    })
}

impl ReadView {
    pub fn versions_at(&self, revision: Revision) -> Result<Vec<KeyValue>, Fault> {
        let is_within = |version: &Result<KeyVersion<'_>, Fault>| {
            version.as_ref().map_or(true, |version| version.position.revision == revision)
        };
        let versions = self.versions(Position::start_of(revision))?.take_while(is_within);
        versions.map(|version| Ok(version?.key_value())).collect()
    }

    /// Fails unless the snapshot, which was compacted at `compacted`, continues this store's history.
    /// Unless it `is_swept`, it may still hold versions that were replaced before that revision.
    pub fn check_continued_by(
        &self,
        rows: EachRow<'_>,
        compacted: Revision,
        is_swept: bool,
    ) -> Result<(), Fault> {
        let (own, diverged) = (self.revision(), || Fault::new(Error::Diverged));
        let shared = own.min(compacted);
        if compacted < self.compacted() {
            return Err(diverged());
        }
        let last = each_version(rows, |position, fields| {
            let is_the_same = if position.revision > own {
                true
            } else if position.revision <= shared {
                match self.as_of(fields.key, shared)? {
                    Some(kept) if kept == position => self.version(kept)?.fields() == *fields,
                    _ => position.tombstone || !is_swept,
                }
            } else {
                let found = self.versions(position)?.next().transpose()?;
                found.is_some_and(|own| own.position == position && own.fields() == *fields)
            };
            if is_the_same { Ok(()) } else { Err(diverged()) }
        })?;
        if last.max(compacted).max(Revision(1)) < own { Err(diverged()) } else { Ok(()) }
    }

    /// Gives a tombstone for each key whose latest version here is not in the snapshot.
    pub fn tombstones_for_lost(
        &self,
        rows: EachRow<'_>,
        take: TakeVersion<'_>,
    ) -> Result<(), Fault> {
        let mut next = Position { revision: self.revision(), sub: 0, tombstone: true };
        for version in self.versions(Position::start_of(self.revision()))? {
            next.sub = version?.position.sub + 1;
        }
        let mut own = self.versions(Position::NONE)?.peekable();
        let mut pass = |kept: Position| {
            let is_passed = |own: &Result<KeyVersion<'_>, Fault>| {
                own.as_ref().map_or(true, |own| own.position <= kept)
            };
            while let Some(version) = own.next_if(is_passed).transpose()? {
                let (position, key) = (version.position, version.fields().key);
                if position != kept && position.holds_a_value() && self.latest(key)? == position {
                    take(copied(next, &KeyValueFields { key, ..Default::default() }))?;
                    next.sub += 1;
                }
            }
            Ok(())
        };
        each_version(rows, |kept, _| pass(kept))?;
        pass(Position::end_of(self.revision()))
    }
}
