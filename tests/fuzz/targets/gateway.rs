#![no_main]

use std::sync::LazyLock;

use prost_reflect::{DescriptorPool, MessageDescriptor};

#[allow(dead_code, reason = "only the reading is fuzzed")]
#[path = "../../../src/api/gateway/json.rs"]
mod json;

static REQUESTS: LazyLock<Vec<MessageDescriptor>> = LazyLock::new(|| {
    let pool = DescriptorPool::decode(quorate_proto::API_DESCRIPTORS).expect("they are valid");
    pool.all_messages().filter(|message| message.name().ends_with("Request")).collect()
});

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some((which, text)) = data.split_first() else { return };
    let request = &REQUESTS[usize::from(*which) % REQUESTS.len()];
    if let Ok(encoded) = json::to_protobuf(text, request) {
        drop(json::from_protobuf(encoded.into(), request));
    }
});
