//! Opens a member's storage, after founding a cluster in it if it is new.

use std::collections::BTreeSet;
use std::net::ToSocketAddrs;
use std::sync::Arc;

use quorate_messages::{ClusterId, Fault, MemberId};
use quorate_mvcc_store::{self as store, DatabaseFiles, LmdbFiles, Recovered};
use quorate_proto::etcdserverpb::Member;
use quorate_proto::quorate::{Cluster, LogPoint};
use quorate_raft_node::{DiskFiles, Log, RecoveredLog};
use sha1::{Digest, Sha1};

use super::data_dir::{self, DataDir};
use super::identity::Identity;
use crate::config::{Address, ClusterState, Settings, Url};

pub struct Storage {
    pub identity: Identity,
    pub files: Arc<dyn DatabaseFiles>,
    pub store: store::Core,
    pub recovered: Recovered,
    pub log: Log,
    pub recovered_log: RecoveredLog,
}

pub fn open_or_found(dir: &DataDir, settings: &Settings) -> Result<Storage, Fault> {
    let (identity, files) = match dir.identity {
        Some(identity) => (identity, LmdbFiles::open(&dir.snap)?),
        None => {
            let (identity, cluster) = founding(settings).map_err(Fault::new)?;
            data_dir::create(&dir.wal)?;
            data_dir::create(&dir.snap)?;
            identity.write(&dir.wal).map_err(|error| data_dir::io_fault(&dir.wal, error))?;
            let files = LmdbFiles::open(&dir.snap)?;
            store::create(&files, &cluster)?;
            (identity, files)
        }
    };
    let files = Arc::new(files);
    let (store, recovered) = store::Core::open(files.clone())?;
    if !recovered.cluster.members.iter().any(|member| member.id == identity.member_id.0) {
        return Err(Fault::new(format_args!(
            "{} is the log of member {}, which the database in {} does not list; check --wal-dir",
            dir.wal.display(),
            identity.member_id,
            dir.snap.display()
        )));
    }
    let applied = LogPoint { index: recovered.status.applied.0, term: recovered.applied_term.0 };
    let (log, recovered_log) = Log::open(Box::new(DiskFiles::new(&dir.wal)), applied)?;
    Ok(Storage { identity, files, store, recovered, log, recovered_log })
}

/// The first membership. Every founder works out the same ids, and the same as etcd would.
fn founding(settings: &Settings) -> Result<(Identity, Cluster), String> {
    let (name, advertised) = (&settings.name, &settings.initial_advertise_peer_urls);
    if settings.initial_cluster_state == ClusterState::Existing {
        return Err(format!(
            "{} holds no member, and this release cannot join one to a running cluster; check \
             --data-dir, or found a cluster with --initial-cluster-state=new",
            settings.data_dir().display()
        ));
    }
    let mut founders = settings.initial_cluster.0.clone();
    if founders.is_empty() {
        founders.insert(name.clone(), advertised.clone());
    }
    let Some(listed) = founders.get(name) else {
        let names = founders.keys().cloned().collect::<Vec<_>>().join(", ");
        return Err(format!("--name is {name:?}, but --initial-cluster lists only {names}"));
    };
    if !same_places(listed, advertised) {
        return Err(format!(
            "--initial-cluster has {name} at {}, but --initial-advertise-peer-urls is {}; make \
             them agree",
            texts(listed).join(","),
            texts(advertised).join(",")
        ));
    }

    let id_of = |urls: &[Url]| hash(texts(urls).concat() + &settings.initial_cluster_token);
    let member = |(name, urls): (&String, &Vec<Url>)| Member {
        id: id_of(urls),
        name: name.clone(),
        peer_ur_ls: texts(urls),
        ..Default::default()
    };
    let mut members: Vec<_> = founders.iter().map(member).collect();
    members.sort_by_key(|member| member.id);
    let ids: Vec<_> = members.iter().flat_map(|member| member.id.to_be_bytes()).collect();
    let identity =
        Identity { cluster_id: ClusterId(hash(ids)), member_id: MemberId(id_of(listed)) };
    Ok((identity, Cluster { members, alarms: Vec::new() }))
}

fn texts(urls: &[Url]) -> Vec<String> {
    let mut texts: Vec<_> = urls.iter().map(Url::to_string).collect();
    texts.sort();
    texts
}

fn hash(input: impl AsRef<[u8]>) -> u64 {
    Sha1::digest(input).iter().take(8).fold(0, |id, byte| id << 8 | u64::from(*byte))
}

/// Names are looked up only where the spellings differ.
fn same_places(these: &[Url], those: &[Url]) -> bool {
    let resolve = |url: &Url| -> BTreeSet<_> {
        let Address::Tcp { host, port } = &url.address else { return BTreeSet::new() };
        (host.as_str(), *port).to_socket_addrs().into_iter().flatten().collect()
    };
    let is_among = |url: &Url, others: &[Url]| {
        others.contains(url)
            || others.iter().any(|other| !resolve(other).is_disjoint(&resolve(url)))
    };
    these.len() == those.len() && these.iter().all(|url| is_among(url, those))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Config;

    fn found(flags: &[&str]) -> Result<(Identity, Cluster), String> {
        founding(&Config::from_flags(flags.iter().copied()).unwrap().settings)
    }

    #[test]
    fn the_default_member_has_etcds_well_known_ids() {
        let (identity, _) = found(&[]).unwrap();
        assert_eq!(identity.member_id.to_string(), "8e9e05c52164694d");
        assert_eq!(identity.cluster_id.to_string(), "cdf818194e3a8c32");
    }

    #[test]
    fn a_member_must_be_among_the_founders_at_the_url_that_it_advertises() {
        let error = found(&["--initial-cluster=a=http://127.0.0.1:1"]).unwrap_err();
        assert_eq!(error, "--name is \"default\", but --initial-cluster lists only a");
        let error = found(&["--initial-cluster=default=http://127.0.0.1:1"]).unwrap_err();
        assert!(
            error.contains("--initial-advertise-peer-urls is http://localhost:2380"),
            "{error}"
        );
        assert!(found(&["--initial-cluster=default=http://127.0.0.1:2380"]).is_ok());
    }
}
