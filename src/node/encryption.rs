//! Tells the operator which keys a member has, and what is still under another.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;

use prometheus::core::{Collector, Desc};
use prometheus::proto::MetricFamily;
use prometheus::{IntGaugeVec, Opts};
use quorate_mvcc_store::DatabaseFiles;
use quorate_proto::quorate::Cluster;
use quorate_runtime::Metrics;
use quorate_runtime::encryption::Keyring;
use tokio::sync::watch;

use super::data_dir::damage;
use crate::config::Settings;

const NO_KEY: &str = "none";

fn current_name(keys: &Keyring) -> String {
    keys.current_id().map_or(NO_KEY.to_owned(), |key| key.to_string())
}

/// Logs the keys' ids, and whatever makes their file of little use.
pub fn announce(settings: &Settings, keys: &Keyring) {
    let Some(path) = &settings.encryption_key_file else { return };
    let readable = Vec::from_iter(keys.ids().map(|key| key.to_string())).join(",");
    tracing::info!(
        "writes-with" = current_name(keys),
        "reads-with" = readable,
        "read the encryption keys"
    );
    if path.metadata().is_ok_and(|found| found.is_file() && found.mode() & 0o004 != 0) {
        tracing::warn!(path = %path.display(), "every user can read the encryption key file; chmod 600 it");
    }
    if let (Ok(path), Ok(data_dir)) = (path.canonicalize(), settings.data_dir().canonicalize())
        && path.starts_with(data_dir)
    {
        tracing::warn!(path = %path.display(), "the encryption key file is in the data directory, so a copy of that has both");
    }
}

/// Looks at each scrape. The log is not among its places, since a start rewrites that before all else.
#[derive(Clone)]
struct StaleFiles {
    gauges: IntGaugeVec,
    key_id: u64,
    database: Arc<dyn DatabaseFiles>,
    set_aside: PathBuf,
    /// `None` without a continuous backup.
    cluster: Option<watch::Receiver<Arc<Cluster>>>,
}

impl Collector for StaleFiles {
    fn desc(&self) -> Vec<&Desc> {
        self.gauges.desc()
    }

    fn collect(&self) -> Vec<MetricFamily> {
        let set =
            |place: &str, count: u64| self.gauges.with_label_values(&[place]).set(count as i64);
        set("database", self.database.has_stale_key().into());
        set("damaged", self.set_aside.exists().into());
        if let Some(cluster) = &self.cluster {
            let state = cluster.borrow().archive_state().unwrap_or_default();
            // A leader with another key counts by that one, and all that it writes is stale here.
            set("backup", state.stale_objects.max((state.key_id != self.key_id).into()));
        }
        self.gauges.collect()
    }
}

pub fn register_metrics(
    metrics: &Metrics,
    settings: &Settings,
    keys: &Keyring,
    database: Arc<dyn DatabaseFiles>,
    cluster: watch::Receiver<Arc<Cluster>>,
) {
    if settings.encryption_key_file.is_none() {
        return;
    }
    let help = "1 for the key that this member writes with.";
    let current = metrics.gauges("quorate_encryption_key_info", help, &["key_id"]);
    current.with_label_values(&[current_name(keys)]).set(1);
    let help = "Files and objects that are not yet as this member would write them.";
    let gauges = IntGaugeVec::new(Opts::new("quorate_encryption_stale_files", help), &["place"]);
    metrics.register(gauges.map(|gauges| StaleFiles {
        gauges,
        key_id: keys.current_id().map_or(0, |key| key.0),
        database,
        set_aside: settings.data_dir().join("member/snap").join(damage::SET_ASIDE),
        cluster: settings.backup_url.is_some().then_some(cluster),
    }));
}
