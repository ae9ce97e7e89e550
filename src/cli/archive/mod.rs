//! `quorate backup list` and `verify`, and how any command gets a moment out of a continuous backup.

mod goal;
mod list;
mod rebuild;
mod source;
mod verify;

use super::output::Format;
use super::{CommandResult, KeyFlag};

pub use goal::{GoalFlags, show_time};
pub use rebuild::{Rebuilt, rebuild};
pub use source::ArchiveSource;

#[derive(clap::Subcommand)]
pub enum BackupCommand {
    /// Shows the moments that a continuous backup can restore
    List {
        /// As --backup-url has it
        url: String,
    },
    /// Rebuilds the latest moment in the temporary directory, and checks it against the cluster's hashes
    Verify {
        /// As --backup-url has it
        url: String,
        /// Which history, if the URL has several
        #[arg(long)]
        history: Option<String>,
        #[command(flatten)]
        keys: KeyFlag,
    },
}

impl BackupCommand {
    pub fn run(self, format: Format) -> CommandResult {
        match self {
            Self::List { url } => list::run(&url, format),
            Self::Verify { url, history, keys } => {
                verify::run(&url, &keys.read()?, history.as_deref(), format)
            }
        }
    }
}
