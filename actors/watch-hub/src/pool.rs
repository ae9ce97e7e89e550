//! Interns encoded runs: it keeps one copy of equal buffers, for as long as anybody holds it.
//!
//! Watchers come to the same large revision at different times, and in the proxy on different streams.
//! Each time its events are encoded again, and the pool finds the bytes by their checksum and length:
//!
//! ```text
//! watcher 1   intern(run)   no entry: keeps the buffer, and a weak reference to it
//! watcher 2   intern(run)   an entry with equal bytes: returns that buffer, and frees the new one
//! both have been sent it    the buffer is freed, and removes its entry
//! ```

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use bytes::Bytes;
use quorate_runtime::checksum::crc32c;

/// A smaller buffer is not worth its entry.
const POOLED_BYTES_MIN: usize = 1 << 10;

/// A buffer's checksum and length.
type Digest = (u32, usize);

#[derive(Clone, Default)]
pub struct Pool(Arc<BufferTable>);

#[derive(Default)]
struct BufferTable {
    buffers: Mutex<BTreeMap<Digest, Weak<PooledBuffer>>>,
    bytes: AtomicUsize,
}

struct PooledBuffer {
    bytes: Box<[u8]>,
    digest: Digest,
    pool: Pool,
}

struct BufferOwner(Arc<PooledBuffer>);

impl AsRef<[u8]> for BufferOwner {
    fn as_ref(&self) -> &[u8] {
        &self.0.bytes
    }
}

impl Pool {
    /// The memory that its buffers take.
    pub fn bytes(&self) -> usize {
        self.0.bytes.load(Relaxed)
    }

    /// How much of a buffer that came from a pool counts towards [`Self::bytes`].
    pub fn pooled_bytes(buffer: &[u8]) -> usize {
        if buffer.len() < POOLED_BYTES_MIN { 0 } else { buffer.len() }
    }

    pub fn intern(&self, bytes: Vec<u8>) -> Bytes {
        if Self::pooled_bytes(&bytes) == 0 {
            return bytes.into_boxed_slice().into();
        }
        let digest = (crc32c(&bytes), bytes.len());
        // The lock is released here, since dropping a buffer takes it.
        let found = self.buffers().get(&digest).and_then(Weak::upgrade);
        let buffer = found.filter(|found| found.bytes[..] == bytes[..]).unwrap_or_else(|| {
            self.0.bytes.fetch_add(bytes.len(), Relaxed);
            let buffer = Arc::new(PooledBuffer { bytes: bytes.into(), digest, pool: self.clone() });
            self.buffers().insert(digest, Arc::downgrade(&buffer));
            buffer
        });
        Bytes::from_owner(BufferOwner(buffer))
    }

    fn buffers(&self) -> MutexGuard<'_, BTreeMap<Digest, Weak<PooledBuffer>>> {
        self.0.buffers.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for PooledBuffer {
    fn drop(&mut self) {
        self.pool.0.bytes.fetch_sub(self.bytes.len(), Relaxed);
        let mut buffers = self.pool.buffers();
        // Another buffer with this digest may have taken the entry.
        if buffers.get(&self.digest).is_some_and(|entry| entry.strong_count() == 0) {
            buffers.remove(&self.digest);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_buffers_are_kept_once_and_until_the_last_slice_is_gone() {
        let pool = Pool::default();
        let [first, same, other] = [1, 1, 2].map(|byte| pool.intern(vec![byte; 5000]));
        assert_eq!((first.as_ptr(), pool.bytes()), (same.as_ptr(), 10_000));
        let slice = same.slice(..1);
        drop((first, same, other));
        assert_eq!(pool.bytes(), 5000);
        drop(slice);
        assert_eq!((pool.bytes(), pool.buffers().len()), (0, 0));
    }

    #[test]
    fn buffers_with_one_checksum_keep_their_own_bytes() {
        // Bytes that end in their own checksum all have the same one.
        let [one, other] = [1, 2].map(|byte| {
            let bytes = vec![byte; 5000];
            [&bytes[..], &crc32c(&bytes).to_le_bytes()].concat()
        });
        assert_eq!(crc32c(&one), crc32c(&other));
        let pool = Pool::default();
        let kept = [&one, &other].map(|bytes| pool.intern(bytes.clone()));
        assert!(kept[0] == one && kept[1] == other);
        drop(kept);
        assert_eq!((pool.bytes(), pool.buffers().len()), (0, 0));
    }
}
