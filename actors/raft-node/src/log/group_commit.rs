//! The log writer as a state machine. Writes that arrive while the disk is busy are merged, and
//! become one frame and one sync:
//!
//! ```text
//! Write 1          Commit is set, and comes once the mailbox is empty
//! Commit           syncs 1, while 2, 3 and 4 arrive        ─▶ Persisted(1)
//! Write 2, 3, 4    merged; Commit is set
//! Commit           syncs all three                         ─▶ Persisted(4)
//! ```
//!
//! A group that finds the disk full is tried again until there is room, and later writes wait behind it.

use std::time::Duration;

use quorate_messages::archive::ArchiveRequest;
use quorate_model::LogIndex;
use quorate_proto::quorate::{LogBatch, LogEntry, LogRecord};
use quorate_runtime::{TraceContext, one_way};

use super::{AppendCost, Log, LogError};

const FULL_DISK_PAUSE: Duration = Duration::from_millis(250);

#[derive(Debug)]
pub struct LogWrite {
    /// Rises from write to write.
    pub number: u64,
    /// The last is the vote state.
    pub records: Vec<LogRecord>,
    /// The sampled requests among the entries.
    pub traces: Vec<TraceContext>,
}

#[derive(Debug)]
pub enum LogRequest {
    Write(LogWrite),
    /// The entries up to this one are no longer needed.
    Trim(LogIndex),
    /// Asks for entries that have left memory, from this one on.
    Read(LogIndex),
}

/// From the log writer to the raft node.
pub enum LogEvent {
    /// Every write up to this number is durable.
    Persisted(u64),
    /// A write waits for room.
    Full,
    /// The answer to [`LogRequest::Read`].
    Read(Vec<LogEntry>),
}

one_way!(LogEvent);
one_way!(LogRequest => |request, visit| if let LogRequest::Write(write) = request {
    write.traces.iter().copied().for_each(visit);
});

pub enum LogEffect {
    RaftNode(LogEvent),
    /// Call [`GroupCommit::commit`] after this long. Zero means as soon as the mailbox is empty.
    Commit(Duration),
    /// It is only to be measured.
    Synced(WriteGroup, AppendCost),
}

pub struct WriteGroup {
    last_number: u64,
    pub batch: LogBatch,
    pub traces: Vec<TraceContext>,
}

pub struct GroupCommit {
    log: Log,
    next: Option<WriteGroup>,
    /// It takes no more writes. The very same bytes are written again, so a crash meanwhile leaves
    /// only a torn tail.
    waiting_for_room: Option<WriteGroup>,
}

impl GroupCommit {
    pub fn new(log: Log) -> Self {
        Self { log, next: None, waiting_for_room: None }
    }

    pub fn request(&mut self, request: LogRequest) -> Result<Option<LogEffect>, LogError> {
        Ok(match request {
            LogRequest::Write(write) => self.add(write),
            LogRequest::Trim(through) => self.log.trim(through).map(|()| None)?,
            LogRequest::Read(first) => {
                Some(LogEffect::RaftNode(LogEvent::Read(self.log.read_entries(first)?)))
            }
        })
    }

    pub fn serve_archiver(&mut self, request: ArchiveRequest) -> Result<(), LogError> {
        match request {
            ArchiveRequest::Retain(archived) => self.log.retain_after(archived)?,
            ArchiveRequest::Read(first, reply) => reply.send(Ok(self.log.read_entries(first)?)),
        }
        Ok(())
    }

    fn add(&mut self, LogWrite { number, records, traces }: LogWrite) -> Option<LogEffect> {
        if let Some(group) = &mut self.next {
            group.last_number = number;
            group.batch.records.extend(records);
            group.traces.extend(traces);
            return None;
        }
        let batch = LogBatch { records, ..LogBatch::default() };
        self.next = Some(WriteGroup { last_number: number, batch, traces });
        self.waiting_for_room.is_none().then_some(LogEffect::Commit(Duration::ZERO))
    }

    /// Blocks until the group is durable.
    pub fn commit(&mut self) -> Result<Vec<LogEffect>, LogError> {
        let was_full = self.waiting_for_room.is_some();
        let group = self.waiting_for_room.take().or_else(|| self.next.take());
        let group = group.expect("a commit is asked for once for each group");
        match self.log.append(&group.batch) {
            Ok(cost) => {
                if was_full {
                    tracing::info!("the log's disk has room again");
                }
                let persisted = LogEffect::RaftNode(LogEvent::Persisted(group.last_number));
                let mut effects = vec![persisted, LogEffect::Synced(group, cost)];
                effects.extend(self.next.is_some().then_some(LogEffect::Commit(Duration::ZERO)));
                Ok(effects)
            }
            Err(full @ LogError::Full { .. }) => {
                if !was_full {
                    tracing::error!("{full}; waiting for room");
                }
                self.log.drop_retained()?;
                self.waiting_for_room = Some(group);
                Ok(vec![LogEffect::RaftNode(LogEvent::Full), LogEffect::Commit(FULL_DISK_PAUSE)])
            }
            // After a failed sync the kernel may have dropped the pages, so a retry proves nothing.
            Err(error) => Err(error),
        }
    }
}
