//! Replaces a damaged database with another member's copy.
//!
//! That is safe because a database holds only what is committed. The member's votes, and the entries that
//! it has acknowledged, are in its log, which stays.
//!
//! The file stays in place until a whole copy has arrived, since every member's may be damaged. If none
//! comes, the member goes on with its own, of which no read gives a wrong answer. It then offers that file
//! to nobody, or members would stop each other in turn for ever.

use std::sync::Arc;
use std::time::Duration;

use quorate_mvcc_store::LmdbFiles;
use quorate_runtime::{Fault, Stopwatch};
use quorate_transport::{Connector, Identity};

use super::existing_cluster::DatabaseFetch;
use crate::config::Url;
use crate::node::data_dir::DataDir;

/// `None` if no member has given a copy within the timeout. A copy that is on its way is waited for.
pub async fn replace(
    cause: &str,
    dir: &DataDir,
    (own, others): (&Identity, &[Url]),
    connector: &Connector,
    timeout: Duration,
) -> Result<Option<Arc<LmdbFiles>>, Fault> {
    if others.is_empty() {
        // The rest of the file may be sound, and the operator may want to read it.
        dir.forget_damage()?;
        return Err(Fault::new(format_args!(
            "{cause}. No other member has a copy, so restore this one from a backup with `quorate \
             snapshot restore`"
        )));
    }
    dir.check_repairs_left().map_err(|advice| Fault::new(format_args!("{cause}. {advice}")))?;
    tracing::error!(cause, "the database will be replaced, once another member answers");
    let (mut fetch, began) =
        (DatabaseFetch::begin(dir, own, others, connector)?, Stopwatch::start());
    while !dir.has_database || began.elapsed() < timeout {
        if let Some(snapshot) = fetch.ask_each().await? {
            let path = dir.set_database_aside()?;
            tracing::warn!(path = %path.display(), "set the damaged database aside");
            dir.forget_damage()?;
            return snapshot.database.install().map(|()| Some(fetch.files));
        }
    }
    tracing::error!(
        cause,
        advice = "If every member says this, restore a backup, or set --scrub-interval=0 and copy the keys to a new cluster with `etcdctl make-mirror`",
        "no member has given a sound copy; going on with the damaged database until the damage is met again"
    );
    Ok(None)
}
