//! `quorate defrag`, for the data directory of a member that is stopped.

use std::path::Path;
use std::process::ExitCode;

use quorate_mvcc_store as store;
use tracing::level_filters::LevelFilter;

use super::{CommandResult, KeyFlag, output, progress};
use crate::node::offline;

pub fn run(data_dir: &Path, keys: &KeyFlag) -> CommandResult {
    // Opening may upgrade the file, and must say so.
    crate::telemetry::log_on_stderr(LevelFilter::INFO);
    let (files, _lock) = offline::open_database(data_dir, &keys.read()?)?;
    let size = || files.current().map(|database| database.size()).unwrap_or_default();
    let before = size();
    let bar = progress::bar("Defragmenting", before.used_bytes);
    store::defragment(files.clone(), move |copied| bar.set_position(copied))?;
    let [before, after] = [before, size()].map(|size| output::size(size.file_bytes));
    tracing::info!(path = %data_dir.display(), before, after, "finished defragmenting directory");
    Ok(ExitCode::SUCCESS)
}
