//! One run of a member: its cores, and what they have published.

mod mailboxes;
mod shells;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use quorate_applier as applier;
use quorate_auth_store as auth;
use quorate_coordinator as coordinator;
use quorate_lessor as lessor;
use quorate_messages::apply::StoreStatus;
use quorate_messages::consensus::RaftStatus;
use quorate_messages::snapshot::Snapshots;
use quorate_model::MemberId;
use quorate_model::access::Access;
use quorate_mvcc_store::{self as store, ReadView, StoreSnapshots};
use quorate_proto::quorate::{Cluster, LogPoint, SnapshotPart};
use quorate_raft_node::log::{GroupCommit, LogRequest};
use quorate_raft_node::{self as raft, Log};
use quorate_runtime::{Fault, Time};
use quorate_transport::calls::Calls;
use quorate_transport::forwarder;
use quorate_watch_hub as hub;
use rand::prelude::*;

use crate::disk::Disk;
use crate::settings::{ELECTION_TIMEOUT, REQUEST_TIMEOUT, SimulationSettings, TICK};
use crate::watchers::SlowHistory;

pub use mailboxes::{ActorInput, CallbackMessage, ForwarderInput, MailboxId, ProcessAddress};

const FRAGMENT_BYTES: usize = 1 << 20;

pub struct Process {
    pub raft: raft::Core,
    log: GroupCommit,
    pub applier: applier::Core,
    pub auth: auth::Core,
    pub store: store::Core,
    hub: hub::Core,
    lessor: lessor::Core,
    coordinator: coordinator::Core,
    forwarder: forwarder::Core,
    /// For each peer.
    calls: BTreeMap<MemberId, Calls>,

    pub published: Published,
    pub has_joined: bool,
    pub is_sweeping: bool,
    /// Present while a sync blocks the log writer's thread: the requests that wait for it.
    behind_sync: Option<Vec<LogRequest>>,
    lessor_awaits_store: bool,
    forwarder_wakes_at: Option<Time>,
    /// When each mailbox's last message arrives.
    last_arrivals: [Duration; MailboxId::COUNT],
}

/// What the product keeps in watch channels.
pub struct Published {
    pub raft: RaftStatus,
    pub store: StoreStatus,
    pub cluster: Arc<Cluster>,
    pub access: Arc<Access>,
}

impl Process {
    pub fn open(
        address: &ProcessAddress,
        disk: &Disk,
        settings: &SimulationSettings,
        rng: &mut StdRng,
    ) -> Result<Self, Fault> {
        let (store, recovered) = store::Core::open(Arc::new(disk.clone()))?;
        let (id, status, cluster) = (address.id, recovered.status, Arc::new(recovered.cluster));
        let applied = LogPoint { index: status.applied.0, term: recovered.applied_term.0 };
        let (log, recovered_log) = Log::open(Box::new(disk.clone()), Default::default(), applied)?;
        let config = settings.raft(id, rng.random());
        let raft = raft::Core::new(config, recovered_log, status.applied, &cluster)?;
        let auth = auth::Core::open(recovered.auth, Arc::new(auth::Tokens::new(REQUEST_TIMEOUT)))?;
        let (access, history) = (auth.access().clone(), SlowHistory(store.reader().clone()));
        Ok(Self {
            log: GroupCommit::new(log),
            applier: applier::Core::new(status.applied, cluster.clone(), access.clone()),
            hub: hub::Core::new(Arc::new(history), status.revision, access.clone(), FRAGMENT_BYTES),
            lessor: lessor::Core::new(
                lessor::Config { grace: ELECTION_TIMEOUT, proposal_timeout: REQUEST_TIMEOUT },
                address.reply_to(|event| mailboxes::LessorInput::Event(event).into()),
            ),
            coordinator: coordinator::Core::new(
                settings.coordinator(id, rng.random()),
                address.reply_to(ActorInput::CoordinatorEvent),
            ),
            forwarder: forwarder::Core::new(
                forwarder::Config { id, first_timeout: ELECTION_TIMEOUT, pause: TICK / 4 },
                address.reply_to(|answer| ForwarderInput::Attempted(answer).into()),
            ),
            published: Published { raft: raft.status(), store: status, cluster, access },
            raft,
            auth,
            store,
            calls: BTreeMap::new(),
            has_joined: false,
            is_sweeping: false,
            behind_sync: None,
            lessor_awaits_store: false,
            forwarder_wakes_at: None,
            last_arrivals: Default::default(),
        })
    }

    pub fn read_view(&self) -> ReadView {
        self.store.reader().read_view().expect("the simulated database never fails a read")
    }

    pub fn export(&self, disk: &Disk) -> Result<Vec<SnapshotPart>, Fault> {
        let snapshots =
            StoreSnapshots { reader: self.store.reader().clone(), files: Arc::new(disk.clone()) };
        let (mut export, mut parts) = (snapshots.export()?, Vec::<SnapshotPart>::new());
        while !parts.last().is_some_and(|part| part.last) {
            parts.push(export.next_part()?);
        }
        Ok(parts)
    }
}
