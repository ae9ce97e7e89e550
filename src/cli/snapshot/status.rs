//! `quorate snapshot status`.

use std::path::Path;

use crate::backup::{BackupFile, Summary};
use crate::cli::output::{self, Field, Format, about};
use crate::cli::progress::Interruption;
use crate::cli::{CommandResult, KeyFlag};

pub fn status(file: &Path, keys: &KeyFlag, format: Format) -> CommandResult {
    let (keys, interruption) = (keys.read()?, Interruption::listen()?);
    let summarize = || {
        let source = BackupFile::open(file, &keys)?;
        source.check_hash(&interruption.stage("Checking", source.bytes()))?;
        Summary::of(source.buckets(), &interruption.stage("Reading", source.bytes()))
            .map(|found| (found, source.bytes()))
    };
    let (Summary { hash, revision, keys, version }, bytes) =
        summarize().map_err(|error| about(file, error))?;
    let fields = [
        Field::new(["HASH", "hash", "Hash"], hash).shown_as(format!("{hash:x}")),
        Field::new(["REVISION", "revision", "Revision"], revision),
        Field::new(["TOTAL KEYS", "totalKey", "Keys"], keys),
        Field::new(["TOTAL SIZE", "totalSize", "Size"], bytes).shown_as(output::size(bytes)),
        Field::new(["VERSION", "version", "Version"], version),
    ];
    Ok(output::print(&output::record(&fields, format)))
}
