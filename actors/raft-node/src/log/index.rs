//! Finds entries in the log's files, for a follower that needs some which have left memory, and for the
//! continuous backup.

use std::collections::VecDeque;
use std::ops::Range;

use bytes::Bytes;
use quorate_model::LogIndex;
use quorate_proto::quorate::LogEntry;
use quorate_proto::quorate::log_record::Kind;

use super::frame::{self, ParsedFrame};
use super::{FramePlace, Log, LogError, io_error};

/// Whole frames that hold the entries from `first_index` up to the next span's first.
struct FrameSpan {
    first_index: u64,
    segment: u64,
    bytes: Range<u64>,
}

#[derive(Default)]
pub struct EntryIndex {
    /// In the order of their entries. Frames whose entries have all been replaced are in none.
    spans: VecDeque<FrameSpan>,
    last_index: u64,
}

impl EntryIndex {
    /// A span takes frames until it is `stride_bytes` long.
    pub fn add(&mut self, index: u64, segment: u64, frame: &Range<u64>, stride_bytes: u64) {
        let follows = std::mem::replace(&mut self.last_index, index).checked_add(1) == Some(index);
        if let Some(FrameSpan { segment: same, bytes, .. }) = self.spans.back_mut()
            && (follows && *same == segment)
            && (bytes.end == frame.end || bytes.end - bytes.start < stride_bytes)
        {
            return bytes.end = frame.end;
        }
        while self.spans.pop_back_if(|span| span.first_index >= index).is_some() {}
        self.spans.push_back(FrameSpan { first_index: index, segment, bytes: frame.clone() });
    }

    /// The oldest segment is gone.
    pub fn forget(&mut self, segment: u64) {
        while self.spans.pop_front_if(|span| span.segment <= segment).is_some() {}
    }
}

impl Log {
    /// Some consecutive entries, from this one on. None if the log does not hold it.
    pub fn read_entries(&self, LogIndex(first): LogIndex) -> Result<Vec<LogEntry>, LogError> {
        let spans = &self.index.spans;
        let after = spans.partition_point(|span| span.first_index <= first);
        let Some(FrameSpan { segment, bytes, .. }) = after.checked_sub(1).map(|at| &spans[at])
        else {
            return Ok(Vec::new());
        };
        let part = self.files.read(*segment, bytes.clone());
        let part = Bytes::from(part.map_err(|source| io_error(&*self.files, *segment, source))?);

        let (mut entries, mut offset) = (Vec::<LogEntry>::new(), 0);
        while offset < part.len() {
            let place = FramePlace { segment: *segment, offset: bytes.start + offset as u64 };
            let ParsedFrame::Whole { payload } =
                frame::within(*segment, bytes.start, &part, offset)
            else {
                return Err(self.damaged(place, "a frame fails its checksum"));
            };
            offset = payload.end;
            for record in self.decode(place, part.slice(payload))?.records {
                if let Some(Kind::Entry(entry)) = record.kind {
                    entries.truncate(entries.partition_point(|old| old.index < entry.index));
                    entries.push(entry);
                }
            }
        }
        let end = spans.get(after).map_or(u64::MAX, |next| next.first_index);
        entries.retain(|entry| (first..end).contains(&entry.index));
        Ok(entries)
    }
}
