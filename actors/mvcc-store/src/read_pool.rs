//! Where reads run. A short one runs on the thread that asks. A long one runs on one of a bounded
//! pool of threads, so that the asking thread serves others meanwhile. Either way it gets the latest
//! view, and a damaged database stops the member.
//!
//! A short read is long if it has to wait for the disk. Once one has, the next thousand go to threads of
//! their own. There are many of those, so that a read of a row in memory finds one free.
//!
//! Threads go to shares by the time that their reads have taken, and no share gets more than half of them.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use prometheus::IntGauge;
use quorate_messages::Envelope;
use quorate_model::Error;
use quorate_runtime::fairness::{Contention, FairSemaphore, Resource, Share, ShareId};
use quorate_runtime::{GaugeGuard, Halt, Metrics, Stage, Stopwatch};

use crate::database::os::has_waited_for_a_page;
use crate::pacing::{ReadProcessors, ReadWork};
use crate::{ReadView, StoreError, StoreReader};

/// For long reads. Each thread holds one of the database's reader slots.
const THREADS_MAX: usize = 64;
/// No disk is faster than this, so only a slower read is worth a system call to ask why.
const DISK_READ_MIN: Duration = Duration::from_micros(50);
const READS_AFTER_A_WAIT: usize = 1000;

#[derive(Clone)]
pub struct ReadPool(Arc<PoolState>);

struct PoolState {
    reader: StoreReader,
    threads: FairSemaphore,
    short_read_threads: FairSemaphore,
    processors: ReadProcessors,
    open_reads: IntGauge,
    halt: Halt,
    /// How many more short reads go to the pool.
    cold_reads_left: AtomicUsize,
}

fn threads(count: usize) -> FairSemaphore {
    let threads = FairSemaphore::new(count);
    threads.set_share_max(count / 2);
    threads
}

impl ReadPool {
    pub fn new(
        reader: StoreReader,
        cores: usize,
        contention: Arc<Contention>,
        metrics: &Metrics,
        halt: &Halt,
    ) -> Self {
        let open_reads = metrics.gauge(
            "etcd_mvcc_db_open_read_transactions",
            "Reads and backups that hold a view of the database.",
        );
        let (halt, cold_reads_left) = (halt.clone(), AtomicUsize::new(0));
        Self(Arc::new(PoolState {
            reader,
            // More than the cores, so that a few long reads do not hold up all the short ones.
            threads: threads((cores * 8).min(THREADS_MAX)),
            short_read_threads: threads(2 * THREADS_MAX),
            processors: ReadProcessors::new(cores, contention),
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
        self.read_counting(envelope, ReadWork::default(), read)
    }

    fn read_counting<T>(
        &self,
        envelope: &Envelope,
        work: ReadWork,
        read: impl FnOnce(&ReadView) -> Result<T, StoreError>,
    ) -> Result<T, Error> {
        envelope.timeline.enter(Stage::Read);
        let span = envelope.trace.span("store.read");
        let _open = (span.enter(), GaugeGuard::new(&self.0.open_reads, 1));
        let view = self.reader().read_view().map_err(StoreError::from);
        let result = view.and_then(|view| read(&ReadView { work, ..view }));
        envelope.timeline.enter(Stage::Reply);
        result.map_err(|failure| match failure {
            StoreError::Refused(error) => {
                span.fail(&error);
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
        Box::pin(self.read_urgently(envelope, read)).await
    }

    fn noting_waits<T>(&self, read: impl FnOnce() -> T) -> T {
        let (stopwatch, result) = (Stopwatch::start(), read());
        if stopwatch.elapsed() > DISK_READ_MIN && has_waited_for_a_page() {
            self.0.cold_reads_left.store(READS_AFTER_A_WAIT, Relaxed);
        }
        result
    }

    /// Reads on another thread, and waits for no long read.
    pub async fn read_urgently<T: Send + 'static>(
        &self,
        envelope: &Envelope,
        read: impl FnOnce(&ReadView) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, Error> {
        envelope.timeline.enter(Stage::Read);
        let (pool, own) = (self.clone(), envelope.clone());
        on_thread(&self.0.short_read_threads, &envelope.share, move || pool.read(&own, read))
            .await?
    }

    /// Reads on one of the pool's threads, once one is free.
    pub async fn read_blocking<T: Send + 'static>(
        &self,
        envelope: &Envelope,
        read: impl FnOnce(&ReadView) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, Error> {
        envelope.timeline.enter(Stage::Read);
        let PoolState { threads, processors, .. } = &*self.0;
        // Many reads at once take as much as a long one.
        if threads.held_by(envelope.share.id()) > processors.count {
            let contention = &processors.contention;
            contention.note_heavy(&envelope.share, Resource::LongReads, contention.now());
        }
        let (pool, own) = (self.clone(), envelope.clone());
        let paced = move || {
            let work = ReadWork::paced_by(pool.0.processors.begin(&own.share));
            pool.read_counting(&own, work, read)
        };
        on_thread(threads, &envelope.share, paced).await?
    }

    /// For work that follows from a long read, such as encoding its response. It takes its turn as one slice.
    pub async fn run_paced<T: Send + 'static>(
        &self,
        share: &Share,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Error> {
        let (processors, share) = (self.0.processors.clone(), share.clone());
        let paced = tokio::task::spawn_blocking(move || {
            let _turn = processors.begin(&share);
            work()
        });
        paced.await.map_err(|_| Error::Stopped)
    }

    /// Starts on the next page of a list before it is asked for, unless the pool is busy.
    pub fn read_ahead(&self) {
        let Some(permit) = self.0.threads.try_acquire(ShareId::default(), 1) else { return };
        let reader = self.reader().clone();
        tokio::task::spawn_blocking(move || {
            let _permit = permit;
            reader.read_view().iter().for_each(ReadView::read_ahead);
        });
    }
}

async fn on_thread<T: Send + 'static>(
    threads: &FairSemaphore,
    share: &Share,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Error> {
    let mut permit = threads.acquire(share.id(), 1).await;
    let timed = tokio::task::spawn_blocking(move || {
        let (stopwatch, result) = (Stopwatch::start(), work());
        permit.add_surcharge(stopwatch.elapsed().as_micros() as usize);
        result
    });
    timed.await.map_err(|_| Error::Stopped)
}
