//! RangeStream: one range, at one revision, in chunks that are read as the client takes them.
//!
//! Nothing is held between chunks, so a slow client costs one chunk. If the revision is compacted
//! meanwhile, the stream ends with that error.

use std::sync::Arc;

use quorate_messages::{Envelope, Error, KeyRange};
use quorate_proto::etcdserverpb::range_request::{SortOrder, SortTarget};
use quorate_proto::etcdserverpb::{RangeRequest, RangeResponse, RangeStreamResponse};
use tonic::codegen::BoxStream;

use super::{Member, validate};

const CHUNK_BYTES: usize = 1 << 20;

pub async fn start(
    member: Arc<Member>,
    envelope: Envelope,
    mut request: RangeRequest,
) -> Result<BoxStream<RangeStreamResponse>, Error> {
    check(&request)?;
    let keys = KeyRange::new(&request.key, &request.range_end);
    member
        .prepare_read(&envelope, request.serializable, |access, caller| access.read(caller, &keys))
        .await?;
    let (current, at) = member
        .read(&envelope, |store| Ok((store.revision(), store.readable(request.revision)?)))?;
    request.revision = at.0;
    let limit = usize::try_from(request.limit).ok().filter(|n| *n > 0).unwrap_or(usize::MAX);
    let mut wanted = if request.count_only { 0 } else { limit };

    Ok(Box::pin(async_stream::try_stream! {
        let mut count = 0;
        loop {
            let rest = request.clone();
            let read = member.read_aside(&envelope, move |s| s.range_chunk(&rest, wanted, CHUNK_BYTES));
            let chunk = read.await?;
            member.permitted(&envelope, |access, caller| access.go_on_reading(caller, &keys))?;
            wanted -= chunk.kvs.len();
            count += chunk.kvs.len() as i64;
            let mut response = RangeResponse { kvs: chunk.kvs, ..Default::default() };
            if let Some(next) = chunk.next {
                request.key = next;
                if wanted > 0 {
                    yield RangeStreamResponse { range_response: Some(response) };
                    continue;
                }
                response.more = !request.count_only;
                let rest = RangeRequest { count_only: true, ..request };
                count += member.read_aside(&envelope, move |store| store.range(&rest)).await?.count;
            }
            (response.header, response.count) = (member.header(current), count);
            yield RangeStreamResponse { range_response: Some(response) };
            break;
        }
    }))
}

fn check(request: &RangeRequest) -> Result<(), Error> {
    validate::range(request)?;
    if request.sort_target() != SortTarget::Key || request.sort_order() == SortOrder::Descend {
        Err(Error::StreamSorted)
    } else if request.has_filters() {
        Err(Error::StreamFiltered)
    } else {
        Ok(())
    }
}
