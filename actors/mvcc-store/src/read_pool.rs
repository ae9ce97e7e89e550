//! Where reads run. A short one runs on the thread that asks. A long one runs on one of a bounded
//! pool of threads, so that the asking thread serves others meanwhile. Either way it gets the latest
//! view, and a damaged database stops the member.
//!
//! A short read is long if it has to wait for the disk. Once one has, the next thousand go to threads of
//! their own. There are many of those, so that a read of a row in memory finds one free.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use prometheus::IntGauge;
use quorate_messages::Envelope;
use quorate_model::Error;
use quorate_runtime::{GaugeGuard, Halt, Metrics, Stage, Stopwatch};
use tokio::sync::Semaphore;

use crate::database::os::has_waited_for_a_page;
use crate::{ReadView, StoreError, StoreReader};

/// Each thread holds one of the database's reader slots.
const THREADS_MAX: usize = 64;
/// No disk is faster than this, so only a slower read is worth a system call to ask why.
const DISK_READ_MIN: Duration = Duration::from_micros(50);
const READS_AFTER_A_WAIT: usize = 1000;

#[derive(Clone)]
pub struct ReadPool(Arc<PoolState>);

struct PoolState {
    reader: StoreReader,
    threads: Arc<Semaphore>,
    short_read_threads: Arc<Semaphore>,
    open_reads: IntGauge,
    halt: Halt,
    /// How many more short reads go to the pool.
    cold_reads_left: AtomicUsize,
}

impl ReadPool {
    pub fn new(reader: StoreReader, cores: usize, metrics: &Metrics, halt: &Halt) -> Self {
        // More than the cores, so that a few long reads do not hold up all the short ones.
        let threads = Arc::new(Semaphore::new((cores * 4).min(THREADS_MAX)));
        let open_reads = metrics.gauge(
            "etcd_mvcc_db_open_read_transactions",
            "Reads and backups that hold a view of the database.",
        );
        let (halt, cold_reads_left) = (halt.clone(), AtomicUsize::new(0));
        let short_read_threads = Arc::new(Semaphore::new(THREADS_MAX));
        Self(Arc::new(PoolState {
            reader,
            threads,
            short_read_threads,
            open_reads,
            halt,
            cold_reads_left,
        }))
    }

    pub fn reader(&self) -> &StoreReader {
        &self.0.reader
    }

    /// Reads on this thread. For work that is known to be small.
    pub fn read<T>(
        &self,
        envelope: &Envelope,
        read: impl FnOnce(&ReadView) -> Result<T, StoreError>,
    ) -> Result<T, Error> {
        envelope.timeline.enter(Stage::Read);
        let span = envelope.trace.span("store.read");
        let _open = (span.enter(), GaugeGuard::new(&self.0.open_reads, 1));
        let result =
            self.reader().read_view().map_err(StoreError::from).and_then(|view| read(&view));
        envelope.timeline.enter(Stage::Reply);
        result.map_err(|failure| match failure {
            StoreError::Refused(error) => {
                span.fail(error);
                error
            }
            StoreError::Broken(fault) => {
                span.fail(&fault);
                self.0.halt.raise(fault);
                Error::Corrupt
            }
        })
    }

    /// For little work on rows that may not be in memory.
    pub async fn read_short<T: Send + 'static>(
        &self,
        envelope: &Envelope,
        read: impl FnOnce(&ReadView) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, Error> {
        let left = &self.0.cold_reads_left;
        if left.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)).is_err() {
            return self.read(envelope, |store| self.noting_waits(|| read(store)));
        }
        let pool = self.clone();
        let read = move |store: &ReadView| pool.noting_waits(|| read(store));
        Box::pin(self.read_on(&self.0.short_read_threads, envelope, read)).await
    }

    fn noting_waits<T>(&self, read: impl FnOnce() -> T) -> T {
        let (stopwatch, result) = (Stopwatch::start(), read());
        if stopwatch.elapsed() > DISK_READ_MIN && has_waited_for_a_page() {
            self.0.cold_reads_left.store(READS_AFTER_A_WAIT, Relaxed);
        }
        result
    }

    /// Reads on one of the pool's threads, once one is free.
    pub async fn read_blocking<T: Send + 'static>(
        &self,
        envelope: &Envelope,
        read: impl FnOnce(&ReadView) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, Error> {
        self.read_on(&self.0.threads, envelope, read).await
    }

    async fn read_on<T: Send + 'static>(
        &self,
        threads: &Arc<Semaphore>,
        envelope: &Envelope,
        read: impl FnOnce(&ReadView) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, Error> {
        envelope.timeline.enter(Stage::Read);
        let permit = threads.clone().acquire_owned().await.map_err(|_| Error::Stopped)?;
        let (pool, envelope) = (self.clone(), envelope.clone());
        let work = tokio::task::spawn_blocking(move || {
            let _permit = permit;
            pool.read(&envelope, read)
        });
        work.await.map_err(|_| Error::Stopped)?
    }

    /// Starts on the next page of a list before it is asked for, unless the pool is busy.
    pub fn read_ahead(&self) {
        let Ok(permit) = self.0.threads.clone().try_acquire_owned() else { return };
        let reader = self.reader().clone();
        tokio::task::spawn_blocking(move || {
            let _permit = permit;
            reader.read_view().iter().for_each(ReadView::read_ahead);
        });
    }
}
