//! `quorate history`.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use bytes::Bytes;
use quorate_model::KeyRange;
use quorate_model::text::escape;
use quorate_proto::quoratepb::inspect_client::InspectClient;
use quorate_proto::quoratepb::{HistoryRecord, HistoryRequest, HistoryResponse};
use serde::Serialize;

use super::CommandResult;
use super::connection::ConnectionFlags;
use super::members::{connect_to_any, own_call_failure};
use super::output::{self, Format, TableRow};
use crate::net::client::GrpcChannel;

#[derive(clap::Args)]
pub struct HistoryFlags {
    /// The key, or with --prefix the start of the keys
    #[arg(value_name = "KEY")]
    name: OsString,
    /// Takes all the keys that begin with KEY
    #[arg(long)]
    prefix: bool,
    /// Shows only the newest so many versions [default: all]
    #[arg(long)]
    limit: Option<usize>,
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
    lease: i64,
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
            lease: record.lease,
        }
    }
}

impl TableRow for ShownVersion {
    const HEADINGS: &[&str] = &["REVISION", "TYPE", "TIME", "USER", "CLIENT", "SIZE", "KEY"];

    fn cells(&self) -> Vec<String> {
        let size =
            if self.r#type == "put" { output::size(self.value_bytes) } else { String::new() };
        let [kind, time, user, client, key] =
            [&self.r#type, &self.time, &self.user, &self.client, &self.key].map(String::clone);
        vec![self.revision.to_string(), kind, time, user, client, size, key]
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
        let key = Bytes::from(self.name.into_vec());
        let keys = if self.prefix { KeyRange::prefix(key) } else { KeyRange::Single(key) };
        let limit = self.limit.filter(|limit| *limit > 0).unwrap_or(usize::MAX);
        let history = self.connection.run(async |connector, endpoints| {
            let connection = connect_to_any(connector, endpoints).await?;
            fetch(connection, keys, limit).await.map_err(|status| own_call_failure(&status))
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
            eprintln!("Warning: the member reached no quorum, and may lack the latest changes");
        }
        Ok(printed)
    }
}
