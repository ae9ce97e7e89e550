//! The member's threads, and why each is apart from the others. `wiring` puts the actors on them.

use quorate_runtime::Fault;
use quorate_runtime::thread::{Sockets, Thread, cores, for_connections};

/// A hop between threads costs ten times a message on one, so actors share a thread unless one
/// could block the other. Fewer would gain little even on two cores: joining any two of `consensus`, `state`
/// and `api` saves a busy put nothing, a lone one 5% at most and a linearizable get 8%, and risks late heartbeats.
pub struct Threads {
    /// The raft node and the transports. Nothing here takes long, so heartbeats are on time under
    /// any load.
    pub consensus: Thread,
    /// The lessor, the coordinator and the store's query runner. Apart from consensus, because a new
    /// leader starts a countdown for every lease at once.
    pub control: Thread,
    /// The applier, the auth store, the store and the watch hub.
    pub state: Thread,
    /// The log writer, the flusher and the hasher each block on the disk, so each has a thread.
    pub log: Thread,
    pub flush: Thread,
    pub hash: Thread,
    /// Accepts and dials peers' connections, whose handshakes anyone can cause.
    pub handshakes: Thread,
    /// The standby actor, which receives all that its source writes.
    pub standby: Thread,
    /// The archiver, which compresses. Only a member with a continuous backup has it.
    pub archive: Option<Thread>,
    /// For client connections. Never the state thread, or a long apply would hold up keep-alives.
    /// The first also runs the forwarder, which spares a forwarded call two changes of thread.
    pub api: Vec<Thread>,
}

impl Threads {
    pub fn start(has_archive: bool) -> Result<Self, Fault> {
        let api_count = (cores() / 2).clamp(1, 16);
        Ok(Self {
            consensus: Thread::start("consensus", Sockets::Some)?,
            control: Thread::start("control", Sockets::None)?,
            state: Thread::start("state", Sockets::None)?,
            log: Thread::start("log", Sockets::None)?,
            flush: Thread::start("flush", Sockets::None)?,
            hash: Thread::start("hash", Sockets::None)?,
            handshakes: Thread::start("handshakes", Sockets::Some)?,
            standby: Thread::start("standby", Sockets::Some)?,
            archive: has_archive.then(|| Thread::start("archive", Sockets::Some)).transpose()?,
            api: for_connections(api_count)?,
        })
    }
}
