//! The settings of the member that a restore is for, from flags or from the member's own file.
//!
//! A member reads its name, its directories and its peer URLs at every start, so no flag may differ
//! from the file in those. It reads the initial cluster and its token only while it has no data. In
//! a file those two may be long out of date, and flags may replace them.

use std::collections::BTreeSet;
use std::error::Error;

use clap::builder::NonEmptyStringValueParser;
use quorate_runtime::encryption::Keyring;

use crate::backup::{Buckets, recorded_members};
use crate::cli::KeyFlag;
use crate::config::{ClusterState, InitialCluster, Settings, Url, key_file};
use crate::{Config, printable};

const GIVE_THE_LIST: &str = "give the same --initial-cluster NAME=PEER_URL,... on every member";

#[derive(clap::Args)]
pub struct MemberFlags {
    /// The YAML file that the member will start with. It stands for the next six flags
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    config_file: Option<String>,
    /// The directory to make, absent or empty [default: NAME.etcd]
    #[arg(long)]
    data_dir: Option<String>,
    /// Where the member will keep its log, if not in the data directory
    #[arg(long)]
    wal_dir: Option<String>,
    /// This member's name [default: default]
    #[arg(long)]
    name: Option<String>,
    /// Where peers reach this member [default: http://localhost:2380]
    #[arg(long)]
    initial_advertise_peer_urls: Option<String>,
    /// The new cluster's members, as NAME=PEER_URL,... It replaces the file's [default: this member alone]
    #[arg(long)]
    initial_cluster: Option<String>,
    /// Goes into the new cluster's ids. It replaces the file's [default: etcd-cluster]
    #[arg(long)]
    initial_cluster_token: Option<String>,
}

impl MemberFlags {
    /// The member has to be able to read what is restored, so its file says which keys there are.
    pub fn keys(&self, flag: &KeyFlag) -> Result<Keyring, Box<dyn Error>> {
        let Some(file) = &self.config_file else { return Ok(flag.read()?) };
        if flag.encryption_key_file.is_some() {
            return Err(set_in_the_file("encryption-key-file", file));
        }
        let settings = Config::from_flags(["--config-file", file])?.settings;
        Ok(key_file::read(settings.encryption_key_file.as_deref())?)
    }

    pub fn settings(&self, backup: &dyn Buckets) -> Result<Settings, Box<dyn Error>> {
        let read_at_every_start = [
            ("data-dir", &self.data_dir),
            ("wal-dir", &self.wal_dir),
            ("name", &self.name),
            ("initial-advertise-peer-urls", &self.initial_advertise_peer_urls),
        ];
        let Some(file) = &self.config_file else {
            let flags = read_at_every_start.into_iter().chain([
                ("initial-cluster", &self.initial_cluster),
                ("initial-cluster-token", &self.initial_cluster_token),
            ]);
            let flags =
                flags.filter_map(|(name, value)| Some(format!("--{name}={}", value.as_ref()?)));
            return Ok(Config::from_flags(flags)?.settings);
        };
        if let Some((name, _)) = read_at_every_start.iter().find(|(_, value)| value.is_some()) {
            return Err(set_in_the_file(name, file));
        }
        self.settings_in(file, backup)
    }

    fn settings_in(&self, file: &str, backup: &dyn Buckets) -> Result<Settings, Box<dyn Error>> {
        let Config { mut settings, mut warnings, .. } =
            Config::from_flags(["--config-file", file])?;
        if let Some(token) = self.initial_cluster_token.as_ref().filter(|token| !token.is_empty()) {
            (settings.initial_cluster_token, settings.discovery_token) = (token.clone(), None);
        }
        match self.initial_cluster.as_ref().filter(|list| !list.is_empty()) {
            Some(list) => settings.initial_cluster = list.parse(),
            None => {
                warnings.extend(check_list(&settings, backup).map_err(|e| format!("{file}: {e}"))?)
            }
        }
        if settings.force_new_cluster && settings.listed_cluster()?.0.len() > 1 {
            return Err(format!(
                "{file}: force-new-cluster would remove the other members at the start; take it out"
            )
            .into());
        }
        warnings.extend(relative_directories(&settings)?);
        warnings.iter().for_each(|warning| eprintln!("Warning: {}", printable(warning)));
        Ok(settings)
    }
}

fn set_in_the_file(name: &str, file: &str) -> Box<dyn Error> {
    format!(
        "--{name} cannot be given with --config-file, since the member will use the file's {name}; \
         set it in {file}"
    )
    .into()
}

/// Members that restore with different lists form different clusters, and each of those that has a
/// quorum takes writes. Returns a warning if the list is in doubt.
fn check_list(settings: &Settings, backup: &dyn Buckets) -> Result<Option<String>, String> {
    if settings.discovery_srv.is_some() || settings.discovery_token.is_some() {
        return Err(format!(
            "it finds the members by discovery, which a restore does not use; {GIVE_THE_LIST}"
        ));
    }
    let listed = settings.listed_cluster()?;
    let has_joined = settings.initial_cluster_state == ClusterState::Existing;
    let (in_file, in_backup) = (entries(&listed), recorded_entries(backup)?);
    if in_file == in_backup {
        return Ok(None);
    }
    // With no address in common, the backup is being taken to other machines.
    if in_file.iter().any(|(_, url)| in_backup.iter().any(|(_, other)| url == other)) {
        return Err(format!(
            "its initial-cluster is {}, but the cluster in the snapshot was {}; to say which members \
             the new one has, {GIVE_THE_LIST}",
            text(&in_file),
            text(&in_backup)
        ));
    }
    if has_joined && settings.initial_cluster.as_ref().is_ok_and(|list| list.0.is_empty()) {
        return Err(format!(
            "initial-cluster-state is existing, but no initial-cluster names the others; {GIVE_THE_LIST}"
        ));
    }
    Ok(has_joined.then(|| {
        format!(
            "initial-cluster-state is existing, so other members' files may have another \
             initial-cluster than {}; if they do, restore again and {GIVE_THE_LIST}",
            text(&in_file)
        )
    }))
}

/// Each peer URL, after its member's name.
type NamedUrls = BTreeSet<(String, String)>;

fn entries(cluster: &InitialCluster) -> NamedUrls {
    let members = cluster.0.iter();
    members
        .flat_map(|(name, urls)| urls.iter().map(|url| (name.clone(), url.to_string())))
        .collect()
}

fn recorded_entries(backup: &dyn Buckets) -> Result<NamedUrls, String> {
    let members = recorded_members(backup).map_err(|error| error.to_string())?;
    // Spelt as the file's are.
    let spell = |url: &String| Url::new(url).map_or_else(|_| url.clone(), |url| url.to_string());
    let members = members.iter();
    Ok(members.flat_map(|m| m.peer_urls.iter().map(|url| (m.name.clone(), spell(url)))).collect())
}

fn text(entries: &NamedUrls) -> String {
    printable(&Vec::from_iter(entries.iter().map(|(name, url)| format!("{name}={url}"))).join(","))
}

/// A member that is started in another working directory finds no data, and starts empty.
fn relative_directories(settings: &Settings) -> std::io::Result<Vec<String>> {
    let data_dir = settings.data_dir();
    let mut warnings = Vec::new();
    for (key, dir, how) in [
        (
            "data-dir",
            Some(&data_dir),
            if settings.data_dir.is_some() { "relative" } else { "unset" },
        ),
        ("wal-dir", settings.wal_dir.as_ref(), "relative"),
    ] {
        if let Some(dir) = dir.filter(|dir| dir.is_relative()) {
            warnings.push(format!(
                "{key} is {how}, so the member finds this restore only if it starts in {}; to be \
                 sure, set `{key}: {}` in its file",
                std::env::current_dir()?.display(),
                std::path::absolute(dir)?.display()
            ));
        }
    }
    Ok(warnings)
}
