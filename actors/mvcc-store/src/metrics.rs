//! The store's metrics, and its warning about slow entries.

use std::collections::BTreeMap;
use std::time::Duration;

use prometheus::{Histogram, HistogramVec, IntCounter, IntGauge};
use quorate_runtime::{Clock, Metrics, Stopwatch};

use crate::core::AppliedEntry;
use crate::{Effects, StoreReader};

pub struct StoreMetrics {
    applied: IntGauge,
    revision: IntGauge,
    compacted: IntGauge,
    keys: IntGauge,
    replaced_values: IntGauge,
    file_bytes: IntGauge,
    used_bytes: IntGauge,

    puts: IntCounter,
    deletes: IntCounter,
    txns: IntCounter,
    put_bytes: IntGauge,
    apply_seconds: HistogramVec,
    /// Looking labels up would cost more than the measurement.
    apply_seconds_by_kind: BTreeMap<(&'static str, bool), Histogram>,
    slow_applies: IntCounter,
    slow_after: Duration,

    swept_rows: IntCounter,
    sweep_step_ms: Histogram,
    sweep_ms: Histogram,
    last_sweep: IntGauge,
    sweeping: Option<Stopwatch>,
    defragment_seconds: Histogram,
    defragmentations: IntGauge,
    defragmenting: Option<Stopwatch>,
    scrubbed_bytes: IntCounter,
    last_scrub: IntGauge,
}

impl StoreMetrics {
    pub fn new(m: &Metrics, slow_after: Duration) -> Self {
        Self {
            applied: m.gauge("etcd_server_proposals_applied_total", "The applied index."),
            revision: m.gauge("etcd_debugging_mvcc_current_revision", "The latest revision."),
            compacted: m
                .gauge("etcd_debugging_mvcc_compact_revision", "The last compaction's revision."),
            keys: m.gauge("etcd_debugging_mvcc_keys_total", "Keys that have a value."),
            replaced_values: m.gauge(
                "quorate_store_replaced_values",
                "Values that have been overwritten or deleted since the last compaction.",
            ),
            file_bytes: m
                .gauge("etcd_mvcc_db_total_size_in_bytes", "The size of the database file."),
            used_bytes: m.gauge(
                "etcd_mvcc_db_total_size_in_use_in_bytes",
                "The part of the database file that holds data.",
            ),
            puts: m.counter("etcd_mvcc_put_total", "Keys put."),
            deletes: m.counter("etcd_mvcc_delete_total", "Keys deleted."),
            txns: m.counter("etcd_mvcc_txn_total", "Transactions that went through the log."),
            put_bytes: m.gauge(
                "etcd_debugging_mvcc_total_put_size_in_bytes",
                "Bytes of keys and values put.",
            ),
            apply_seconds: m.histograms(
                "etcd_server_apply_duration_seconds",
                "How long each entry took to apply.",
                (0.0001, 20),
                &["version", "op", "success"],
            ),
            apply_seconds_by_kind: BTreeMap::new(),
            slow_applies: m.counter(
                "etcd_server_slow_apply_total",
                "Entries that took longer than --warning-apply-duration.",
            ),
            slow_after,
            swept_rows: m.counter(
                "etcd_debugging_mvcc_db_compaction_keys_total",
                "Versions that compaction removed.",
            ),
            sweep_step_ms: m.histogram(
                "etcd_debugging_mvcc_db_compaction_pause_duration_milliseconds",
                "How long each step of compaction held writes up.",
                (1.0, 13),
            ),
            sweep_ms: m.histogram(
                "etcd_debugging_mvcc_db_compaction_total_duration_milliseconds",
                "How long each compaction took.",
                (100.0, 14),
            ),
            last_sweep: m.gauge(
                "etcd_debugging_mvcc_db_compaction_last",
                "When the last compaction ended, in Unix time.",
            ),
            sweeping: None,
            defragment_seconds: m.histogram(
                "etcd_disk_backend_defrag_duration_seconds",
                "How long each defragmentation took.",
                (0.1, 13),
            ),
            defragmentations: m.gauge("etcd_disk_defrag_inflight", "1 during a defragmentation."),
            defragmenting: None,
            scrubbed_bytes: m.counter(
                "quorate_store_scrubbed_bytes_total",
                "Bytes of the database that scrubs have read and found sound.",
            ),
            last_scrub: m.gauge(
                "quorate_store_last_scrub_timestamp_seconds",
                "When a scrub last came to the end of the database, in Unix time.",
            ),
        }
    }

    pub fn measure(&mut self, reader: &StoreReader, effects: &Effects) {
        let (progress, size) = (reader.progress(), reader.size());
        self.applied.set(progress.applied_index as i64);
        self.revision.set(progress.revision);
        self.compacted.set(progress.compacted);
        self.keys.set(progress.live_keys as i64);
        self.replaced_values.set(progress.replaced_values as i64);
        self.file_bytes.set(size.file_bytes as i64);
        self.used_bytes.set(size.used_bytes as i64);
        effects.applied.iter().for_each(|entry| self.count_entry(entry));
        self.measure_maintenance(effects, reader.progress().compacted);
    }

    fn count_entry(
        &mut self,
        &AppliedEntry { name, succeeded, took, counts, revision, ref author, ref span }: &AppliedEntry,
    ) {
        let by_kind = self.apply_seconds_by_kind.entry((name, succeeded)).or_insert_with(|| {
            self.apply_seconds.with_label_values(&["v3", name, &succeeded.to_string()])
        });
        by_kind.observe(took.as_secs_f64());
        self.txns.inc_by((name == "Txn").into());
        if counts.puts > 0 {
            self.puts.inc_by(counts.puts);
            self.put_bytes.add(counts.put_bytes as i64);
        }
        self.deletes.inc_by(counts.deletes);
        if took > self.slow_after {
            let changes = counts.puts + counts.deletes;
            self.slow_applies.inc();
            let _entered = span.enter();
            let (user, client) = author.for_log();
            tracing::warn!(?took, op = name, changes, %revision, user, client, "apply request took too long");
        }
    }

    fn measure_maintenance(&mut self, effects: &Effects, compacted: i64) {
        if let Some((rows, took)) = effects.swept {
            self.swept_rows.inc_by(rows as u64);
            self.sweep_step_ms.observe(took.as_secs_f64() * 1000.0);
        }
        if let Some(took) = ended(&mut self.sweeping, effects.sweep) {
            tracing::info!("compact-revision" = compacted, ?took, "finished scheduled compaction");
            self.sweep_ms.observe(took.as_secs_f64() * 1000.0);
            self.last_sweep.set(unix_seconds());
        }
        if let Some((bytes, is_last)) = effects.scrubbed {
            self.scrubbed_bytes.inc_by(bytes as u64);
            if is_last {
                self.last_scrub.set(unix_seconds());
            }
        }
        self.defragmentations.set(effects.defragmenting.into());
        if let Some(took) = ended(&mut self.defragmenting, effects.defragmenting) {
            self.defragment_seconds.observe(took.as_secs_f64());
        }
    }
}

/// How long a piece of work took, at the moment that it is no longer under way.
fn ended(stopwatch: &mut Option<Stopwatch>, under_way: bool) -> Option<Duration> {
    if under_way {
        stopwatch.get_or_insert_with(Stopwatch::start);
    }
    stopwatch.take_if(|_| !under_way).map(Stopwatch::elapsed)
}

fn unix_seconds() -> i64 {
    Clock::since_unix_epoch().as_secs() as i64
}
