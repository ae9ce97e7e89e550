//! `quorate standby`: the commands that move a running cluster to Quorate, and back.

mod feed;
mod leader;
mod promote;
mod status;

use super::CommandResult;
use super::output::Format;

#[derive(clap::Subcommand)]
pub enum StandbyCommand {
    /// Shows the phase, the lag, whether the hashes agree and whether clients still use the source
    Status(Box<status::StatusFlags>),
    /// Fences the source and takes over from it
    Promote(Box<promote::PromoteFlags>),
    /// Keeps an etcd that was restored from this cluster's backup in step, and can hand over to it
    Feed(Box<feed::FeedFlags>),
}

impl StandbyCommand {
    pub fn run(self, format: Format) -> CommandResult {
        match self {
            Self::Status(status) => status.run(format),
            Self::Promote(promote) => promote.run(),
            Self::Feed(feed) => feed.run(),
        }
    }
}
