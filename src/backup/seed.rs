//! Reads a source's snapshot, and this member's store, for the standby actor.

use std::sync::Arc;

use quorate_messages::lease::LeaseRecord;
use quorate_model::Revision;
use quorate_mvcc_store::{StoreError, StoreReader, VisitRow, versions_after};
use quorate_proto::KeyValue;
use quorate_proto::quorate::command::Kind;
use quorate_proto::quorate::{
    AuthChange, AuthTable, CopiedLeases, SourceChange, auth_change, source_change,
};
use quorate_runtime::Fault;
use quorate_runtime::encryption::ScratchFile;
use quorate_standby::{LocalData, SeedPart};

use super::restore::{access, check_schema, compacted, each_lease};
use super::schema::{FINISHED_COMPACTION, KEY, META, SCHEDULED_COMPACTION};
use super::{BackupError, BackupFile, Buckets};

const LEASES_PER_ENTRY: usize = 10_000;

pub struct StandbyData(pub StoreReader);

impl From<BackupError> for Fault {
    fn from(error: BackupError) -> Self {
        Self::new(error)
    }
}

fn open(snapshot: ScratchFile) -> Result<BackupFile, BackupError> {
    let file = BackupFile::of_snapshot(snapshot)?;
    check_schema(file.buckets()).map(|()| file)
}

fn auth_table(snapshot: &dyn Buckets) -> Result<AuthTable, BackupError> {
    let access = access(snapshot)?;
    Ok(AuthTable {
        enabled: access.enabled,
        revision: access.revision,
        users: access.accounts.values().map(|account| account.user.clone()).collect(),
        roles: access.roles.into_values().map(Arc::unwrap_or_clone).collect(),
        has_passwords: true,
    })
}

fn change(kind: source_change::Kind) -> SeedPart {
    SeedPart::Command(Kind::SourceChange(SourceChange { kind: Some(kind) }).into())
}

impl LocalData for StandbyData {
    /// Alarms are left out: they are about the source's members, or are a fence.
    fn read_seed(
        &self,
        snapshot: ScratchFile,
        take: &mut dyn FnMut(SeedPart) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        let (file, store) = (open(snapshot)?, self.0.read_view()?);
        let (snapshot, own) = (file.buckets(), store.revision());
        let point = compacted(snapshot)?.unwrap_or(Revision(-1));
        let rows =
            |visit: VisitRow<'_>| Ok(snapshot.each(KEY, &mut |key, value| Ok(visit(key, value)?))?);
        let (table, mut leases) = (auth_table(snapshot)?, Vec::new());
        each_lease(snapshot, &mut |LeaseRecord { id, ttl, .. }| {
            leases.push((id.0, ttl.as_secs() as i64));
            Ok(())
        })?;
        // A compaction is what a standby falls behind, so etcd is often still carrying it out.
        let is_swept =
            snapshot.get(META, FINISHED_COMPACTION)? == snapshot.get(META, SCHEDULED_COMPACTION)?;
        store.check_continued_by(&rows, point, is_swept)?;

        take(SeedPart::Begin(own))?;
        let kind = Some(auth_change::Kind::Replace(table));
        take(SeedPart::Command(Kind::Auth(AuthChange { kind }).into()))?;
        for leases in leases.chunks(LEASES_PER_ENTRY) {
            let ttls_s = leases.iter().copied().collect();
            take(change(source_change::Kind::Leases(CopiedLeases { ttls_s, gone: Vec::new() })))?;
        }
        take(change(source_change::Kind::CompactAhead(point.0)))?;
        if point > own && own > Revision(1) {
            store.tombstones_for_lost(&rows, &mut |version| take(SeedPart::Version(version)))?;
        }
        // The view would keep the database from reusing any page while the rest is loaded.
        drop(store);
        let last = versions_after(own, &rows, &mut |version| take(SeedPart::Version(version)))?;
        take(SeedPart::End(last.max(point).max(own)))
    }

    fn read_auth_table(&self, snapshot: ScratchFile) -> Result<AuthTable, Fault> {
        Ok(auth_table(open(snapshot)?.buckets())?)
    }

    fn versions_at(&self, revision: Revision) -> Result<Vec<KeyValue>, Fault> {
        self.0.read_view()?.versions_at(revision)
    }

    fn leases(&self) -> Result<Vec<LeaseRecord>, Fault> {
        self.0.read_view()?.leases()
    }

    fn hash(&self, revision: Revision, compacted: Revision) -> Result<Option<u32>, Fault> {
        match self.0.read_view()?.hash_history(revision) {
            // Revision 1 has no keys, so a compaction there changes no hash.
            Ok(own) => Ok((own.compacted.0.max(1) == compacted.0.max(1)).then_some(own.hash)),
            Err(StoreError::Refused(_)) => Ok(None),
            Err(StoreError::Broken(fault)) => Err(fault),
        }
    }

    fn used_bytes(&self) -> u64 {
        self.0.size().used_bytes
    }
}
