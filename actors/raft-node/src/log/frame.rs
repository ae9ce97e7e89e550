//! One frame: the payload's length and CRC-32C, a CRC-32C of those two and of the frame's place,
//! and then the payload. The three numbers are 32 bits each, little-endian.

use std::ops::Range;

use prost::Message;
use quorate_proto::quorate::LogBatch;

const HEADER_BYTES: usize = 12;

/// Covers the place, so that a frame is valid only where it was written.
fn header_checksum(segment: u64, offset: u64, length_and_checksum: &[u8]) -> [u8; 4] {
    let place =
        crc32c::crc32c_append(crc32c::crc32c(&segment.to_le_bytes()), &offset.to_le_bytes());
    crc32c::crc32c_append(place, length_and_checksum).to_le_bytes()
}

/// `out` must be empty.
pub fn encode(segment: u64, offset: u64, batch: &LogBatch, out: &mut Vec<u8>) {
    out.resize(HEADER_BYTES, 0);
    batch.encode(out).expect("a Vec grows as needed");
    let (header, payload) = out.split_at_mut(HEADER_BYTES);
    let length = u32::try_from(payload.len()).expect("the raft node bounds what is unwritten");
    header[..4].copy_from_slice(&length.to_le_bytes());
    header[4..8].copy_from_slice(&crc32c::crc32c(payload).to_le_bytes());
    let checksum = header_checksum(segment, offset, &header[..8]);
    header[8..].copy_from_slice(&checksum);
}

pub enum Frame {
    Whole {
        payload: Range<usize>,
    },
    /// The header is good, and the payload, which should reach to `end`, is not.
    Broken {
        end: usize,
    },
    Absent,
}

pub fn at(segment: u64, file: &[u8], offset: usize) -> Frame {
    let Some(header) = file.get(offset..offset + HEADER_BYTES) else { return Frame::Absent };
    let length = u32::from_le_bytes([header[0], header[1], header[2], header[3]]) as usize;
    if length == 0 || header[8..] != header_checksum(segment, offset as u64, &header[..8]) {
        return Frame::Absent;
    }
    let payload = offset + HEADER_BYTES..offset + HEADER_BYTES + length;
    match file.get(payload.clone()) {
        Some(bytes) if header[4..8] == crc32c::crc32c(bytes).to_le_bytes() => {
            Frame::Whole { payload }
        }
        _ => Frame::Broken { end: payload.end },
    }
}
