//! The two kinds of object.
//!
//! A segment is one zstd frame with a checksum. A full backup is a skippable frame with its header and
//! that header's CRC-32C, and then a frame with etcd's snapshot file. So `zstd -d` makes a file of it
//! that etcdutl restores.

use std::io::{self, BufRead, Read, Write};

use prost::Message;
use quorate_proto::quorate::{ArchivedSegment, FullBackupHeader};
use quorate_runtime::checksum::crc32c;

use crate::catalog::SegmentObject;

const FORMAT: u32 = 1;
/// The fastest. The next ones take twice the time for a tenth of the size.
const ZSTD_LEVEL: i32 = 1;
const SKIPPABLE_FRAME: u32 = 0x184D_2A50;
/// Above any segment, which is cut at a smaller size and may then end with the largest entry.
const SEGMENT_BYTES_MAX: u64 = 256 << 20;

fn compressing<W: Write>(out: W) -> io::Result<zstd::Encoder<'static, W>> {
    let mut encoder = zstd::Encoder::new(out, ZSTD_LEVEL)?;
    encoder.include_checksum(true).map(|()| encoder)
}

fn check_origin(format: u32, found: &str, history: &str) -> io::Result<()> {
    if format != FORMAT {
        return Err(io::Error::other(format!(
            "it has format {format}, which a later release wrote"
        )));
    }
    if found == history { Ok(()) } else { Err(io::Error::other("it is of another history")) }
}

pub fn encode_segment(segment: ArchivedSegment) -> io::Result<Vec<u8>> {
    let mut encoder = compressing(Vec::new())?;
    encoder.write_all(&ArchivedSegment { format: FORMAT, ..segment }.encode_to_vec())?;
    encoder.finish()
}

/// Fails unless it is whole, and holds what its name says.
pub fn decode_segment(
    object: impl BufRead,
    history: &str,
    name: SegmentObject,
) -> io::Result<ArchivedSegment> {
    let mut encoded = Vec::new();
    zstd::Decoder::with_buffer(object)?.take(SEGMENT_BYTES_MAX).read_to_end(&mut encoded)?;
    let segment = ArchivedSegment::decode(bytes::Bytes::from(encoded))?;
    if !segment.entries.iter().map(|entry| entry.index).eq(name.first.0..=name.end.index.0)
        || segment.check.is_some_and(|check| check.revision != name.end.revision.0)
    {
        return Err(io::Error::other("it does not hold what its name says"));
    }
    check_origin(segment.format, &segment.history, history).map(|()| segment)
}

pub fn write_full(
    header: FullBackupHeader,
    out: &mut dyn Write,
    write_snapshot: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> io::Result<()> {
    let mut header = FullBackupHeader { format: FORMAT, ..header }.encode_to_vec();
    header.extend(crc32c(&header).to_le_bytes());
    let length = u32::try_from(header.len()).map_err(io::Error::other)?;
    out.write_all([SKIPPABLE_FRAME.to_le_bytes(), length.to_le_bytes()].as_flattened())?;
    out.write_all(&header)?;
    let mut encoder = compressing(out)?;
    write_snapshot(&mut encoder)?;
    encoder.finish()?.flush()
}

/// Returns the header, and writes the snapshot to `out`.
pub fn read_full(
    mut object: impl Read,
    history: &str,
    out: &mut dyn Write,
) -> io::Result<FullBackupHeader> {
    let (mut start, mut header) = ([[0; 4]; 2], Vec::new());
    object.read_exact(start.as_flattened_mut())?;
    let [mark, length] = start.map(u32::from_le_bytes);
    object.by_ref().take(length.into()).read_to_end(&mut header)?;
    let whole = header
        .split_last_chunk()
        .filter(|(header, crc)| mark == SKIPPABLE_FRAME && crc32c(header).to_le_bytes() == **crc);
    let (header, _) = whole.ok_or_else(|| io::Error::other("its header fails its checksum"))?;
    let header = FullBackupHeader::decode(header)?;
    check_origin(header.format, &header.history, history)?;
    zstd::stream::copy_decode(object, out).map(|()| header)
}

#[cfg(test)]
mod tests {
    use quorate_model::LogIndex;
    use quorate_proto::quorate::LogEntry;

    use super::*;
    use crate::catalog::tests::at;

    /// The object cut at each length, and with each byte changed.
    fn damages(object: &[u8]) -> impl Iterator<Item = Vec<u8>> {
        let changed = |at: usize| [&object[..at], &[object[at] ^ 0x21], &object[at + 1..]].concat();
        (0..object.len()).flat_map(move |at| [object[..at].to_vec(), changed(at)])
    }

    #[test]
    fn a_segment_is_read_as_it_was_written_or_not_at_all() {
        let entry = |index| LogEntry { index, data: "abcabcabc".into(), ..Default::default() };
        let segment = ArchivedSegment {
            history: "h".into(),
            entries: vec![entry(4), entry(5)],
            ..Default::default()
        };
        let (object, name) =
            (encode_segment(segment).unwrap(), SegmentObject { first: LogIndex(4), end: at(5) });
        let read = decode_segment(&object[..], "h", name).unwrap();
        assert_eq!(read.entries, [entry(4), entry(5)]);
        for damaged in damages(&object) {
            assert!(decode_segment(&damaged[..], "h", name).ok().is_none_or(|found| found == read));
        }
        assert!(decode_segment(&object[..], "other", name).is_err());
        assert!(decode_segment(&object[..], "h", SegmentObject { end: at(6), ..name }).is_err());
    }

    #[test]
    fn a_full_backup_is_plain_zstd_to_other_programs() {
        let (mut object, header) =
            (Vec::new(), FullBackupHeader { history: "h".into(), hash: 7, ..Default::default() });
        write_full(header, &mut object, |out| out.write_all(b"snapshot")).unwrap();
        assert_eq!(zstd::decode_all(&object[..]).unwrap(), b"snapshot");
        let read = |object: &[u8]| {
            let mut snapshot = Vec::new();
            read_full(object, "h", &mut snapshot).ok().map(|header| (header.hash, snapshot))
        };
        assert_eq!(read(&object), Some((7, b"snapshot".to_vec())));
        assert!(
            damages(&object)
                .all(|damaged| read(&damaged).is_none_or(|found| Some(found) == read(&object)))
        );
    }
}
