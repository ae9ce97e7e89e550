#![no_main]

use std::sync::LazyLock;

use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, stream};
use prost_reflect::{DescriptorPool, MessageDescriptor};

#[allow(dead_code, reason = "only the reading is fuzzed")]
#[path = "../../../src/api/gateway/json.rs"]
mod json;
#[allow(dead_code, reason = "a unary call only adds a timeout")]
#[path = "../../../src/api/gateway/requests.rs"]
mod requests;

static REQUESTS: LazyLock<Vec<MessageDescriptor>> = LazyLock::new(|| {
    let pool = DescriptorPool::decode(quorate_proto::API_DESCRIPTORS).expect("they are valid");
    pool.all_messages().filter(|message| message.name().ends_with("Request")).collect()
});

/// The messages in a body that arrives in chunks of this size, up to the first that is refused.
fn frames(body: &[u8], chunk_bytes: usize, request: &MessageDescriptor) -> Vec<Bytes> {
    let chunks: Vec<_> = body.chunks(chunk_bytes).map(Bytes::copy_from_slice).map(Ok).collect();
    let (chunks, request) = (stream::iter(chunks).boxed(), request.clone());
    let messages = requests::JsonMessages::new(chunks, request, usize::MAX, Box::new(drop));
    let accepted = messages.into_frames().filter_map(async |frame| frame.ok());
    accepted.collect().now_or_never().expect("the body never waits")
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let [which, chunk_bytes, body @ ..] = data else { return };
    let request = &REQUESTS[usize::from(*which) % REQUESTS.len()];
    let whole = frames(body, body.len() + 1, request);
    assert_eq!(whole, frames(body, usize::from(*chunk_bytes) + 1, request));
    for frame in whole {
        drop(json::from_protobuf(frame.slice(5..), request));
    }
});
