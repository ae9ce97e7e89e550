//! The store at one applied index: two overlays on top of the database.
//!
//! A row is looked for from the top down, and the first layer that has it decides. A scan merges all
//! three in key order.
//!
//! ```text
//!                                              a     b         c
//! active     applied since the flush began     5     deleted
//! flushing   being committed                   4     4
//! database   as of the last commit             1     1         1
//!                                      read:   5     absent    1
//! ```
//!
//! The overlays are persistent maps, so the writer publishes a new [`View`] without copying them, and
//! readers take no lock. A view holds no read transaction, so an idle one never makes the file grow. A
//! [`ReadView`] is a view together with a transaction, taken for one read.
//!
//! That transaction must fit the view. It may be from before or after the commit of `flushing`, since
//! that overlay hides the rows that the commit changes. A later commit would show writes that the view
//! does not have, so [`StoreReader::read_view`] then starts again with the newer view.

use std::sync::Arc;

use arc_swap::ArcSwap;
use bytes::Bytes;
use imbl::OrdSet;
use prost::Message;
use quorate_messages::auth::AuthRecord;
use quorate_model::{LogIndex, Revision, Term};
use quorate_proto::quorate::{Cluster, Progress, Quota};
use quorate_runtime::Fault;

use crate::bookmarks::Bookmarks;
use crate::database::lmdb::unknown_format;
use crate::database::{
    Database, DatabaseSize, FORMAT_KEY, FORMAT_VERSION, ReadTxn, RowValue, Scan, Table,
};
use crate::overlay::Overlay;
use crate::pacing::ReadWork;
use crate::quotas::{QUOTA_ROWS, Quotas};
use crate::records::{CLUSTER_KEY, PROGRESS_KEY, Position, damaged_row};
use crate::small_bytes::SmallBytes;

#[derive(Clone)]
pub struct View {
    pub database: Arc<dyn Database>,
    /// The database's commit that the overlays lie on top of.
    pub generation: u64,
    /// On its way into the next commit.
    pub flushing: Option<Overlay>,
    /// What has been applied since the last flush began.
    pub active: Overlay,
    pub progress: Progress,
    pub quotas: Quotas,
    pub sweep: Option<SweepWindow>,
    /// The hashes taken at recent compactions.
    pub hashes: Arc<[KvHash]>,
    /// The digest of the state, as of the last entry that asked for one and has got it.
    pub digest: (LogIndex, u32),
    pub bookmarks: Arc<Bookmarks>,
}

/// The part of a compaction's sweep that is under way. It is never stored.
#[derive(Clone)]
pub struct SweepWindow {
    /// The compaction point when it began.
    pub compacted: Revision,
    pub read_to: Position,
    pub is_read: bool,
    pub obsolete: OrdSet<Position>,
}

/// The hash of the keys' history from `compacted` to `revision`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KvHash {
    pub hash: u32,
    pub compacted: Revision,
    pub revision: Revision,
}

impl View {
    /// Puts the progress and the quotas among the rows, so that all are committed or copied together.
    pub fn record_progress(&mut self) {
        self.quotas.record(&mut self.active);
        let progress = self.progress.encode_to_vec();
        self.active.set(
            Table::Meta,
            SmallBytes::copy(PROGRESS_KEY),
            Some(SmallBytes::copy(&progress)),
        );
    }
}

/// Reads the store from any thread.
#[derive(Clone)]
pub struct StoreReader(Arc<ArcSwap<View>>);

impl StoreReader {
    pub(crate) fn new(view: Arc<View>) -> Self {
        Self(Arc::new(ArcSwap::new(view)))
    }

    pub(crate) fn publish(&self, view: Arc<View>) {
        self.0.store(view);
    }

    /// Hold it briefly: while it lives, the database cannot reuse the pages that it sees.
    pub fn read_view(&self) -> Result<ReadView, Fault> {
        loop {
            let view = self.0.load_full();
            let rows = view.database.read()?;
            // A view is published before each flush begins, so a commit that this view does not
            // know of means that there is a newer view.
            if rows.generation() <= view.generation + u64::from(view.flushing.is_some()) {
                return Ok(ReadView { view, rows, work: ReadWork::default() });
            }
        }
    }

    pub fn size(&self) -> DatabaseSize {
        self.0.load().database.size()
    }

    /// It takes no read transaction.
    pub fn quotas(&self) -> Vec<Quota> {
        self.0.load().quotas.all().cloned().collect()
    }

    pub(crate) fn progress(&self) -> Progress {
        self.0.load().progress
    }
}

pub struct ReadView {
    pub(crate) view: Arc<View>,
    pub(crate) rows: Box<dyn ReadTxn>,
    pub(crate) work: ReadWork,
}

impl ReadView {
    /// A database that may not hold a store yet.
    pub(crate) fn of_unchecked(database: Arc<dyn Database>) -> Result<Self, Fault> {
        let rows = database.read()?;
        let view = View {
            database,
            generation: rows.generation(),
            flushing: None,
            active: Overlay::default(),
            progress: Progress::default(),
            quotas: Quotas::default(),
            sweep: None,
            hashes: Arc::new([]),
            digest: Default::default(),
            bookmarks: Arc::default(),
        };
        Ok(Self { view: Arc::new(view), rows, work: ReadWork::default() })
    }

    /// The database alone, as a restart finds it.
    pub fn load(database: Arc<dyn Database>) -> Result<Self, Fault> {
        let mut store = Self::of_unchecked(database)?;
        let format: u32 = store.meta(FORMAT_KEY)?;
        if format != FORMAT_VERSION {
            return Err(unknown_format(format));
        }
        store.view_mut().progress = store.meta(PROGRESS_KEY)?;
        let quotas = Quotas::load(store.scan(Table::Meta, QUOTA_ROWS)?)?;
        store.view_mut().quotas = quotas;
        Ok(store)
    }

    /// A second read transaction on the same view. Only the writer may take one, since only it knows
    /// that no flush has begun since the view was made.
    pub(crate) fn fork(&self) -> Result<Self, Fault> {
        let rows = self.view.database.read()?;
        Ok(Self { view: self.view.clone(), rows, work: ReadWork::default() })
    }

    pub fn revision(&self) -> Revision {
        Revision(self.view.progress.revision)
    }

    /// The oldest revision that can be read, or -1 before the first compaction.
    pub fn compacted(&self) -> Revision {
        Revision(self.view.progress.compacted)
    }

    pub fn applied(&self) -> LogIndex {
        LogIndex(self.view.progress.applied_index)
    }

    pub fn applied_term(&self) -> Term {
        Term(self.view.progress.applied_term)
    }

    /// Changes made through this are private until the view is published.
    pub(crate) fn view_mut(&mut self) -> &mut View {
        Arc::make_mut(&mut self.view)
    }

    pub(crate) fn set(&mut self, table: Table, key: Bytes, value: Option<Bytes>) {
        self.view_mut().active.set(table, key.into(), value.map(SmallBytes::from));
    }

    pub(crate) fn meta<M: Message + Default>(&self, key: &[u8]) -> Result<M, Fault> {
        let row = self.get(Table::Meta, key)?;
        let row = row.ok_or_else(|| damaged_row(Table::Meta, "is missing"))?;
        M::decode(&row[..]).map_err(|_| damaged_row(Table::Meta, "cannot be decoded"))
    }

    pub fn cluster(&self) -> Result<Cluster, Fault> {
        self.meta(CLUSTER_KEY)
    }

    pub(crate) fn save_cluster(&mut self, cluster: &Cluster) {
        self.set(Table::Meta, CLUSTER_KEY.into(), Some(cluster.encode_to_vec().into()));
    }

    pub fn auth_records(&self) -> Result<Vec<AuthRecord>, Fault> {
        let (mut rows, mut records) = (self.scan(Table::Auth, &[])?, Vec::new());
        while let Some((key, value)) = rows.next_row()? {
            let (key, value) = (Bytes::copy_from_slice(key), Bytes::copy_from_slice(value));
            records.push(AuthRecord { key, value: Some(value) });
        }
        Ok(records)
    }

    fn overlays(&self) -> impl Iterator<Item = &Overlay> {
        std::iter::once(&self.view.active).chain(&self.view.flushing)
    }

    pub(crate) fn get(&self, table: Table, key: &[u8]) -> Result<Option<RowValue<'_>>, Fault> {
        match self.overlays().find_map(|overlay| overlay.get(table, key)) {
            Some(value) => Ok(value),
            None => self.rows.get(table, key),
        }
    }

    /// The rows at and after `from`, in key order.
    pub(crate) fn scan(&self, table: Table, from: &[u8]) -> Result<Scan<'_>, Fault> {
        let mut layers = Vec::with_capacity(4);
        self.overlays().for_each(|overlay| overlay.scan(table, from, &mut layers));
        self.rows.scan(table, from, &mut layers)?;
        Ok(Scan::new(layers))
    }
}
