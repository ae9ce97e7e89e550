//! One frame: the payload's length and CRC-32C, a CRC-32C of those two and of the frame's place,
//! and then the payload. The three numbers are 32 bits each, little-endian.

use std::ops::Range;

use prost::Message;
use quorate_proto::quorate::LogBatch;
use quorate_runtime::checksum::{crc32c, crc32c_append};
use quorate_runtime::encryption::RECORD_OVERHEAD_BYTES;

pub const HEADER_BYTES: usize = 12;
/// The segment's length and the end mark, each a tag and a varint.
const TRAILER_BYTES_MAX: usize = 13;
/// The last byte of every payload.
pub const END_MARK: u8 = 127;
/// What a disk writes whole or not at all.
const SECTOR_BYTES: usize = 512;

/// Where a frame begins.
#[derive(Clone, Copy)]
pub struct FramePlace {
    pub segment: u64,
    pub offset: u64,
}

/// Covers the place, so that a frame is valid only where it was written.
fn header_checksum(segment: u64, offset: u64, length_and_checksum: &[u8]) -> [u8; 4] {
    let place = crc32c_append(crc32c(&segment.to_le_bytes()), &offset.to_le_bytes());
    crc32c_append(place, length_and_checksum).to_le_bytes()
}

/// The most that a frame of this batch takes.
pub fn bytes_max(batch: &LogBatch, is_encrypted: bool) -> u64 {
    let sealing = if is_encrypted { RECORD_OVERHEAD_BYTES + size_of_val(&END_MARK) } else { 0 };
    (HEADER_BYTES + batch.encoded_len() + TRAILER_BYTES_MAX + sealing) as u64
}

pub fn encode_batch(batch: &LogBatch, segment_bytes: u64, out: &mut Vec<u8>) {
    let trailer = LogBatch { segment_bytes, end_mark: END_MARK.into(), ..LogBatch::default() };
    // Two concatenated messages decode as one.
    for part in [batch, &trailer] {
        part.encode(out).expect("a Vec grows as needed");
    }
}

/// Appends a frame, whose payload is what `write` appends.
pub fn encode(place: FramePlace, out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len();
    out.extend([0; HEADER_BYTES]);
    write(out);
    let (space, payload) = out[start..].split_at_mut(HEADER_BYTES);
    space.copy_from_slice(&header(place.segment, place.offset, payload));
}

fn header(segment: u64, offset: u64, payload: &[u8]) -> [u8; HEADER_BYTES] {
    let mut header = [0; HEADER_BYTES];
    let length = u32::try_from(payload.len()).expect("the raft node bounds what is unwritten");
    header[..4].copy_from_slice(&length.to_le_bytes());
    header[4..8].copy_from_slice(&crc32c(payload).to_le_bytes());
    let checksum = header_checksum(segment, offset, &header[..8]);
    header[8..].copy_from_slice(&checksum);
    header
}

pub enum ParsedFrame {
    Whole {
        payload: Range<usize>,
    },
    /// The header is good, and the payload, which should reach to `end`, is not.
    Broken {
        end: usize,
    },
    Absent,
}

pub fn at(segment: u64, file: &[u8], offset: usize) -> ParsedFrame {
    within(segment, 0, file, offset)
}

/// As [`at`], given only the `part` of the file that begins at `start`. Places are within the part.
pub fn within(segment: u64, start: u64, part: &[u8], offset: usize) -> ParsedFrame {
    let Some(header) = part.get(offset..offset + HEADER_BYTES) else { return ParsedFrame::Absent };
    let length = u32::from_le_bytes([header[0], header[1], header[2], header[3]]) as usize;
    if length == 0 || header[8..] != header_checksum(segment, start + offset as u64, &header[..8]) {
        return ParsedFrame::Absent;
    }
    let payload = offset + HEADER_BYTES..offset + HEADER_BYTES + length;
    match part.get(payload.clone()) {
        Some(bytes) if header[4..8] == crc32c(bytes).to_le_bytes() => {
            ParsedFrame::Whole { payload }
        }
        _ => ParsedFrame::Broken { end: payload.end },
    }
}

/// Whether the last frame, which is not whole, was written whole and damaged afterwards.
///
/// A frame is written over zeros or past the file's end, and its last byte is never zero. So one
/// that a crash cut short is too short, or has a sector of zeros.
pub fn was_whole(segment: u64, file: &[u8], offset: usize) -> bool {
    let written = file.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1);
    let end = match at(segment, file, offset) {
        ParsedFrame::Broken { end } if end <= written => end,
        ParsedFrame::Absent if offset + HEADER_BYTES < written => {
            // If two of the header's three numbers fit what follows, the third has been damaged.
            let expected = header(segment, offset as u64, &file[offset + HEADER_BYTES..written]);
            let numbers = expected.chunks(4).zip(file[offset..].chunks(4));
            if numbers.filter(|(expected, found)| expected == found).count() < 2 {
                return false;
            }
            written
        }
        _ => return false,
    };
    let (first, rest) =
        file[offset..end].split_at((SECTOR_BYTES - offset % SECTOR_BYTES).min(end - offset));
    let mut sectors = [first].into_iter().chain(rest.chunks(SECTOR_BYTES));
    sectors.all(|sector| sector.iter().any(|byte| *byte != 0))
}
