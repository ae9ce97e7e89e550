//! How a member without a database gets one from the others, before it votes or serves.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use quorate_messages::membership;
use quorate_messages::snapshot::StagedSnapshot;
use quorate_model::{ClusterId, LogIndex, MemberId};
use quorate_mvcc_store::{self as store, LmdbFiles};
use quorate_proto::etcdserverpb::Member;
use quorate_proto::quorate::ClusterInfo;
use quorate_raft_node::{DiskFiles, Log};
use quorate_runtime::Fault;
use quorate_transport::{self as transport, Connector, Identity, TransferError, WireError};

use super::peer_urls::{listed_urls, own_urls, same_addresses, sorted_strings};
use crate::config::{InitialCluster, Settings, Url};
use crate::node::data_dir::{self, DataDir, identity};

const RETRY_PAUSE: Duration = Duration::from_millis(250);
/// How long the listed members get to answer. Their names may not resolve yet.
const SILENCE_MAX: Duration = Duration::from_secs(20);
/// How long they get to agree with the list. The one that answers may be a moment behind.
const DISAGREEMENT_MAX: Duration = Duration::from_secs(1);

/// Whom a member that joins can ask.
pub fn others<'c>(
    settings: &'c Settings,
    listed: &'c InitialCluster,
) -> Result<Vec<&'c Url>, String> {
    listed_urls(&settings.name, listed)?;
    let others: Vec<_> = listed.urls_but(&settings.name).collect();
    if others.is_empty() {
        return Err(format!(
            "{} holds no member, and --initial-cluster names no other to join; check --data-dir, \
             or found a cluster with --initial-cluster-state=new",
            settings.data_dir().display()
        ));
    }
    Ok(others)
}

/// Asks the running members which id `etcdctl member add` gave to this one.
pub async fn find_own_entry(
    settings: &Settings,
    listed: &InitialCluster,
    connector: &Connector,
) -> Result<Identity, Fault> {
    let others = others(settings, listed).map_err(Fault::new)?;
    if let Err(disagreement) = own_urls(settings, listed) {
        tracing::warn!("{disagreement}. Peers will use the former");
    }
    let (start, mut disagreement, mut silence) = (Instant::now(), None, String::new());
    loop {
        let mut answers = ask_members(&others, connector);
        while let Some((url, answer)) = answers.next().await {
            match answer {
                Ok(roster) => match own_entry(settings, listed, roster) {
                    Ok(identity) => return Ok(identity),
                    Err(fault) => disagreement = Some(fault),
                },
                Err(error) if error.is_from_another_program() => {
                    return Err(Fault::new(format_args!("cannot join {url}: {error}")));
                }
                Err(error) => silence = format!("{url}: {error}"),
            }
        }
        if let Some(fault) = disagreement.take_if(|_| start.elapsed() > DISAGREEMENT_MAX) {
            return Err(fault);
        }
        if start.elapsed() > SILENCE_MAX {
            return Err(Fault::new(format_args!(
                "cannot fetch cluster info from peer urls ({silence}); start the other members, \
                 or check --initial-cluster and the peer TLS settings"
            )));
        }
        tokio::time::sleep(RETRY_PAUSE).await;
    }
}

fn ask_members<'a>(
    urls: &[&'a Url],
    connector: &'a Connector,
) -> FuturesUnordered<impl Future<Output = (&'a Url, Result<ClusterInfo, WireError>)> + use<'a>> {
    let ask =
        |&url| async move { (url, transport::cluster_info(connector, &Url::to_string(url)).await) };
    urls.iter().map(ask).collect()
}

fn own_entry(
    settings: &Settings,
    listed: &InitialCluster,
    roster: ClusterInfo,
) -> Result<Identity, Fault> {
    let cluster = roster.cluster.unwrap_or_default();
    let advice = "run `etcdctl member add` for this member, and use the settings that it prints";
    let entries = entries(listed, &cluster.members);
    if cluster.members.len() != entries.len() {
        return Err(Fault::new(format_args!(
            "the member count is unequal: the cluster has {}, and --initial-cluster lists {}; \
             {advice}",
            cluster.members.len(),
            entries.len()
        )));
    }
    let member_at = |urls: &[Url]| {
        let is_there = |member: &&Member| {
            let parsed = member.peer_ur_ls.iter().filter_map(|url| Url::new(url).ok());
            same_addresses(urls, &parsed.collect::<Vec<_>>())
        };
        let spelt_alike =
            cluster.members.iter().find(|member| member.peer_ur_ls == sorted_strings(urls));
        spelt_alike.or_else(|| cluster.members.iter().find(is_there)).ok_or_else(|| {
            Fault::new(format_args!(
                "unmatched member while checking PeerURLs: the cluster has no member at {}; \
                 {advice}",
                sorted_strings(urls).join(",")
            ))
        })
    };
    entries.iter().try_for_each(|urls| member_at(urls).map(drop))?;
    let id = MemberId(member_at(listed_urls(&settings.name, listed).map_err(Fault::new)?)?.id);
    if cluster.data_dir_ids.contains_key(&id.0) {
        return Err(membership::wiped(id));
    }
    Ok(identity::generate(ClusterId(roster.cluster_id), id))
}

/// Each listed member's URLs. Those without a name are grouped as the cluster has them.
fn entries(listed: &InitialCluster, members: &[Member]) -> Vec<Vec<Url>> {
    let mut named = listed.0.clone();
    let mut unnamed = BTreeMap::<_, Vec<_>>::new();
    for url in named.remove("").unwrap_or_default() {
        let owner = members.iter().position(|m| m.peer_ur_ls.contains(&url.to_string()));
        unnamed.entry(owner).or_default().push(url);
    }
    named.into_values().chain(unnamed.into_values()).collect()
}

/// Tries until it has one. Any member's database will do, since it holds only what is committed.
pub async fn fetch_database(
    dir: &DataDir,
    own: &Identity,
    others: &[Url],
    connector: &Connector,
) -> Result<Arc<LmdbFiles>, Fault> {
    if others.is_empty() {
        return Err(Fault::new(format_args!(
            "{} is missing, and --initial-cluster names no other member to fetch it from; check \
             --data-dir, list the members, or restore from a backup",
            dir.snap.join("db").display()
        )));
    }
    let mut fetch = DatabaseFetch::begin(dir, own, others, connector)?;
    loop {
        if let Some(snapshot) = fetch.ask_each().await? {
            return snapshot.database.install().map(|()| fetch.files);
        }
    }
}

pub struct DatabaseFetch<'a> {
    /// They have no current database, whatever is in the directory.
    pub files: Arc<LmdbFiles>,
    own: &'a Identity,
    others: &'a [Url],
    connector: &'a Connector,
    /// The entry that the copy must reach.
    index: LogIndex,
    reported_failure: String,
}

impl<'a> DatabaseFetch<'a> {
    pub fn begin(
        dir: &DataDir,
        own: &'a Identity,
        others: &'a [Url],
        connector: &'a Connector,
    ) -> Result<Self, Fault> {
        let index = Log::await_database(Box::new(DiskFiles::new(&dir.wal)), dir.log_keys(own))?;
        data_dir::create(&dir.snap)?;
        let files = Arc::new(LmdbFiles::without_database(&dir.snap, &dir.keys)?);
        Ok(Self { files, own, others, connector, index, reported_failure: String::new() })
    }

    /// Pauses before it returns `None`.
    pub async fn ask_each(&mut self) -> Result<Option<StagedSnapshot>, Fault> {
        let Self { own, others, connector, index, .. } = *self;
        let mut failure = "no member of this cluster answers".to_owned();
        for (from, url) in sources(own, others, connector).await {
            tracing::info!("remote-snapshot-sender-id" = %from, url, "receiving database snapshot");
            match fetch_from((from, &url), own, index, self.files.clone(), connector).await? {
                Ok(snapshot) => {
                    tracing::info!("remote-snapshot-sender-id" = %from, index = snapshot.index.0, "received and saved database snapshot");
                    return Ok(Some(snapshot));
                }
                Err(cause) => failure = format!("{url}: {cause}"),
            }
        }
        if self.reported_failure != failure {
            tracing::warn!(error = failure, "cannot fetch a snapshot yet");
            self.reported_failure = failure;
        }
        tokio::time::sleep(RETRY_PAUSE).await;
        Ok(None)
    }
}

/// The leader comes first, because it can keep its log from where the snapshot ends.
async fn sources(own: &Identity, others: &[Url], connector: &Connector) -> Vec<(MemberId, String)> {
    let mut answers = ask_members(&Vec::from_iter(others), connector);
    while let Some((_, answer)) = answers.next().await {
        if let Ok(ClusterInfo { cluster_id, leader, cluster: Some(mut cluster) }) = answer
            && cluster_id == own.cluster_id.0
        {
            cluster.members.retain(|member| member.id != own.member_id.0);
            cluster.members.sort_by_key(|member| member.id != leader);
            let urls = |m: Member| m.peer_ur_ls.into_iter().map(move |url| (MemberId(m.id), url));
            return cluster.members.into_iter().flat_map(urls).collect();
        }
    }
    Vec::new()
}

/// The inner error is one that another try may not meet.
async fn fetch_from(
    source: (MemberId, &str),
    own: &Identity,
    index: LogIndex,
    files: Arc<LmdbFiles>,
    connector: &Connector,
) -> Result<Result<StagedSnapshot, String>, Fault> {
    match transport::fetch(connector, own, source, index, move |parts| {
        store::import(&*files, parts)
    })
    .await
    {
        Ok(snapshot) if snapshot.cluster.member(own.member_id.0).is_some() => Ok(Ok(snapshot)),
        Ok(_) => Ok(Err("it has not heard of this member yet".to_owned())),
        // The rows that were sent do not fit together. Another member's may.
        Err(TransferError::Store(fault)) if fault.is_damage() => Ok(Err(fault.to_string())),
        Err(TransferError::Store(fault)) => Err(fault),
        Err(TransferError::Wire(error)) => {
            error.fatal_refusal(own.member_id).map_or(Ok(Err(error.to_string())), Err)
        }
    }
}
