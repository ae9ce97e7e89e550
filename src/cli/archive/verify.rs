//! `quorate backup verify`.

use quorate_archiver::Goal;
use quorate_model::Revision;
use quorate_runtime::encryption::Keyring;

use super::{ArchiveSource, rebuild, show_time};
use crate::cli::CommandResult;
use crate::cli::output::{self, Field, Format};
use crate::cli::progress::Interruption;

pub fn run(url: &str, keys: &Keyring, history: Option<&str>, format: Format) -> CommandResult {
    let interruption = Interruption::listen()?;
    let rebuilt = rebuild(&ArchiveSource::open(url, &interruption)?, keys, history, Goal::Latest)?;
    if !rebuilt.passed_over.is_empty() {
        return Err(
            "the latest moment can be restored, but only from an earlier full backup".into()
        );
    }
    let (hash, revision) = (rebuilt.store.hash_kv(Revision(0))?.hash, rebuilt.store.revision().0);
    let time = show_time(rebuilt.unix_ms);
    Ok(output::print(&match format {
        Format::Simple => format!(
            "The backup is sound up to revision {revision} ({time}), where the hash is {hash}.\n"
        ),
        _ => output::record(
            &[
                Field::new(["REVISION", "revision", "Revision"], revision),
                Field::new(["TIME", "time", "Time"], time),
                Field::new(["HASH", "hash", "Hash"], hash),
            ],
            format,
        ),
    }))
}
