//! A range's keys in order, from the cluster or from a backup, with one page in memory.

use std::collections::VecDeque;

use bytes::Bytes;
use quorate_model::{Error, KeyRange, Revision};
use quorate_mvcc_store::ReadView;
use quorate_proto::KeyValue;
use quorate_proto::etcdserverpb::RangeRequest;
use quorate_standby::{RemoteCluster, RemoteError};

/// A page's keys are counted and not its bytes, so the count follows the sizes that have been seen.
const PAGE_BYTES: usize = 4 << 20;
const FIRST_PAGE_KEYS: i64 = 16;
const PAGE_KEYS_MAX: i64 = 10_000;
pub const REACH_BACK: &str = "a continuous backup reaches further, with --from URL";

pub enum PageSource<'a> {
    Cluster(&'a RemoteCluster),
    Backup(&'a ReadView),
}

pub struct KeyPages<'a> {
    source: PageSource<'a>,
    /// `None` after the last page.
    next: Option<RangeRequest>,
    page: VecDeque<KeyValue>,
}

impl<'a> KeyPages<'a> {
    /// With revision zero, each page is of the latest, so that no compaction can end the listing.
    pub fn new(source: PageSource<'a>, keys: &KeyRange, Revision(revision): Revision) -> Self {
        let key = if keys.start().is_empty() { "\0".into() } else { keys.start().clone() };
        let (range_end, limit) = (Bytes::copy_from_slice(keys.range_end()), FIRST_PAGE_KEYS);
        let next = Some(RangeRequest { key, range_end, limit, revision, ..Default::default() });
        Self { source, next, page: VecDeque::new() }
    }

    pub async fn peek(&mut self) -> Result<Option<&KeyValue>, String> {
        if self.page.is_empty()
            && let Some(request) = self.next.take()
        {
            let response = match self.source {
                PageSource::Backup(store) => {
                    store.range(&request).map_err(|error| error.to_string())?
                }
                PageSource::Cluster(cluster) => {
                    cluster.range(&request).await.map_err(|error| match error {
                        RemoteError::Refused(Error::Compacted) => {
                            format!(
                                "revision {} has been compacted away; {REACH_BACK}",
                                request.revision
                            )
                        }
                        other => other.to_string(),
                    })?
                }
            };
            let bytes: usize = response.kvs.iter().map(|found| found.encoded().len()).sum();
            let fitting = (PAGE_BYTES * response.kvs.len() / bytes.max(1)) as i64;
            self.next = response.kvs.last().filter(|_| response.more).map(|last| RangeRequest {
                key: [&last.key()[..], b"\0"].concat().into(),
                limit: fitting.clamp(1, PAGE_KEYS_MAX.min(8 * request.limit)),
                ..request
            });
            self.page = response.kvs.into();
        }
        Ok(self.page.front())
    }

    /// The key that `peek` has shown.
    pub fn take(&mut self) -> Option<KeyValue> {
        self.page.pop_front()
    }
}
