//! Opens a member's storage. With an empty directory it first creates a cluster, or joins one.
//!
//! | The directory has | `initial-cluster-state` | What happens |
//! |---|---|---|
//! | an identity and a database | either | They are opened. The initial cluster is not needed. |
//! | an identity and a log | either | The database is fetched from another member. |
//! | a note that the database is damaged | either | `repair` sets it aside, and another is fetched. |
//! | nothing | `new` | `new_cluster` computes the ids, and an empty database lists the members. |
//! | nothing | `existing` | `existing_cluster` asks the others for this member's id, and fetches a database. |
//!
//! The initial cluster comes from `--initial-cluster`, from DNS (`srv`) or, for a new one, from
//! another cluster (`discovery`).
//!
//! For example, `a`, `b` and `c` start with one list. Each hashes every member's URLs with the token,
//! and so all arrive at the same ids without talking. Later `etcdctl member add` gives `d` an id, and
//! `d` starts with `existing`. It finds that id by its peer URLs in the others' member list, writes
//! its identity, and fetches a database. Only then do its actors start, so it never votes while empty.

mod discovery;
mod existing_cluster;
pub mod new_cluster;
mod peer_urls;
mod repair;
mod srv;
pub mod standby;

use std::path::PathBuf;
use std::sync::Arc;

use quorate_messages::membership;
use quorate_mvcc_store::{self as store, DatabaseFiles, LmdbFiles, Recovered, WriteError};
use quorate_proto::quorate::LogPoint;
use quorate_raft_node::{DiskFiles, Log, RecoveredLog};
use quorate_runtime::Fault;
use quorate_runtime::encryption::Keyring;
use quorate_transport::{Connector, Identity};

use super::data_dir::{DataDir, identity};
use crate::config::{ClusterState, InitialCluster, Settings, Url};

/// How long a member with a damaged database waits for a copy.
const REPAIR_ELECTION_TIMEOUTS: u32 = 10;

pub struct Storage {
    pub identity: Identity,
    pub files: Arc<dyn DatabaseFiles>,
    pub spool_dir: PathBuf,
    pub keys: Keyring,
    pub store: store::Core,
    pub recovered: Recovered,
    pub log: Log,
    pub recovered_log: RecoveredLog,
    /// The database is known to be damaged, and no other member has given a copy.
    pub is_damaged: bool,
}

/// What must hold for a start with an empty directory, as far as the settings alone can tell.
pub fn check_first_start(settings: &Settings) -> Result<(), String> {
    // Creating an empty cluster is the last thing that whoever gave this flag wants.
    if settings.force_new_cluster {
        return Err(format!(
            "--force-new-cluster needs a member's data, and {} has none; check --data-dir",
            settings.data_dir().display()
        ));
    }
    let is_new = settings.initial_cluster_state == ClusterState::New;
    if settings.discovery_token.is_some() && is_new {
        return settings.discovery_client().map(drop);
    }
    match settings.discovery_srv {
        Some(_) => Ok(()),
        None if is_new => {
            new_cluster::initial_membership(settings, &settings.listed_cluster()?).map(drop)
        }
        None => existing_cluster::others(settings, &settings.listed_cluster()?).map(drop),
    }
}

pub async fn prepare(
    dir: &DataDir,
    settings: &Settings,
    connector: &Connector,
) -> Result<Storage, Fault> {
    if dir.identity.is_none() {
        check_first_start(settings).map_err(Fault::new)?;
    }
    let (mut replaced, mut is_damaged) = (None, false);
    if let Some(cause) = dir.noted_damage() {
        let others = match dir.identity.is_none() || settings.force_new_cluster {
            true => Vec::new(),
            false => others(dir, settings).await?,
        };
        let own = dir.identity.unwrap_or_default();
        let timeout = REPAIR_ELECTION_TIMEOUTS * settings.election_timeout.0;
        replaced = repair::replace(&cause, dir, (&own, &others), connector, timeout).await?;
        is_damaged = replaced.is_none();
    }
    let (identity, files) = match (dir.identity, settings.initial_cluster_state) {
        (Some(identity), _) if let Some(files) = replaced => (identity, files),
        (Some(identity), _) if dir.has_database => {
            if settings.discovery_srv.is_some() || settings.discovery_token.is_some() {
                tracing::info!("discovery is skipped, since this member has its cluster already");
            }
            if let Err(cause) = settings.listed_cluster() {
                tracing::warn!("{cause}; it is not needed, since this member has its cluster");
            }
            (identity, Arc::new(LmdbFiles::open(&dir.snap, &dir.keys)?))
        }
        (Some(identity), _) => {
            let others = others(dir, settings).await?;
            (identity, existing_cluster::fetch_database(dir, &identity, &others, connector).await?)
        }
        (None, ClusterState::Existing) => {
            let listed = initial_cluster(settings).await?;
            let identity = existing_cluster::find_own_entry(settings, &listed, connector).await?;
            dir.make_member(&identity)?;
            let others = Vec::from_iter(listed.urls_but(&settings.name).cloned());
            (identity, existing_cluster::fetch_database(dir, &identity, &others, connector).await?)
        }
        (None, ClusterState::New) => {
            let listed = match &settings.discovery_token {
                Some(token) => discovery::register(token, settings).await.map_err(Fault::new)?,
                None => initial_cluster(settings).await?,
            };
            let (mut identity, mut cluster) =
                new_cluster::initial_membership(settings, &listed).map_err(Fault::new)?;
            if !settings.standby_of.is_empty() {
                standby::found(settings, &mut identity, &mut cluster).await.map_err(Fault::new)?;
            }
            dir.make_member(&identity)?;
            let files = LmdbFiles::open(&dir.snap, &dir.keys)?;
            store::create(&files, &cluster)?;
            (identity, Arc::new(files))
        }
    };
    identity::upgrade(&identity, &dir.wal)?;
    let storage = open(dir, settings, identity, files)?;
    standby::check_flag(settings, &storage.recovered.cluster).map_err(Fault::new)?;
    Ok(Storage { is_damaged, ..storage })
}

/// Where a member that has run before can fetch a database. The initial cluster may be long out of date,
/// but it lets the operator name a member that has moved.
async fn others(dir: &DataDir, settings: &Settings) -> Result<Vec<Url>, Fault> {
    let listed = initial_cluster(settings).await;
    let listed = listed.map(|listed| Vec::from_iter(listed.urls_but(&settings.name).cloned()));
    match dir.peers() {
        None => listed,
        Some(known) if known.is_empty() => Ok(known),
        Some(known) => Ok([known, listed.unwrap_or_default()].concat()),
    }
}

async fn initial_cluster(settings: &Settings) -> Result<InitialCluster, Fault> {
    match &settings.discovery_srv {
        Some(domain) => srv::look_up(domain, settings).await.map_err(Fault::new),
        None => settings.listed_cluster().map_err(Fault::new),
    }
}

fn defragment_if_asked(files: Arc<dyn DatabaseFiles>, threshold_mib: u64) -> Result<(), Fault> {
    let size = files.current().map(|database| database.size()).unwrap_or_default();
    let free_bytes = size.file_bytes.saturating_sub(size.used_bytes);
    if threshold_mib == 0 || free_bytes >> 20 < threshold_mib {
        return Ok(());
    }
    tracing::info!(free_bytes, "defragmenting before the start");
    match store::defragment(files, |_| {}) {
        Err(WriteError::Full) => tracing::warn!("the disk has no room to defragment in"),
        result => result?,
    }
    Ok(())
}

fn open(
    dir: &DataDir,
    settings: &Settings,
    identity: Identity,
    files: Arc<LmdbFiles>,
) -> Result<Storage, Fault> {
    let id = identity.member_id;
    defragment_if_asked(files.clone(), settings.bootstrap_defrag_threshold_megabytes)?;
    let (store, recovered) = store::Core::open(files.clone())?;
    let (cluster, applied) = (&recovered.cluster, recovered.status.applied);
    if cluster.has_removed(id.0) {
        return Err(membership::removed());
    }
    if cluster.member(id.0).is_none() {
        return Err(Fault::new(format_args!(
            "{} is the log of member {id}, which the database in {} does not list; check --wal-dir",
            dir.wal.display(),
            dir.snap.display()
        )));
    }
    let point = LogPoint { index: applied.0, term: recovered.applied_term.0 };
    let segments = DiskFiles::new(&dir.wal);
    let segments = if settings.unsafe_no_fsync { segments.without_syncs() } else { segments };
    let (mut log, mut recovered_log) =
        Log::open(Box::new(segments), dir.log_keys(&identity), point)?;
    if settings.force_new_cluster {
        log.append(&recovered_log.force_new_cluster(id, cluster, applied, rand::random()))?;
        tracing::warn!(
            "--force-new-cluster has removed every other member; take it off the command line or out of the file now, or the \
             next start will do so again"
        );
    }
    Ok(Storage {
        identity,
        files,
        spool_dir: dir.snap.clone(),
        keys: dir.keys.clone(),
        store,
        recovered,
        log,
        recovered_log,
        is_damaged: false,
    })
}
