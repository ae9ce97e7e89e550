//! This member's store, as the archiver reads it.

use std::io::{self, Write};

use quorate_archiver::{ArchivedState, StateView};
use quorate_model::{LogIndex, Revision};
use quorate_mvcc_store::{ReadView, StoreError, StoreReader};
use quorate_proto::quorate::{ArchivedRow, FullBackupHeader, LogPoint};
use quorate_runtime::{Fault, Halt};

use super::checksum::ChecksumWriter;
use super::{BackupError, StoreBuckets, measure, write};

pub struct ArchivedStore {
    pub reader: StoreReader,
    pub halt: Halt,
}

struct ArchivedView {
    store: ReadView,
    halt: Halt,
}

impl ArchivedState for ArchivedStore {
    fn view(&self) -> Result<Box<dyn StateView>, Fault> {
        Ok(Box::new(ArchivedView { store: self.reader.read_view()?, halt: self.halt.clone() }))
    }
}

impl ArchivedView {
    /// Failing to read its own database is not something that a member carries on from.
    fn halt_on<T>(&self, read: Result<T, Fault>) -> Result<T, Fault> {
        read.inspect_err(|fault| self.halt.raise(fault.clone()))
    }
}

impl StateView for ArchivedView {
    fn position(&self) -> (LogIndex, Revision) {
        (self.store.applied(), self.store.revision())
    }

    fn hash_after(&self, revision: Revision) -> Result<Option<u32>, Fault> {
        self.halt_on(self.store.hash_after(revision))
    }

    fn header(&self) -> Result<FullBackupHeader, Fault> {
        match header_of(&self.store) {
            Ok(header) => Ok(header),
            Err(StoreError::Refused(error)) => Err(Fault::new(error)),
            Err(StoreError::Broken(fault)) => self.halt_on(Err(fault)),
        }
    }

    fn write_snapshot(
        &self,
        out: &mut dyn Write,
        go_on: &dyn Fn() -> io::Result<()>,
    ) -> io::Result<()> {
        write_snapshot(&self.store, out, go_on).map_err(|error| match error {
            BackupError::Io(error) => error,
            BackupError::Broken(fault) => {
                self.halt.raise(fault.clone());
                io::Error::other(fault)
            }
        })
    }
}

pub fn header_of(store: &ReadView) -> Result<FullBackupHeader, StoreError> {
    let auth = store.auth_records()?.into_iter();
    Ok(FullBackupHeader {
        applied: Some(LogPoint { index: store.applied().0, term: store.applied_term().0 }),
        cluster: Some(store.cluster()?),
        auth: auth
            .map(|row| ArchivedRow { key: row.key, value: row.value.unwrap_or_default() })
            .collect(),
        leases: store.leases()?.iter().map(|lease| (lease.id.0, lease.to_row())).collect(),
        hash: store.hash_history(Revision(0))?.hash,
        digest: store.digest()?,
        quotas: store.quotas().cloned().collect(),
        ..Default::default()
    })
}

/// Writes etcd's snapshot file, with its checksum.
pub fn write_snapshot(
    store: &ReadView,
    out: &mut dyn Write,
    go_on: &dyn Fn() -> io::Result<()>,
) -> Result<(), BackupError> {
    let layout = measure(&StoreBuckets(store), &mut Interruptible(io::sink(), go_on))?;
    let mut out = Interruptible(ChecksumWriter::new(out), go_on);
    write(&StoreBuckets(store), layout, &mut out)?;
    Ok(out.0.finish()?)
}

/// Asks before each write whether it is still wanted.
pub struct Interruptible<'a, W>(pub W, pub &'a dyn Fn() -> io::Result<()>);

impl<W: Write> Write for Interruptible<'_, W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.1()?;
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}
