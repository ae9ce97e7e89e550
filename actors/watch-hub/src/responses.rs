//! The shapes of a stream's responses. Their headers hold only the revision.

use quorate_messages::Revision;
use quorate_proto::etcdserverpb::{ResponseHeader, WatchResponse};
use quorate_proto::mvccpb::Event;

use crate::watcher::WatchId;

/// What a response or an event takes, beyond its keys and values.
pub const OVERHEAD_BYTES: usize = 64;

/// Alone, it reports progress.
pub fn response(WatchId(watch_id): WatchId, revision: Revision) -> WatchResponse {
    let header = Some(ResponseHeader { revision: revision.0, ..Default::default() });
    WatchResponse { header, watch_id, ..Default::default() }
}

/// Gives a response the member's ids and term. It keeps its own revision.
pub fn signed(header: ResponseHeader, mut response: WatchResponse) -> WatchResponse {
    response.header =
        Some(ResponseHeader { revision: response.header.unwrap_or_default().revision, ..header });
    response
}

pub fn refusal(cancel_reason: String, revision: Revision) -> WatchResponse {
    WatchResponse {
        created: true,
        canceled: true,
        cancel_reason,
        ..response(WatchId::NONE, revision)
    }
}

/// etcd leaves the revision out of this header.
pub fn compaction_notice(id: WatchId, oldest: Revision) -> WatchResponse {
    WatchResponse { canceled: true, compact_revision: oldest.0, ..response(id, Revision(0)) }
}

/// The events in as few responses as stay under `limit`.
pub fn fragments(
    id: WatchId,
    revision: Revision,
    mut events: Vec<Event>,
    limit: Option<usize>,
) -> impl Iterator<Item = WatchResponse> {
    std::iter::from_fn(move || {
        let rest = limit
            .filter(|_| events.len() > 1)
            .map(|limit| events.split_off(fitting(&events, limit)));
        let own = std::mem::replace(&mut events, rest.unwrap_or_default());
        let fragment = !events.is_empty();
        (!own.is_empty()).then(|| WatchResponse { events: own, fragment, ..response(id, revision) })
    })
}

/// How many of the events make a response smaller than `limit`. At least one.
fn fitting(events: &[Event], limit: usize) -> usize {
    let mut bytes = OVERHEAD_BYTES;
    let fits = |event: &&Event| {
        bytes += prost::encoding::message::encoded_len(11, *event);
        bytes < limit
    };
    events.iter().take_while(fits).count().max(1)
}
