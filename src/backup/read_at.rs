//! A snapshot is read at any offset, from a plain file or from an encrypted temporary one.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use quorate_runtime::encryption::ScratchFile;

pub trait ReadAt: Send + Sync {
    fn length(&self) -> io::Result<u64>;

    fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()>;
}

impl ReadAt for File {
    fn length(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        FileExt::read_exact_at(self, buffer, offset)
    }
}

impl ReadAt for ScratchFile {
    fn length(&self) -> io::Result<u64> {
        Ok(self.bytes())
    }

    fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        Self::read_exact_at(self, buffer, offset)
    }
}
