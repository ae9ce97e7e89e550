//! Encryption of the log: a frame's payload is a sealed record, and then an end mark.
//!
//! A record's place is the data directory's id, the segment and the offset, so a frame opens only where
//! it was written. Each segment has a data key of its own, and a new one after each start.
//!
//! A start rewrites the segments that have another key than the current one, each in one atomic step. It
//! encrypts from the newest and decrypts from the oldest. So wherever a crash comes, no frame in the clear
//! follows an encrypted one, and one that does has been forged.

use std::ops::Range;

use bytes::Bytes;
use quorate_runtime::encryption::{Altered, EncryptionKey, KeyId, Keyring, Sealer};

use super::frame::{self, END_MARK, FramePlace, ParsedFrame};
use super::{Log, LogError, LogFiles, io_error, write_error};

/// The default encrypts nothing.
#[derive(Clone, Default)]
pub struct LogKeys {
    pub keyring: Keyring,
    pub data_dir_id: u64,
}

impl LogKeys {
    fn place(&self, FramePlace { segment, offset }: FramePlace) -> [[u8; 8]; 4] {
        [*b"logframe", self.data_dir_id.to_be_bytes(), segment.to_be_bytes(), offset.to_be_bytes()]
    }

    pub(super) fn sealer(&self) -> Option<Sealer> {
        self.keyring.current().map(EncryptionKey::sealer)
    }

    /// Appends a frame whose payload holds what `write` appends.
    pub(super) fn frame(
        &self,
        sealer: &mut Option<Sealer>,
        place: FramePlace,
        out: &mut Vec<u8>,
        write: impl FnOnce(&mut Vec<u8>),
    ) {
        frame::encode(place, out, |out| match sealer {
            Some(sealer) => {
                sealer.seal(self.place(place).as_flattened(), out, write);
                out.push(END_MARK);
            }
            None => write(out),
        });
    }

    fn key_of(
        &self,
        files: &dyn LogFiles,
        segment: u64,
        payload: &[u8],
    ) -> Result<Option<&EncryptionKey>, LogError> {
        let found = self.keyring.find(KeyId::of_record(payload));
        found.map_err(|source| LogError::Key { file: files.name(segment), source })
    }

    /// Fails if a segment's first frame needs a key that is not here. It writes nothing, and leaves every
    /// other fault for [`Log::open`] to find.
    pub fn check(&self, files: &dyn LogFiles) -> Result<(), LogError> {
        for segment in files.list().unwrap_or_default() {
            if let Some(payload) = first_payload(files, segment) {
                self.key_of(files, segment, &payload)?;
            }
        }
        Ok(())
    }
}

fn first_payload(files: &dyn LogFiles, segment: u64) -> Option<Vec<u8>> {
    let header = files.read(segment, 0..frame::HEADER_BYTES as u64).ok()?;
    let ParsedFrame::Broken { end } = frame::at(segment, &header, 0) else { return None };
    let whole = files.read(segment, 0..files.extent(segment).ok()?.length.min(end as u64)).ok()?;
    let ParsedFrame::Whole { payload } = frame::at(segment, &whole, 0) else { return None };
    Some(whole[payload].to_vec())
}

impl Log {
    /// The encoded batch in a payload that has passed its checksum.
    pub(super) fn plaintext(&self, place: FramePlace, payload: Bytes) -> Result<Bytes, LogError> {
        let Some(key) = self.keys.key_of(&*self.files, place.segment, &payload)? else {
            return Ok(payload);
        };
        let mut record = payload.strip_suffix(&[END_MARK]).unwrap_or_default().to_vec();
        let held: Range<usize> = key
            .open(self.keys.place(place).as_flattened(), &mut record)
            .map_err(|Altered| self.damaged(place, "a frame has been altered"))?;
        Ok(Bytes::from(record).slice(held))
    }

    /// Gives these segments the current key. The log has to be read again afterwards.
    pub(super) fn rekey(&mut self, mut segments: Vec<u64>) -> Result<(), LogError> {
        tracing::info!(files = segments.len(), "rewriting the log for its new encryption setting");
        if self.keys.keyring.current().is_some() {
            segments.reverse();
        }
        segments.into_iter().try_for_each(|segment| self.rekey_segment(segment))
    }

    /// A torn frame at its end is left out. The file grows no shorter, since frames record its length.
    fn rekey_segment(&mut self, segment: u64) -> Result<(), LogError> {
        let extent = self.files.extent(segment).and_then(|extent| {
            Ok((extent.length, Bytes::from(self.files.read(segment, 0..extent.written)?)))
        });
        let (length, old) = extent.map_err(|source| io_error(&*self.files, segment, source))?;
        let (mut new, mut sealer, mut offset) = (Vec::new(), self.keys.sealer(), 0);
        while let ParsedFrame::Whole { payload } = frame::at(segment, &old, offset) {
            let [from, to] =
                [offset, new.len()].map(|at| FramePlace { segment, offset: at as u64 });
            offset = payload.end;
            let batch = self.plaintext(from, old.slice(payload))?;
            self.keys.frame(&mut sealer, to, &mut new, |out| out.extend_from_slice(&batch));
        }
        let replaced = self.files.replace(segment, &new, length.max(new.len() as u64));
        replaced.map_err(|source| write_error(&*self.files, segment, source))
    }
}
