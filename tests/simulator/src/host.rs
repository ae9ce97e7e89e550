//! A member's machine: its disk and its clock, and the start, pause and end of its process.

use std::collections::VecDeque;
use std::time::Duration;

use quorate_messages::consensus::PeerEvent;
use quorate_model::MemberId;
use quorate_mvcc_store::{DatabaseFiles, Rebuild};
use quorate_raft_node::{Input, Log};
use quorate_runtime::{Fault, Time};
use rand::prelude::*;

use crate::World;
use crate::disk::Disk;
use crate::model::first_auth_records;
use crate::process::{ActorInput, Process};
use crate::settings::{CLOCK_RATE_MAX, ELECTION_TIMEOUT};

const DOWNTIME_MAX: Duration = Duration::from_secs(3);

pub struct Host {
    pub disk: Disk,
    pub disk_hangs_until: Duration,
    pub clock_rate: f64,
    pub process: Option<Process>,
    /// Rises with each end of a process, which voids what was on its way to that one.
    pub incarnation: u32,
    /// Present while the process is stopped: what it will find when it goes on.
    pub held: Option<VecDeque<ActorInput>>,
    /// It has learnt of its removal.
    pub has_left: bool,
}

impl World {
    pub(crate) fn found(&mut self) {
        for id in (1..=self.settings.founders).map(MemberId) {
            self.add_host(id);
            let database = Rebuild::begin(&self.hosts[&id].disk, None);
            let founded = database
                .and_then(|empty| empty.finish(&self.model.cluster(), first_auth_records()));
            founded.expect("a new disk works");
        }
    }

    pub(crate) fn add_host(&mut self, id: MemberId) {
        let drift =
            if self.settings.clocks_drift { self.rng.random_range(-1.0..=1.0) } else { 0.0 };
        let (disk_hangs_until, process, incarnation, held, has_left) = Default::default();
        let (disk, clock_rate) = (Disk::new(self.rng.random()), CLOCK_RATE_MAX.powf(drift));
        self.hosts.insert(
            id,
            Host { disk, disk_hangs_until, clock_rate, process, incarnation, held, has_left },
        );
        self.within(ELECTION_TIMEOUT, move |world| world.start(id));
    }

    pub(crate) fn host(&mut self, id: MemberId) -> &mut Host {
        self.hosts.get_mut(&id).expect("a host is never taken away")
    }

    pub(crate) fn process(&mut self, id: MemberId) -> Option<&mut Process> {
        self.hosts.get_mut(&id)?.process.as_mut()
    }

    /// Clocks differ in where they start, too.
    pub(crate) fn clock(&self, id: MemberId) -> Time {
        Time(self.now.mul_f64(self.hosts[&id].clock_rate) + Duration::from_secs(id.0 % 1000 * 1000))
    }

    pub(crate) fn running(&self) -> Vec<MemberId> {
        self.hosts.iter().filter(|(_, host)| host.process.is_some()).map(|(id, _)| *id).collect()
    }

    /// Of the members that believe that they lead, the one in the latest term.
    pub fn leader(&self) -> Option<MemberId> {
        let statuses =
            self.hosts.iter().filter_map(|(id, s)| Some((*id, s.process.as_ref()?.raft.status())));
        let claims = statuses.filter(|(id, status)| status.leader == Some(*id));
        claims.max_by_key(|(_, status)| status.term).map(|(id, _)| id)
    }

    fn start(&mut self, id: MemberId) {
        let host = &self.hosts[&id];
        if host.has_left {
            return;
        }
        let disk = host.disk.clone();
        let fetched = if disk.current().is_none() { self.fetch_database(id) } else { Ok(()) };
        let address = self.address(id);
        match fetched.and_then(|()| Process::open(&address, &disk, &self.settings, &mut self.rng)) {
            Ok(process) if process.published.cluster.has_removed(id.0) => self.leave(id),
            Ok(process) => {
                self.count("starts", format_args!("{id} at {:?}", process.published.store));
                self.model.check_store(&process.read_view());
                self.host(id).process = Some(process);
                self.start_actors(id);
            }
            Err(_) if disk.contents().is_full || disk.current().is_none() => self.crash(id, false),
            Err(fault) => self.fail(id, fault),
        }
    }

    /// As a new member does, or one whose database was moved away.
    fn fetch_database(&mut self, id: MemberId) -> Result<(), Fault> {
        let disk = self.hosts[&id].disk.clone();
        let wanted = Log::await_database(Box::new(disk.clone()), Default::default())?;
        let source =
            self.running().choose(&mut self.rng).copied().ok_or(Fault::new("no source"))?;
        let provider = self.hosts[&source].process.as_ref().expect("it runs");
        let (cluster, index) = (&provider.published.cluster, provider.published.store.applied);
        if cluster.has_removed(id.0) {
            self.leave(id);
            return Err(Fault::new("removed"));
        }
        if cluster.member(id.0).is_none() || index < wanted || !self.network.connects(source, id) {
            return Err(Fault::new("refused"));
        }
        let parts = provider.export(&self.hosts[&source].disk)?;
        self.post(source, Input::Peer(PeerEvent::SnapshotFetched { by: id, index }));
        let staged = crate::network::import(&disk, parts);
        self.post(
            source,
            Input::Peer(PeerEvent::SnapshotSent { to: id, delivered: staged.is_ok() }),
        );
        staged?.database.install()?;
        self.count("databases fetched", format_args!("{id} from {source} at {index}"));
        Ok(())
    }

    /// Nothing but an injected crash may stop a member.
    pub(crate) fn fail(&mut self, id: MemberId, fault: Fault) {
        assert!(self.hosts[&id].disk.contents().has_failed, "member {id} stopped: {fault}");
        self.count("crashes within a disk operation", format_args!("{id}"));
        let loses_power = self.rng.random_bool(0.7);
        self.crash(id, loses_power);
    }

    pub(crate) fn crash(&mut self, id: MemberId, loses_power: bool) {
        self.end_process(id);
        let disk = self.hosts[&id].disk.clone();
        disk.contents().has_failed = false;
        if loses_power && disk.contents().lose_power() {
            self.count("torn writes", format_args!("{id}"));
        }
        let downtime_max = if self.rng.random() { DOWNTIME_MAX } else { DOWNTIME_MAX / 30 };
        self.within(downtime_max, move |world| world.start(id));
    }

    pub(crate) fn leave(&mut self, id: MemberId) {
        self.count("members that left", format_args!("{id}"));
        self.end_process(id);
        self.host(id).has_left = true;
    }

    fn end_process(&mut self, id: MemberId) {
        let host = self.host(id);
        (host.process, host.held, host.incarnation) = (None, None, host.incarnation + 1);
        self.poll_clients(id);
    }

    pub(crate) fn resume(&mut self, id: MemberId) {
        let incarnation = self.host(id).incarnation;
        for input in self.host(id).held.take().into_iter().flatten() {
            self.deliver(id, incarnation, input);
            self.post_callbacks();
        }
    }
}
