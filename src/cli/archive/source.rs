//! A continuous backup, as a command reads it.

use std::collections::BTreeMap;

use quorate_archiver::{Archive, ArchiveUrl, Catalog};
use tokio::runtime::Runtime;

use super::goal::show_moment;
use crate::cli::progress::Interruption;

pub struct ArchiveSource<'a> {
    pub url: ArchiveUrl,
    pub archive: Archive,
    pub interruption: &'a Interruption,
    runtime: Runtime,
}

impl<'a> ArchiveSource<'a> {
    pub fn is_url(text: &str) -> bool {
        text.contains("://")
    }

    pub fn open(url: &str, interruption: &'a Interruption) -> Result<Self, String> {
        let url: ArchiveUrl = url.parse()?;
        if let ArchiveUrl::Directory(path) = &url {
            std::fs::read_dir(path).map_err(|error| format!("{url}: {error}"))?;
        }
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime = runtime.map_err(quorate_runtime::thread::advise)?;
        Ok(Self { archive: Archive::open(&url)?, url, interruption, runtime })
    }

    pub fn wait<T>(&self, request: impl Future<Output = Result<T, String>>) -> Result<T, String> {
        self.runtime.block_on(async {
            tokio::select! {
                answer = request => answer.map_err(|cause| crate::printable(&cause)),
                error = self.interruption.wait() => Err(error.to_string()),
            }
        })
    }

    /// There is at least one.
    pub fn histories(&self) -> Result<BTreeMap<String, Catalog>, String> {
        let url = &self.url;
        let all = self
            .wait(self.archive.catalogs(None))
            .map_err(|cause| format!("cannot list {url}: {cause}"))?;
        if all.is_empty() {
            return Err(format!(
                "{url} holds no continuous backup; give the URL as --backup-url has it"
            ));
        }
        Ok(all)
    }

    /// It never chooses among several, since the newest may be a test's copy.
    pub fn history(&self, wanted: Option<&str>) -> Result<(String, Catalog), String> {
        let mut all = self.histories()?;
        let only = all.keys().next().filter(|_| all.len() == 1).cloned();
        if let Some(found) =
            wanted.map(str::to_owned).or(only).and_then(|name| all.remove_entry(&name))
        {
            return Ok(found);
        }
        let line = |(name, catalog): (&String, &Catalog)| {
            let end = catalog.last_saved().unwrap_or_default();
            format!("\n  --history {}    up to {}", crate::printable(name), show_moment(end))
        };
        let problem =
            if wanted.is_some() { "no such history" } else { "the backups of several clusters" };
        Err(format!(
            "{} holds {problem}; choose one:{}",
            self.url,
            String::from_iter(all.iter().map(line))
        ))
    }
}
