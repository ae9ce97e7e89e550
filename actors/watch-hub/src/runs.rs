//! Encodes events into *runs*: consecutive events of one revision and one type, as the bytes of a
//! `WatchResponse`'s `events` field. A response is a few fields of its own and then shared runs, so an
//! event is encoded once however many watch it.
//!
//! A large revision is cut into runs of about 16 KiB. The hash of a key decides whether a run ends
//! there, as in content-defined chunking, so the cuts do not depend on where a range begins:
//!
//! ```text
//! deleted keys       a b c│d e f g│h i│j k l
//! watcher of b..l      b c│d e f g│h i│j k
//! watcher of c..m        c│d e f g│h i│j k l
//! ```
//!
//! Watchers of ranges that merely overlap thus get equal runs but for their first and last, and the
//! [`Pool`] keeps one copy of each.

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Buf;
use prost::encoding::{self, WireType};
use quorate_messages::watch::{Change, EventRun};
use quorate_model::Revision;
use quorate_proto::KeyValueFields;
use quorate_proto::mvccpb::event::EventType;
use quorate_runtime::checksum::crc32c;

use crate::Pool;

/// The numbers of `WatchResponse.events`, and of an `Event`'s fields.
pub const EVENTS_FIELD: u32 = 11;
const TYPE_FIELD: u32 = 1;
const KV_FIELD: u32 = 2;
const PREV_KV_FIELD: u32 = 3;

const RUN_BYTES_MEAN: usize = 16 << 10;
/// A run that has reached this ends, whatever its keys.
const RUN_BYTES_MAX: usize = 8 * RUN_BYTES_MEAN;

/// An event whose `KeyValue`s are still encoded.
#[derive(Clone, Copy, Default)]
pub struct RawEvent<'a> {
    pub deleted: bool,
    pub kv: &'a [u8],
    pub prev_kv: Option<&'a [u8]>,
}

impl<'a> RawEvent<'a> {
    fn of(change: &'a Change, with_previous: bool) -> Self {
        // A key that was deleted and put again within one revision counts as new.
        let with_previous = with_previous && change.current.fields().version != 1;
        let previous = change.previous.as_ref().filter(|_| with_previous);
        let (kv, prev_kv) = (change.current.encoded(), previous.map(|kv| &kv.encoded()[..]));
        Self { deleted: change.deleted, kv, prev_kv }
    }

    /// Reads an encoded `Event`. `None` if it is malformed.
    pub fn parse(mut rest: &'a [u8]) -> Option<Self> {
        let mut event = Self::default();
        while !rest.is_empty() {
            match encoding::decode_key(&mut rest).ok()? {
                (TYPE_FIELD, WireType::Varint) => {
                    let kind = encoding::decode_varint(&mut rest).ok()?;
                    event.deleted = kind == EventType::Delete as u64;
                }
                (KV_FIELD, WireType::LengthDelimited) => event.kv = take_delimited(&mut rest)?,
                (PREV_KV_FIELD, WireType::LengthDelimited) => {
                    event.prev_kv = Some(take_delimited(&mut rest)?);
                }
                (number, wire_type) => {
                    encoding::skip_field(wire_type, number, &mut rest, Default::default()).ok()?;
                }
            }
        }
        Some(event)
    }

    fn fields_len(self) -> usize {
        let previous = self.prev_kv.map_or(0, |previous| delimited_len(previous.len()));
        2 * usize::from(self.deleted) + delimited_len(self.kv.len()) + previous
    }

    fn encoded_len(self) -> usize {
        delimited_len(self.fields_len())
    }

    fn encode(self, out: &mut Vec<u8>) {
        let begin = |number, length: usize, out: &mut Vec<u8>| {
            encoding::encode_key(number, WireType::LengthDelimited, out);
            encoding::encode_varint(length as u64, out);
        };
        begin(EVENTS_FIELD, self.fields_len(), out);
        if self.deleted {
            encoding::int32::encode(TYPE_FIELD, &(EventType::Delete as i32), out);
        }
        begin(KV_FIELD, self.kv.len(), out);
        out.extend_from_slice(self.kv);
        if let Some(previous) = self.prev_kv {
            begin(PREV_KV_FIELD, previous.len(), out);
            out.extend_from_slice(previous);
        }
    }

    /// Whether a run that has `run_bytes` with this event ends here. Its key's hash decides, with
    /// a chance in proportion to its size.
    fn ends_run(self, run_bytes: usize) -> bool {
        let checksum = crc32c(KeyValueFields::parse(self.kv).key);
        // A CRC is linear, so those of numbered keys need mixing.
        let hash = (checksum.wrapping_mul(0x9e37_79b1) >> 16) as usize;
        hash % RUN_BYTES_MEAN < self.encoded_len() || run_bytes >= RUN_BYTES_MAX
    }
}

/// Each of these fields has a key of one byte.
fn delimited_len(length: usize) -> usize {
    1 + encoding::encoded_len_varint(length as u64) + length
}

fn take_delimited<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = encoding::decode_varint(rest).ok()?;
    rest.split_off(..usize::try_from(length).ok()?)
}

/// Takes from the front of a run the events that together are smaller than `limit`, and the first
/// in any case if `at_least_one`.
pub(crate) fn split_to(run: &mut EventRun, limit: usize, at_least_one: bool) -> EventRun {
    let (mut rest, mut count, mut bytes) = (&run.encoded[..], 0, 0);
    while rest.try_get_u8().is_ok() && take_delimited(&mut rest).is_some() {
        let end = run.encoded.len() - rest.len();
        if end >= limit && !(at_least_one && count == 0) {
            break;
        }
        (count, bytes) = (count + 1, end);
    }
    run.count -= count;
    EventRun { count, encoded: run.encoded.split_to(bytes), ..*run }
}

/// Makes runs of events that arrive one by one.
pub struct RunBuilder {
    pool: Pool,
    runs: Vec<EventRun>,
    /// Of the run under way: its revision and whether it deletes, its events' count and bytes.
    kind: (Revision, bool),
    count: u32,
    encoded: Vec<u8>,
}

impl RunBuilder {
    pub fn new(pool: Pool) -> Self {
        Self { pool, runs: Vec::new(), kind: Default::default(), count: 0, encoded: Vec::new() }
    }

    pub fn push(&mut self, revision: Revision, event: RawEvent<'_>) {
        if self.kind != (revision, event.deleted) {
            self.end_run();
            self.kind = (revision, event.deleted);
        }
        self.encoded.reserve(event.encoded_len());
        event.encode(&mut self.encoded);
        self.count += 1;
        if event.ends_run(self.encoded.len()) {
            self.end_run();
        }
    }

    pub fn take(&mut self) -> Vec<EventRun> {
        self.end_run();
        std::mem::take(&mut self.runs)
    }

    fn end_run(&mut self) {
        if self.count > 0 {
            let ((revision, deleted), count) = (self.kind, std::mem::take(&mut self.count));
            let encoded = self.pool.intern(std::mem::take(&mut self.encoded));
            self.runs.push(EventRun { revision, deleted, count, encoded });
        }
    }
}

/// Makes the runs for any part of some changes that have one revision and one type. Each is encoded
/// when it is first asked for, and only then.
pub(crate) struct RunCache<'a> {
    changes: &'a [Change],
    with_previous: bool,
    pool: &'a Pool,
    /// The places of the changes that begin a run, but for the first.
    cuts: Option<Vec<usize>>,
    made: BTreeMap<(usize, usize), EventRun>,
}

impl<'a> RunCache<'a> {
    pub fn new(changes: &'a [Change], with_previous: bool, pool: &'a Pool) -> Self {
        Self { changes, with_previous, pool, cuts: None, made: BTreeMap::new() }
    }

    /// The part must not be empty.
    pub fn append(&mut self, part: Range<usize>, out: &mut Vec<EventRun>) {
        let (changes, with_previous, pool) = (self.changes, self.with_previous, self.pool);
        let events = |part: Range<usize>| {
            changes[part].iter().map(|change| RawEvent::of(change, with_previous))
        };
        let mut inner_cuts: &[usize] = &[];
        if part.len() > 1 {
            let cuts = self.cuts.get_or_insert_with(|| cuts(events(0..changes.len())));
            let first = cuts.partition_point(|cut| *cut <= part.start);
            inner_cuts = &cuts[first..cuts.partition_point(|cut| *cut < part.end)];
        }
        if out.is_empty() {
            // Most responses have one run, and a first push would make room for four.
            out.reserve_exact(inner_cuts.len() + 1);
        }
        let mut start = part.start;
        for &end in inner_cuts.iter().chain([&part.end]) {
            let run = self.made.entry((start, end)).or_insert_with(|| {
                let length = events(start..end).map(RawEvent::encoded_len).sum();
                let mut encoded = Vec::with_capacity(length);
                events(start..end).for_each(|event| event.encode(&mut encoded));
                let (Change { revision, deleted, .. }, count) = (&changes[start], end - start);
                let encoded = pool.intern(encoded);
                EventRun { revision: *revision, deleted: *deleted, count: count as u32, encoded }
            });
            out.push(run.clone());
            start = end;
        }
    }
}

fn cuts<'a>(events: impl Iterator<Item = RawEvent<'a>>) -> Vec<usize> {
    let (mut cuts, mut run_bytes) = (Vec::new(), 0);
    for (place, event) in events.enumerate() {
        run_bytes += event.encoded_len();
        if event.ends_run(run_bytes) {
            cuts.push(place + 1);
            run_bytes = 0;
        }
    }
    cuts
}

#[cfg(test)]
mod tests {
    use prost::Message;
    use quorate_proto::etcdserverpb::WatchResponse;
    use quorate_proto::mvccpb::Event;

    use super::*;

    #[test]
    fn events_are_parsed_and_encoded_as_prost_does() {
        let kv = |length| {
            KeyValueFields { key: b"k", value: &vec![7; length], ..Default::default() }.encode()
        };
        let (mut events, mut builder) = (Vec::new(), RunBuilder::new(Pool::default()));
        for length in (0..140).chain([20_000]) {
            for (kind, prev_kv) in [(0, None), (0, Some(kv(1))), (1, None), (1, Some(kv(length)))] {
                let event = Event { r#type: kind, kv: Some(kv(length)), prev_kv };
                let encoded = event.encode_to_vec();
                assert!(RawEvent::parse(&encoded[..encoded.len() - 1]).is_none());
                builder.push(Revision(2), RawEvent::parse(&encoded).unwrap());
                events.push(event);
            }
        }
        let encoded: Vec<u8> = builder.take().into_iter().flat_map(|run| run.encoded).collect();
        assert!(encoded == WatchResponse { events, ..Default::default() }.encode_to_vec());
    }
}
