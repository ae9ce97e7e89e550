//! The flag of every command that reads or writes stored data.

use std::path::PathBuf;

use quorate_runtime::encryption::Keyring;

use crate::config::key_file;

#[derive(clap::Args)]
pub struct KeyFlag {
    /// The keys, if the data is encrypted: the same file as a member takes
    #[arg(long, value_name = "FILE")]
    pub encryption_key_file: Option<PathBuf>,
}

impl KeyFlag {
    pub fn read(&self) -> Result<Keyring, String> {
        key_file::read(self.encryption_key_file.as_deref())
    }
}
