//! `quorate hashkv`.

use std::path::Path;

use quorate_model::Revision;

use super::output::{self, Field, Format, about};
use super::{CommandResult, KeyFlag, stored};

pub fn run(file: &Path, revision: i64, keys: &KeyFlag, format: Format) -> CommandResult {
    let hash = stored::read(file, &keys.read()?, |store, _| Ok(store.hash_kv(Revision(revision))?))
        .map_err(|error| about(file, error))?;
    let fields = [
        Field::new(["HASH", "hash", "Hash"], hash.hash),
        Field::new(["HASH REVISION", "hashRevision", "Hash revision"], hash.revision.0),
        Field::new(["COMPACT REVISION", "compactRevision", "Compact revision"], hash.compacted.0),
    ];
    Ok(output::print(&output::record(&fields, format)))
}
