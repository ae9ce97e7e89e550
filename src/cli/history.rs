//! `quorate history`.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use bytes::Bytes;
use quorate_model::KeyRange;
use quorate_model::text::{escape, unescape};
use quorate_proto::quoratepb::inspect_client::InspectClient;
use quorate_proto::quoratepb::{HistoryRecord, HistoryRequest, HistoryResponse};
use serde::Serialize;

use super::CommandResult;
use super::connection::ConnectionFlags;
use super::output::{self, Format, TableRow};
use crate::client::members::{STALE_WARNING, call_any};
use crate::net::client::GrpcChannel;

#[derive(clap::Args)]
pub struct HistoryFlags {
    /// The key, or with --prefix the start of the keys
    #[arg(value_name = "KEY")]
    name: OsString,
    /// Takes all the keys that begin with KEY
    #[arg(long)]
    prefix: bool,
    /// Reads \xNN and \\ in KEY as these commands print them
    #[arg(long)]
    escaped: bool,
    /// Shows at most this many versions, the newest [default: all]
    #[arg(long)]
    limit: Option<std::num::NonZero<usize>>,
    #[command(flatten)]
    connection: ConnectionFlags,
}

#[derive(Serialize)]
struct ShownVersion {
    key: String,
    revision: i64,
    r#type: String,
    time: String,
    user: String,
    client: String,
    value_bytes: u64,
    lease: String,
}

impl ShownVersion {
    fn of(record: &HistoryRecord, hides_authors: bool) -> Self {
        let time = jiff::Timestamp::from_millisecond(record.unix_ms as i64).ok();
        let author = |name: &str| match record.unix_ms {
            0 => "unknown".to_owned(),
            _ if hides_authors => "hidden".to_owned(),
            _ => escape(name.as_bytes()),
        };
        Self {
            key: escape(&record.key),
            revision: record.revision,
            r#type: record.kind().as_str_name().to_lowercase(),
            time: time
                .filter(|_| record.unix_ms > 0)
                .map_or("unknown".into(), |time| format!("{time:.3}")),
            user: author(&record.user),
            client: author(&record.client),
            value_bytes: record.value_bytes,
            lease: if record.lease == 0 { String::new() } else { format!("{:016x}", record.lease) },
        }
    }
}

impl TableRow for ShownVersion {
    const HEADINGS: &[&str] =
        &["REVISION", "TYPE", "TIME", "USER", "CLIENT", "SIZE", "LEASE", "KEY"];

    fn cells(&self) -> Vec<String> {
        let size =
            if self.r#type == "put" { output::size(self.value_bytes) } else { String::new() };
        let [kind, time, user, client, key] =
            [&self.r#type, &self.time, &self.user, &self.client, &self.key].map(String::clone);
        vec![self.revision.to_string(), kind, time, user, client, size, self.lease.clone(), key]
    }
}

/// Newest first, as each key's versions come, of which one revision may have two.
fn keep_newest(records: &mut Vec<HistoryRecord>, limit: usize) {
    records.sort_by(|a, b| (b.revision, &b.key).cmp(&(a.revision, &a.key)));
    records.truncate(limit);
}

async fn fetch(
    connection: GrpcChannel,
    keys: KeyRange,
    limit: usize,
) -> tonic::Result<HistoryResponse> {
    let (key, range_end) = (keys.start().clone(), Bytes::copy_from_slice(keys.range_end()));
    let mut client = InspectClient::new(connection).max_decoding_message_size(usize::MAX);
    let mut stream = client.history(HistoryRequest { key, range_end }).await?.into_inner();
    let mut all = HistoryResponse::default();
    while let Some(mut part) = stream.message().await? {
        all.records.append(&mut part.records);
        all = HistoryResponse { records: all.records, ..part };
        if all.records.len() / 2 > limit {
            keep_newest(&mut all.records, limit);
        }
    }
    keep_newest(&mut all.records, limit);
    Ok(all)
}

impl HistoryFlags {
    pub fn run(self, format: Format) -> CommandResult {
        let key = self.name.into_vec();
        let key = if self.escaped {
            unescape(&key).ok_or(r"a backslash must begin \xNN or \\")?
        } else {
            key
        };
        let key = Bytes::from(key);
        let keys = if self.prefix { KeyRange::prefix(key) } else { KeyRange::Single(key) };
        let limit = self.limit.map_or(usize::MAX, usize::from);
        let history = self.connection.run(async |connector, endpoints| {
            call_any(connector, endpoints, async |member| fetch(member, keys.clone(), limit).await)
                .await
        })?;
        let shown = history
            .records
            .iter()
            .rev()
            .map(|record| ShownVersion::of(record, history.hides_authors));
        let printed = output::print_rows(shown, format);
        if history.records.is_empty() && !self.prefix {
            eprintln!("This key has no versions. For the keys that begin with it, add --prefix");
        }
        if history.compact_revision > 0 {
            let revision = history.compact_revision;
            eprintln!(
                "What was overwritten or deleted before revision {revision} has been compacted"
            );
        }
        if history.hides_authors {
            eprintln!("Only a user with the root role sees who made each change");
        }
        if history.may_be_stale {
            eprintln!("{STALE_WARNING}");
        }
        Ok(printed)
    }
}
