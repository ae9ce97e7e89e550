//! How a key's versions are found: its index row lists the latest ones, and a few that list more.
//!
//! Each new version goes to the front of the index row, at level 0. When that makes 32 of one level, the
//! new version takes the other 31 into its own history row, and stands for them all at the next level.
//! With 3 in the place of 32, and versions numbered from 1:
//!
//! ```text
//! index row       11   10   9²                  the raised numbers are levels
//! row of 9        8    7    6¹   3¹
//! row of 6        5    4
//! ```
//!
//! Version 4 is found through the rows of 9 and 6. So among a key's 1,000 versions any is found through
//! one row, and among a million through three. Every history row lists at least the version before it.
//!
//! A history row never changes, so it may list a version that compaction has removed. No search follows
//! it there, since no read is for a revision before the compaction point.

use prost::encoding::{decode_varint, encode_varint};
use quorate_model::{LeaseId, Revision};

use crate::records::Position;

const RADIX: usize = 32;
const LEVEL_MAX: u8 = 7;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct VersionLink {
    pub position: Position,
    /// Above 0, the version's row lists those between it and the next link.
    pub level: u8,
}

/// Encoded links, newest first. Each is two varints: its revision XOR the one before it, and then
/// 16 × its place in the revision + 2 × its level + 1 for a tombstone.
#[derive(Clone)]
pub struct VersionLinks<'a> {
    bytes: &'a [u8],
    count: usize,
    revision: Revision,
}

impl Iterator for VersionLinks<'_> {
    type Item = VersionLink;

    #[inline]
    fn next(&mut self) -> Option<VersionLink> {
        self.count = self.count.checked_sub(1)?;
        self.revision.0 ^= decode_varint(&mut self.bytes).ok()? as i64;
        let rest = decode_varint(&mut self.bytes).ok()?;
        let (sub, tombstone) = ((rest >> 4) as u32, rest & 1 == 1);
        let position = Position { revision: self.revision, sub, tombstone };
        Some(VersionLink { position, level: (rest >> 1) as u8 & LEVEL_MAX })
    }
}

fn encode(links: impl Iterator<Item = VersionLink>, mut before: Revision, out: &mut Vec<u8>) {
    for VersionLink { position: Position { revision, sub, tombstone }, level } in links {
        encode_varint((std::mem::replace(&mut before, revision).0 ^ revision.0) as u64, out);
        encode_varint(u64::from(sub) << 4 | u64::from(level) << 1 | u64::from(tombstone), out);
    }
}

impl<'a> VersionLinks<'a> {
    /// A history row begins with a varint, which is the number of its links + 256 × the length of its
    /// author. The links follow, and then the author. This returns that length too.
    pub fn of_history_row(position: Position, mut bytes: &'a [u8]) -> (Self, usize) {
        let head = decode_varint(&mut bytes).unwrap_or(0) as usize;
        (Self { bytes, count: head % 256, revision: position.revision }, head / 256)
    }

    /// What follows the links.
    pub fn rest(mut self) -> &'a [u8] {
        self.by_ref().for_each(drop);
        self.bytes
    }

    #[inline]
    pub fn newest(&self) -> Position {
        self.clone().next().map_or(Position::NONE, |link| link.position)
    }
}

/// A key's lease as a varint, and then links. The lease is here so that a deletion reads no value.
#[derive(Clone)]
pub struct IndexRow<'a> {
    pub lease: LeaseId,
    pub links: VersionLinks<'a>,
}

impl<'a> IndexRow<'a> {
    /// No bytes stand for a key that has no versions.
    #[inline]
    pub fn parse(mut bytes: &'a [u8]) -> Self {
        let lease = if bytes.is_empty() { 0 } else { decode_varint(&mut bytes).unwrap_or(0) };
        let links = VersionLinks { bytes, count: bytes.len(), revision: Revision(0) };
        Self { lease: LeaseId(lease as i64), links }
    }

    /// The latest version, which may be a tombstone, or [`Position::NONE`].
    #[inline]
    pub fn latest(&self) -> Position {
        self.links.newest()
    }

    /// Writes the start of the next version's history row, and the index row that goes with it.
    pub fn add(
        &self,
        position: Position,
        lease: LeaseId,
        compacted: Revision,
        author: &[u8],
        (history_row, index_row): (&mut Vec<u8>, &mut Vec<u8>),
    ) {
        let (mut level, mut taken, mut left) = (0, 0, self.links.clone());
        while level < LEVEL_MAX
            && left.clone().take_while(|link| link.level == level).nth(RADIX - 2).is_some()
        {
            left.nth(RADIX - 2);
            (level, taken) = (level + 1, taken + RADIX - 1);
        }
        let listed = taken.max(usize::from(self.latest() != Position::NONE));
        encode_varint((listed + 256 * author.len()) as u64, history_row);
        encode(self.links.clone().take(listed), position.revision, history_row);
        history_row.extend_from_slice(author);

        // The first link that is not after the compaction point is the last that a search can end at.
        let mut is_needed = true;
        let needed = left.take_while(|link| {
            std::mem::replace(&mut is_needed, link.position.revision > compacted)
        });
        encode_varint(lease.0 as u64, index_row);
        let links = std::iter::once(VersionLink { position, level }).chain(needed);
        encode(links, Revision(0), index_row);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_index_row_of_a_busy_key_stays_short_and_compaction_shortens_it() {
        let (mut index_row, mut listed) = (Vec::new(), 0);
        let mut add = |revision, compacted| {
            let (before, mut history_row) = (std::mem::take(&mut index_row), Vec::new());
            let position = Position::start_of(Revision(revision));
            let rows = (&mut history_row, &mut index_row);
            IndexRow::parse(&before).add(position, LeaseId(-7), Revision(compacted), b"who", rows);
            listed += VersionLinks::of_history_row(position, &history_row).0.count();
            let row = IndexRow::parse(&index_row);
            assert_eq!((row.lease, row.latest()), (LeaseId(-7), position));
            row.links.count()
        };
        assert_eq!((1..=5000).map(|revision| add(revision, -1)).max(), Some(31 + 31 + 3));
        assert_eq!(add(5001, 4999), 3);
        assert!(listed < 2 * 5001, "{listed}");
    }
}
