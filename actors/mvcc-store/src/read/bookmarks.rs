//! Every page of a list reports how many keys remain, and counting them costs more than the page.
//! A revision's keys never change, so each page leaves the count for the one that will follow it.

use std::collections::VecDeque;
use std::sync::{Mutex, PoisonError};

use quorate_messages::Revision;
use quorate_proto::etcdserverpb::{RangeRequest, RangeResponse};

/// How many lists may be under way before the oldest has to count again.
const KEPT: usize = 256;
const KEY_BYTES_MAX: usize = 4 << 10;

#[derive(Default)]
pub struct Bookmarks(Mutex<VecDeque<Bookmark>>);

struct Bookmark {
    at: Revision,
    key: Vec<u8>,
    range_end: Vec<u8>,
    count: i64,
}

impl Bookmarks {
    /// How many keys the request's range holds, if that is known.
    pub fn take(&self, request: &RangeRequest, at: Revision) -> Option<i64> {
        let mut all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let fits = |mark: &Bookmark| {
            mark.at == at && mark.key == request.key && mark.range_end == request.range_end
        };
        let place = all.iter().position(fits)?;
        all.remove(place).map(|mark| mark.count)
    }

    /// The page must hold the first keys of the range, with none left out.
    pub fn leave(&self, request: &RangeRequest, at: Revision, page: &RangeResponse) {
        let Some(last) = page.kvs.last().map(|kv| kv.fields().key) else { return };
        if page.more && last.len() + request.range_end.len() <= KEY_BYTES_MAX {
            let (key, range_end) = ([last, &[0]].concat(), request.range_end.to_vec());
            let mut all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
            all.truncate(KEPT - 1);
            all.push_front(Bookmark {
                at,
                key,
                range_end,
                count: page.count - page.kvs.len() as i64,
            });
        }
    }
}
