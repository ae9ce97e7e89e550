//! Keys as a tree, whose folders end in a slash.
//!
//! A listing reads keys in order, and begins again past a folder as soon as that turns out to be large. So it
//! costs about as much for a million keys as for a thousand. It uses RangeStream, since a Range with a limit still
//! counts all the keys up to its end.

use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use quorate_model::{KeyRange, prefix_end};
use quorate_proto::KeyValue;
use quorate_proto::etcdserverpb::kv_client::KvClient;
use quorate_proto::etcdserverpb::watch_client::WatchClient;
use quorate_proto::etcdserverpb::watch_request::RequestUnion;
use quorate_proto::etcdserverpb::{self as pb, RangeRequest};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use tonic::{Code, Status};

use crate::api::Replies;
use crate::net::client::GrpcChannel;

const ENTRIES_MAX: usize = 200;
/// Reading on through so many of a folder's keys costs about as much as a new call.
const SKIPPED_KEYS_MAX: usize = 500;
const CHANGES_INTERVAL: Duration = Duration::from_millis(250);

/// In JSON it is base64, as in protobuf's.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct JsonBytes(pub Bytes);

impl Serialize for JsonBytes {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(&BASE64_STANDARD.encode(&self.0))
    }
}

impl<'de> Deserialize<'de> for JsonBytes {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let bytes = BASE64_STANDARD.decode(String::deserialize(from)?);
        bytes.map(|bytes| Self(bytes.into())).map_err(serde::de::Error::custom)
    }
}

#[derive(Deserialize)]
pub struct PrefixRequest {
    pub prefix: JsonBytes,
    /// The `next` of the page before.
    pub from: Option<JsonBytes>,
}

#[derive(Debug, PartialEq, Serialize)]
struct TreeEntry {
    path: JsonBytes,
    is_folder: bool,
}

#[derive(Default, Serialize)]
pub struct TreePage {
    entries: Vec<TreeEntry>,
    next: Option<JsonBytes>,
    /// Of the last entry, if that is a folder.
    #[serde(skip)]
    skipped_keys: usize,
}

impl TreePage {
    /// Takes keys in their order, until it is full.
    fn add(&mut self, prefix: &[u8], keys: impl Iterator<Item = Bytes>) {
        for key in keys {
            let slash = key.iter().skip(prefix.len()).position(|byte| *byte == b'/');
            let path = JsonBytes(slash.map_or(key.clone(), |at| key.slice(..=prefix.len() + at)));
            if self.entries.last().is_some_and(|last| last.path == path) {
                self.skipped_keys += 1;
            } else if self.entries.len() == ENTRIES_MAX {
                self.next = Some(path);
                return;
            } else {
                self.entries.push(TreeEntry { path, is_folder: slash.is_some() });
                self.skipped_keys = 0;
            }
        }
    }

    /// The first key that would make a new entry.
    fn after_last(&self) -> Option<Bytes> {
        let TreeEntry { path, is_folder } = self.entries.last()?;
        Some(if *is_folder { prefix_end(&path.0) } else { [&path.0[..], &[0]].concat().into() })
    }
}

/// It is answered by the member alone, and so without a quorum too.
pub fn local_range(prefix: &Bytes) -> RangeRequest {
    let keys = KeyRange::prefix(prefix.clone());
    let (key, range_end) = (keys.start().clone(), Bytes::copy_from_slice(keys.range_end()));
    RangeRequest { key, range_end, serializable: true, keys_only: true, ..RangeRequest::default() }
}

pub fn kv_client(channel: GrpcChannel) -> KvClient<GrpcChannel> {
    KvClient::new(channel).max_decoding_message_size(usize::MAX)
}

pub async fn list(channel: GrpcChannel, request: &PrefixRequest) -> tonic::Result<TreePage> {
    let (prefix, mut client, mut page) =
        (&request.prefix.0, kv_client(channel), TreePage::default());
    let mut range = local_range(prefix);
    range.key = range.key.max(request.from.clone().unwrap_or_default().0);
    loop {
        let has_more = match client.range_stream(range.clone()).await {
            Ok(chunks) => {
                let mut chunks = chunks.into_inner();
                loop {
                    let Some(chunk) = chunks.message().await? else { break false };
                    page.add(
                        prefix,
                        chunk.range_response.unwrap_or_default().kvs.iter().map(KeyValue::key),
                    );
                    if page.next.is_some() || page.skipped_keys >= SKIPPED_KEYS_MAX {
                        break true;
                    }
                }
            }
            // etcd before 3.7.
            Err(status) if status.code() == Code::Unimplemented => {
                let part = client
                    .range(RangeRequest { limit: SKIPPED_KEYS_MAX as i64, ..range.clone() })
                    .await?
                    .into_inner();
                page.add(prefix, part.kvs.iter().map(KeyValue::key));
                part.more
            }
            Err(status) => return Err(status),
        };
        match page.after_last().filter(|_| has_more && page.next.is_none()) {
            Some(key) => (range.key, page.skipped_keys) = (key, 0),
            None => return Ok(page),
        }
    }
}

/// One at a time, since each may read a million keys.
pub async fn count(channel: GrpcChannel, prefixes: &[JsonBytes]) -> tonic::Result<Vec<i64>> {
    let count = async |prefix: &JsonBytes| {
        let range = RangeRequest { count_only: true, ..local_range(&prefix.0) };
        Ok(kv_client(channel.clone()).range(range).await?.into_inner().count)
    };
    stream::iter(prefixes).then(count).try_collect().await
}

/// Says when something under the prefix has changed, and whether keys have come or gone. The first reply says
/// that the watch has begun. No key or value is passed on, so a busy cluster costs the browser nothing.
pub async fn changes(channel: GrpcChannel, prefix: &Bytes) -> tonic::Result<Replies> {
    let RangeRequest { key, range_end, .. } = local_range(prefix);
    let create = RequestUnion::CreateRequest(pb::WatchCreateRequest {
        key,
        range_end,
        ..Default::default()
    });
    let requests =
        stream::iter([pb::WatchRequest { request_union: Some(create) }]).chain(stream::pending());
    let mut client = WatchClient::new(channel).max_decoding_message_size(usize::MAX);
    let mut responses = client.watch(requests).await?.into_inner();
    alters_tree(responses.message().await?)?;
    Ok(summaries(responses)
        .map_ok(|alters_tree: bool| {
            serde_json::json!({ "alters_tree": alters_tree }).to_string().into_bytes()
        })
        .boxed())
}

fn summaries(
    mut responses: tonic::Streaming<pb::WatchResponse>,
) -> impl Stream<Item = tonic::Result<bool>> {
    async_stream::try_stream! {
        yield true;
        loop {
            let mut summary = alters_tree(responses.message().await?)?;
            let end = tokio::time::Instant::now() + CHANGES_INTERVAL;
            while let Ok(response) = tokio::time::timeout_at(end, responses.message()).await {
                summary |= alters_tree(response?)?;
            }
            yield summary;
        }
    }
}

/// A new key has version 1, and a deleted one 0.
fn alters_tree(response: Option<pb::WatchResponse>) -> tonic::Result<bool> {
    let response = response.ok_or_else(|| Status::unavailable("the watch has ended"))?;
    if response.canceled {
        // A refusal is worded as Go prints a status.
        return Err(Status::aborted(
            response.cancel_reason.rsplit("desc = ").next().unwrap_or_default(),
        ));
    }
    Ok(response
        .events
        .iter()
        .filter_map(|event| event.kv.as_ref())
        .any(|kv| kv.fields().version <= 1))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn page(prefix: &str, keys: impl IntoIterator<Item = impl Into<Bytes>>) -> TreePage {
        let mut page = TreePage::default();
        page.add(prefix.as_bytes(), keys.into_iter().map(Into::into));
        page
    }

    #[test]
    fn a_name_may_be_a_key_and_a_folder_and_a_part_may_be_empty() {
        let page = page("a/", ["a/", "a//x", "a/b", "a/b-c", "a/b/", "a/b/c/d"]);
        let entries = Vec::from_iter(
            page.entries.iter().map(|e| (str::from_utf8(&e.path.0).unwrap(), e.is_folder)),
        );
        assert_eq!(
            entries,
            [("a/", false), ("a//", true), ("a/b", false), ("a/b-c", false), ("a/b/", true)]
        );
        assert_eq!((page.after_last().unwrap(), page.skipped_keys), ("a/b0".into(), 1));
    }

    #[test]
    fn a_full_page_names_the_first_entry_of_the_next() {
        let page = page("", (0..300).flat_map(|n| [format!("{n:03}/a"), format!("{n:03}/b")]));
        assert_eq!((page.entries.len(), page.next), (ENTRIES_MAX, Some(JsonBytes("200/".into()))));
    }
}
