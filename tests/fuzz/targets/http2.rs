#![no_main]

#[path = "../../../src/net/http2"]
mod http2 {
    pub mod authority;
    mod hpack;
}

/// What h2 is given of frames that arrive in reads of this size, unless they are refused.
fn filtered(frames: &[u8], read_bytes: usize) -> Option<Vec<u8>> {
    let (mut filter, mut all) = (http2::authority::AuthorityFilter::default(), Vec::new());
    for read in frames.chunks(read_bytes) {
        let mut ready = Vec::new();
        all.extend(&read[..filter.pass(read, &mut ready).ok()?]);
        all.extend(ready);
    }
    Some(all)
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let [read_bytes, frames @ ..] = data else { return };
    let Some(once) = filtered(frames, usize::from(*read_bytes) + 1) else { return };
    assert!(once.len() <= frames.len());
    assert_eq!(filtered(&once, once.len() + 1), Some(once), "something was left to remove");
});
