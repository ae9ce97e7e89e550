//! What the log writer receives from the archiver.

use quorate_model::LogIndex;
use quorate_proto::quorate::LogEntry;
use quorate_runtime::one_way;

use crate::Reply;

pub enum ArchiveRequest {
    /// The entries after this one are not backed up yet, so the log keeps them as far as it can.
    Retain(LogIndex),
    /// Asks for some consecutive entries, from this one on. There are none if the log has lost it.
    Read(LogIndex, Reply<Vec<LogEntry>>),
}

one_way!(ArchiveRequest);
