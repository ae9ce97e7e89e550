//! `quorate usage`.

use std::cmp::Reverse;
use std::error::Error;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use indicatif::ProgressBar;
use quorate_model::text::escape;
use quorate_mvcc_store::UsageCount;
use quorate_proto::quoratepb::inspect_client::InspectClient;
use quorate_proto::quoratepb::{KeyUsage, PrefixUsage, UsageRequest, UsageResponse};
use serde::Serialize;

use super::connection::ConnectionFlags;
use super::output::{self, Format, TableRow, about, size};
use super::{CommandResult, KeyFlag, progress, stored};
use crate::client::members::{STALE_WARNING, call_any};
use crate::net::client::GrpcChannel;

/// As many as each group lists.
const KEYS_SHOWN: usize = 5;

#[derive(clap::Args)]
#[command(mut_arg("encryption_key_file", |flag| flag.requires("file")))]
pub struct UsageFlags {
    /// Counts the keys that begin with this [default: all]
    prefix: Option<OsString>,
    /// Groups keys by so many of their parts after the prefix. A part ends in a slash
    #[arg(long, default_value_t = 1)]
    depth: u32,
    /// Shows so many groups, and adds up the rest
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..=1000))]
    limit: u32,
    /// Reads a backup, or a stopped member's member/snap/db, and no cluster
    #[arg(long)]
    file: Option<PathBuf>,
    #[command(flatten)]
    keys: KeyFlag,
    #[command(flatten)]
    connection: ConnectionFlags,
}

#[derive(Serialize)]
struct ShownGroup {
    prefix: String,
    keys: u64,
    bytes: u64,
    history_bytes: u64,
    largest_keys: Vec<ShownKey>,
    most_rewritten_keys: Vec<ShownKey>,
}

#[derive(Clone, Serialize)]
struct ShownKey {
    key: String,
    bytes: u64,
    history_bytes: u64,
    writes: u64,
}

impl ShownGroup {
    fn of(prefix: String, usage: PrefixUsage) -> Self {
        let shown = |KeyUsage { key, bytes, history_bytes, writes }| ShownKey {
            key: escape(&key),
            bytes,
            history_bytes,
            writes,
        };
        let [largest_keys, most_rewritten_keys] = [usage.largest_keys, usage.most_rewritten_keys]
            .map(|keys| keys.into_iter().map(shown).collect());
        let PrefixUsage { keys, bytes, history_bytes, .. } = usage;
        Self { prefix, keys, bytes, history_bytes, largest_keys, most_rewritten_keys }
    }
}

impl TableRow for ShownGroup {
    const HEADINGS: &[&str] = &["KEYS", "SIZE", "HISTORY", "PREFIX"];

    fn cells(&self) -> Vec<String> {
        let prefix = if self.prefix.is_empty() { "(none)" } else { &self.prefix };
        vec![self.keys.to_string(), size(self.bytes), size(self.history_bytes), prefix.into()]
    }
}

impl TableRow for ShownKey {
    const HEADINGS: &[&str] = &["WRITES", "SIZE", "HISTORY", "KEY"];

    fn cells(&self) -> Vec<String> {
        vec![self.writes.to_string(), size(self.bytes), size(self.history_bytes), self.key.clone()]
    }
}

fn show_progress(bar: &ProgressBar, response: &UsageResponse) {
    bar.set_length(response.bytes_max);
    bar.set_position(response.bytes_read);
}

async fn of_member(connection: GrpcChannel, request: UsageRequest) -> tonic::Result<UsageResponse> {
    let mut client = InspectClient::new(connection).max_decoding_message_size(usize::MAX);
    let mut stream = client.usage(request).await?.into_inner();
    let (bar, mut last) = (progress::bar("Counting", 0), UsageResponse::default());
    while let Some(response) = stream.message().await? {
        show_progress(&bar, &response);
        last = response;
    }
    Ok(last)
}

fn of_file(
    file: &Path,
    keys: &KeyFlag,
    request: UsageRequest,
) -> Result<UsageResponse, Box<dyn Error>> {
    let mut count = UsageCount::new(request)?;
    stored::read(file, &keys.read()?, |store, interruption| {
        let bar = progress::bar("Counting", 0);
        loop {
            let response = count.step(store)?;
            show_progress(&bar, &response);
            interruption.check()?;
            if count.is_done() {
                return Ok(response);
            }
        }
    })
}

fn list_keys<'a>(
    title: &str,
    keys: impl Iterator<Item = &'a ShownKey>,
    measure: fn(&ShownKey) -> u64,
) -> String {
    let mut keys = Vec::from_iter(keys.cloned());
    keys.sort_by_key(|key| Reverse(measure(key)));
    keys.truncate(KEYS_SHOWN);
    if keys.is_empty() { String::new() } else { format!("\n{title}\n{}", output::columns(keys)) }
}

impl UsageFlags {
    pub fn run(self, format: Format) -> CommandResult {
        let given = self.prefix.unwrap_or_default();
        let names_a_file = self.file.is_none() && Path::new(&given).is_file();
        let request =
            UsageRequest { prefix: given.into_vec().into(), depth: self.depth, limit: self.limit };
        if names_a_file {
            eprintln!(
                "The argument is taken as a prefix of keys. To read the file of that name, put --file before it"
            );
        }
        let UsageResponse { prefixes, others, may_be_stale, .. } = match &self.file {
            Some(file) => of_file(file, &self.keys, request).map_err(|error| about(file, error))?,
            None => self.connection.run(async |connector, endpoints| {
                call_any(connector, endpoints, async |member| {
                    of_member(member, request.clone()).await
                })
                .await
            })?,
        };
        if may_be_stale {
            eprintln!("{STALE_WARNING}");
        }
        let groups = prefixes.into_iter().map(|usage| ShownGroup::of(escape(&usage.prefix), usage));
        let groups = Vec::from_iter(
            groups.chain(others.map(|usage| ShownGroup::of("(others)".into(), usage))),
        );
        let largest = groups.iter().flat_map(|group| &group.largest_keys);
        let rewritten = groups.iter().flat_map(|group| &group.most_rewritten_keys);
        let keys = list_keys("Largest keys", largest, |key| key.bytes)
            + &list_keys("Most rewritten keys", rewritten, |key| key.writes);
        let printed = output::print_rows(groups, format);
        Ok(if format == Format::Json || printed != ExitCode::SUCCESS {
            printed
        } else {
            output::print(&keys)
        })
    }
}
