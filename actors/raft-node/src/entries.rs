//! The untrimmed part of the log, in memory, where raft reads it.

use std::collections::VecDeque;

use quorate_messages::LogIndex;
use quorate_messages::apply::CommittedEntry;
use quorate_proto::quorate::{Cluster, LogEntry, LogPoint};
use raft::eraftpb::{ConfState, Entry, EntryType, HardState, Snapshot};
use raft::{GetEntriesContext, RaftState, StorageError};

use crate::log::RecoveredLog;

pub struct Entries {
    initial: HardState,
    conf: ConfState,
    /// The entry before the first.
    base: LogPoint,
    entries: VecDeque<Entry>,
    bytes: usize,
    /// The database durably holds this entry, so a snapshot can be had of at least that.
    flushed: LogIndex,
}

pub fn weight(entry: &Entry) -> usize {
    CommittedEntry::weight(&entry.context, &entry.data)
}

pub fn conf_state(cluster: &Cluster) -> ConfState {
    let ids = |learners: bool| {
        cluster.members.iter().filter(move |m| m.is_learner == learners).map(|member| member.id)
    };
    ConfState::from((ids(false), ids(true)))
}

pub fn to_record(entry: &Entry) -> LogEntry {
    LogEntry {
        index: entry.index,
        term: entry.term,
        r#type: entry.entry_type as i32,
        header: entry.context.clone(),
        data: entry.data.clone(),
    }
}

fn from_record(record: LogEntry) -> Entry {
    let entry_type: Option<EntryType> = protobuf::ProtobufEnum::from_i32(record.r#type);
    Entry {
        entry_type: entry_type.unwrap_or_default(),
        index: record.index,
        term: record.term,
        context: record.header,
        data: record.data,
        ..Default::default()
    }
}

impl Entries {
    pub fn new(log: RecoveredLog, cluster: &Cluster, applied: LogIndex) -> Self {
        let entries: VecDeque<_> = log.entries.into_iter().map(from_record).collect();
        let (term, vote, commit) = (log.state.term, log.state.vote, log.state.commit);
        Self {
            initial: HardState { term, vote, commit, ..Default::default() },
            conf: conf_state(cluster),
            base: log.base,
            bytes: entries.iter().map(weight).sum(),
            entries,
            flushed: applied,
        }
    }

    pub fn base(&self) -> LogIndex {
        LogIndex(self.base.index)
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn flushed(&self) -> LogIndex {
        self.flushed
    }

    pub fn set_flushed(&mut self, index: LogIndex) {
        self.flushed = self.flushed.max(index);
    }

    fn last(&self) -> u64 {
        self.base.index + self.entries.len() as u64
    }

    /// Replaces any entries that these overlap.
    pub fn append(&mut self, entries: Vec<Entry>) {
        let Some(first) = entries.first() else { return };
        assert!(self.flushed.0 < first.index && first.index <= self.last() + 1);
        let kept = (first.index - self.base.index - 1) as usize;
        self.bytes -= self.entries.drain(kept..).map(|entry| weight(&entry)).sum::<usize>();
        self.bytes += entries.iter().map(weight).sum::<usize>();
        self.entries.extend(entries);
    }

    pub fn reset(&mut self, base: LogPoint, conf: ConfState) {
        (self.base, self.conf, self.bytes) = (base, conf, 0);
        self.flushed = LogIndex(base.index);
        self.entries.clear();
    }

    /// Drops flushed entries: those up to `through`, and more while over `bytes_max`.
    pub fn trim(&mut self, through: LogIndex, bytes_max: usize) {
        while let Some(oldest) = self.entries.pop_front_if(|entry| {
            entry.index <= self.flushed.0 && (entry.index <= through.0 || self.bytes > bytes_max)
        }) {
            self.bytes -= weight(&oldest);
            self.base = LogPoint { index: oldest.index, term: oldest.term };
        }
    }
}

impl raft::Storage for Entries {
    fn initial_state(&self) -> raft::Result<RaftState> {
        Ok(RaftState::new(self.initial.clone(), self.conf.clone()))
    }

    fn entries(
        &self,
        low: u64,
        high: u64,
        max_size: impl Into<Option<u64>>,
        _: GetEntriesContext,
    ) -> raft::Result<Vec<Entry>> {
        if low <= self.base.index {
            return Err(StorageError::Compacted.into());
        }
        if high > self.last() + 1 {
            return Err(StorageError::Unavailable.into());
        }
        let (mut size, max_size) = (0, max_size.into().unwrap_or(u64::MAX));
        let place = |index: u64| (index - self.base.index - 1) as usize;
        let fitting = self.entries.range(place(low)..place(high)).take_while(|entry| {
            let first = size == 0;
            size += weight(entry) as u64;
            first || size <= max_size
        });
        Ok(fitting.cloned().collect())
    }

    fn term(&self, index: u64) -> raft::Result<u64> {
        match index.checked_sub(self.base.index) {
            None => Err(StorageError::Compacted.into()),
            Some(0) => Ok(self.base.term),
            Some(distance) => {
                let entry = self.entries.get(distance as usize - 1);
                entry.map(|entry| entry.term).ok_or_else(|| StorageError::Unavailable.into())
            }
        }
    }

    fn first_index(&self) -> raft::Result<u64> {
        Ok(self.base.index + 1)
    }

    fn last_index(&self) -> raft::Result<u64> {
        Ok(self.last())
    }

    /// Only a promise: the transport streams the store as it is then, which is this or newer.
    fn snapshot(&self, _: u64, _: u64) -> raft::Result<Snapshot> {
        let mut snapshot = Snapshot::default();
        snapshot.mut_metadata().index = self.flushed.0;
        snapshot.mut_metadata().term = self.term(self.flushed.0)?;
        Ok(snapshot)
    }
}
