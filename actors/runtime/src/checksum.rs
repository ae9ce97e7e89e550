//! CRC-32C, which guards the log, the database's blocks, peers' frames and backups, and is etcd's hash.

use crc_fast::{CrcAlgorithm, Digest};

pub fn crc32c(bytes: &[u8]) -> u32 {
    crc_fast::crc32_iscsi(bytes)
}

/// The checksum of what `before` is the checksum of, followed by these bytes.
pub fn crc32c_append(before: u32, bytes: &[u8]) -> u32 {
    let mut digest = Digest::new_with_init_state(CrcAlgorithm::Crc32Iscsi, (!before).into());
    digest.update(bytes);
    digest.finalize() as u32
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bit_by_bit(bytes: &[u8]) -> u32 {
        let shift = |crc: u32, _| crc >> 1 ^ if crc & 1 == 1 { 0x82f6_3b78 } else { 0 };
        !bytes.iter().fold(!0, |crc, byte| (0..8).fold(crc ^ u32::from(*byte), shift))
    }

    #[test]
    fn every_length_and_alignment_gives_the_checksum_of_the_definition() {
        assert_eq!(crc32c(b"123456789"), 0xe306_9283);
        let bytes = Vec::from_iter((0..70_100u32).map(|n| (n.wrapping_mul(n) >> 3) as u8));
        for length in (0..1200).chain([4096, 8191, 70_000]) {
            let part = &bytes[length % 67..][..length];
            let (first, rest) = part.split_at(length / 3);
            assert_eq!([crc32c(part), crc32c_append(crc32c(first), rest)], [bit_by_bit(part); 2]);
        }
    }
}
