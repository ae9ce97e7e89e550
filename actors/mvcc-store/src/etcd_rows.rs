//! The history as etcd's key bucket has it, on the way out to a backup and in from one.
//!
//! A row's key is its revision and sub-revision, 64 bits each with `_` between them, and a `t` for a
//! tombstone. Its value is the encoded `KeyValue`, which for a tombstone holds only the key.

use quorate_messages::auth::AuthRecord;
use quorate_messages::lease::LeaseRecord;
use quorate_model::Revision;
use quorate_proto::KeyValueFields;
use quorate_proto::quorate::{Cluster, LogPoint, Quota};
use quorate_runtime::Fault;

use crate::ReadView;
use crate::builder::DatabaseBuilder;
use crate::database::{DatabaseFiles, Table};
use crate::read::KeyVersion;
use crate::records::Position;

/// Leaves room for as many writes again.
const REVISION_MAX: i64 = i64::MAX / 2;

pub fn etcd_revision_key(revision: Revision, sub: u32) -> [u8; 17] {
    let mut key = [b'_'; 17];
    key[..8].copy_from_slice(&revision.0.to_be_bytes());
    key[9..].copy_from_slice(&u64::from(sub).to_be_bytes());
    key
}

fn position_of(key: &[u8]) -> Option<Position> {
    let (revision, rest) = key.split_first_chunk()?;
    let (sub, mark) = rest.strip_prefix(b"_")?.split_first_chunk()?;
    let revision =
        Some(i64::from_be_bytes(*revision)).filter(|n| (1..=REVISION_MAX).contains(n))?;
    let sub = u64::from_be_bytes(*sub).try_into().ok()?;
    let tombstone = mark == b"t";
    (tombstone || mark.is_empty()).then_some(Position {
        revision: Revision(revision),
        sub,
        tombstone,
    })
}

/// A row of a snapshot, which comes after the version at `last`.
pub fn parse_etcd_row<'a>(
    last: Position,
    key: &[u8],
    value: &'a [u8],
) -> Result<(Position, KeyValueFields<'a>), Fault> {
    let damaged = |what: &str| {
        let after = last.revision;
        Fault::new(format_args!("the snapshot is damaged: the row after revision {after} {what}"))
    };
    let position = position_of(key).ok_or_else(|| damaged("has no valid revision"))?;
    if (position.revision, position.sub) <= (last.revision, last.sub) {
        return Err(damaged("is out of order"));
    }
    let fields = KeyValueFields::parse(value);
    // An empty value is the mark of a bumped revision. It counts in hashes, and no request can
    // name its empty key.
    let fits = position.tombstone || value.is_empty() || fields.mod_revision == position.revision.0;
    if !fits || fields.encode().encoded() != value || fields.version > REVISION_MAX {
        return Err(damaged("is not a key and its value"));
    }
    let (key, mod_revision) = (fields.key, position.revision.0);
    let deletion = KeyValueFields { key, mod_revision, ..Default::default() };
    Ok((position, if position.tombstone { deletion } else { fields }))
}

impl KeyVersion<'_> {
    pub(crate) fn as_etcd_stores<T>(&self, take: impl FnOnce(&[u8], &[u8]) -> T) -> T {
        let key = etcd_revision_key(self.position.revision, self.position.sub);
        if !self.position.tombstone {
            return take(&key, self.encoded());
        }
        let only_key = KeyValueFields { key: self.fields().key, ..Default::default() }.encode();
        take(&[&key[..], b"t"].concat(), only_key.encoded())
    }
}

impl ReadView {
    /// Shows the rows as they will be once the sweep is done, so every member shows the same.
    pub fn each_etcd_row<E: From<Fault>>(
        &self,
        mut visit: impl FnMut(&[u8], &[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        let (compacted, swept) = (self.compacted(), !self.needs_sweeping());
        for version in self.versions(Position::NONE)? {
            let version = version?;
            if swept
                || version.position.revision >= compacted
                || self.as_of(version.fields().key, compacted)? == Some(version.position)
            {
                version.as_etcd_stores(&mut visit)?;
            }
        }
        Ok(())
    }
}

/// Builds a new cluster's database in bounded memory. Dropping it removes the file.
pub struct Rebuild {
    builder: DatabaseBuilder,
    /// The first version at which a sweep would find something to remove.
    unswept: Option<Position>,
}

impl Rebuild {
    /// The database counts as the log's first entry.
    pub fn begin(files: &dyn DatabaseFiles, compacted: Option<Revision>) -> Result<Self, Fault> {
        if compacted.is_some_and(|revision| !(0..=REVISION_MAX).contains(&revision.0)) {
            return Err(Fault::new(
                "the snapshot is damaged: its compaction point is out of range",
            ));
        }
        let mut builder = DatabaseBuilder::begin(files)?;
        let progress = &mut builder.store.view_mut().progress;
        (progress.applied_index, progress.applied_term, progress.revision) = (1, 1, 1);
        progress.compacted = compacted.map_or(-1, |revision| revision.0);
        Ok(Self { builder, unswept: None })
    }

    pub fn revision(&self) -> Revision {
        self.builder.store.revision().max(self.builder.store.compacted())
    }

    /// The rows must come in order.
    pub fn add_etcd_row(&mut self, key: &[u8], value: &[u8]) -> Result<(), Fault> {
        let (position, fields) = parse_etcd_row(self.builder.last, key, value)?;
        if self.builder.add_version(position, &fields)? || position.tombstone {
            self.unswept.get_or_insert(position);
        }
        Ok(self.builder.commit_when_due()?)
    }

    /// Moves the revision on, and counts all before it as compacted, just as etcdutl does.
    pub fn bump(&mut self, by: u64) -> Result<(), Fault> {
        let bumped = self.revision().0.checked_add_unsigned(by).filter(|n| *n <= REVISION_MAX);
        let too_far =
            || Fault::new(format_args!("--bump-revision would pass revision {REVISION_MAX}"));
        let bumped = Revision(bumped.ok_or_else(too_far)?);
        self.builder.store.view_mut().progress.compacted = bumped.0;
        self.add_etcd_row(&etcd_revision_key(bumped, 0), &[])
    }

    /// For a database that another cluster's entries are to be applied to.
    pub fn continue_from(&mut self, applied: LogPoint) {
        let progress = &mut self.builder.store.view_mut().progress;
        (progress.applied_index, progress.applied_term) = (applied.index, applied.term);
    }

    pub fn add_lease(&mut self, lease: LeaseRecord) -> Result<(), Fault> {
        self.builder.store.add_lease(lease)?;
        Ok(self.builder.commit_when_due()?)
    }

    /// A limit on a prefix that gets no quota here is counted once the cluster runs.
    pub fn add_quota(&mut self, quota: Quota) {
        self.builder.store.view_mut().quotas.insert(quota);
    }

    /// Installs the database.
    pub fn finish(mut self, cluster: &Cluster, auth: Vec<AuthRecord>) -> Result<(), Fault> {
        auth.into_iter()
            .for_each(|record| self.builder.store.set(Table::Auth, record.key, record.value));
        self.builder.store.save_cluster(cluster);
        let applied = self.builder.store.applied();
        self.builder.store.view_mut().quotas.follow(&cluster.limits, applied);
        let all_swept = Position::start_of(self.builder.store.compacted().next());
        self.builder
            .store
            .move_sweep_to(self.unswept.map_or(all_swept, |first| first.min(all_swept)));
        self.builder.store.view_mut().progress.revision = self.revision().0;
        let (_, staged) = self.builder.finish()?;
        staged.install()
    }
}
