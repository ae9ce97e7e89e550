//! Injects faults into a cluster, and heals them. The name is Jepsen's.

use std::time::Duration;

use quorate_model::MemberId;
use quorate_mvcc_store::DatabaseFiles;
use rand::prelude::*;

use crate::process::MailboxId;
use crate::settings::pick;
use crate::{SimulationSettings, World};

const FAULT_DURATION_MAX: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InjectedFault {
    Kill,
    CutPower,
    CutAllPower,
    /// A crash in the middle of one of the next few disk operations.
    CrashInDiskOperation,
    Pause,
    /// One actor takes no messages for a while, and the others go on.
    StallActor,
    HangDisk,
    FillDisk,
    LoseDatabase,
    Isolate,
    /// Cuts a member and one other off from the rest.
    IsolatePair,
    /// Cuts some links, each in one direction.
    CutLinks,
}

impl InjectedFault {
    pub const ALL: [Self; 12] = [
        Self::Kill,
        Self::CutPower,
        Self::CutAllPower,
        Self::CrashInDiskOperation,
        Self::Pause,
        Self::StallActor,
        Self::HangDisk,
        Self::FillDisk,
        Self::LoseDatabase,
        Self::Isolate,
        Self::IsolatePair,
        Self::CutLinks,
    ];
}

impl World {
    pub(crate) fn schedule_fault(&mut self) {
        self.within(self.settings.fault_interval_max, |world| {
            let Some(&fault) = world.settings.faults.choose(&mut world.rng) else { return };
            let leader = world.leader().filter(|_| world.rng.random());
            if let Some(victim) = leader.or(world.running().choose(&mut world.rng).copied()) {
                world.count("faults injected", format_args!("{fault:?} {victim}"));
                world.inject(fault, victim);
            }
            world.schedule_fault();
        });
    }

    fn inject(&mut self, fault: InjectedFault, id: MemberId) {
        let (disk, lasts) = (self.host(id).disk.clone(), self.up_to(FAULT_DURATION_MAX));
        let (end, all) = (self.now + lasts, Vec::from_iter(self.hosts.keys().copied()));
        let links = all.iter().flat_map(|from| all.iter().map(|to| (*from, *to)));
        match fault {
            InjectedFault::Kill => self.crash(id, false),
            InjectedFault::CutPower => self.crash(id, true),
            InjectedFault::CutAllPower => {
                self.running().into_iter().for_each(|id| self.crash(id, true))
            }
            InjectedFault::CrashInDiskOperation => {
                disk.contents().crash_point = Some(self.rng.random_range(0..12))
            }
            InjectedFault::Pause => {
                self.host(id).held.get_or_insert_default();
                self.at(end, move |world| world.resume(id));
            }
            InjectedFault::StallActor => {
                use MailboxId::*;
                let actors =
                    [Applier, Auth, Store, Store, Queries, Hub, Lessor, Coordinator, Forwarder];
                let actor = pick(&mut self.rng, &actors);
                self.stall(id, actor, self.now + lasts / 2);
            }
            InjectedFault::HangDisk => self.hang_disk(id, lasts),
            InjectedFault::FillDisk => {
                disk.contents().is_full = true;
                self.at(end, move |_| disk.contents().is_full = false);
            }
            InjectedFault::LoseDatabase => {
                if all.len() >= 3 && self.hosts.values().all(|host| host.disk.current().is_some()) {
                    self.crash(id, false);
                    disk.contents().database = None;
                }
            }
            InjectedFault::Isolate => {
                self.cut(links.filter(|(from, to)| *from == id || *to == id).collect(), end)
            }
            InjectedFault::IsolatePair => {
                let pair =
                    [Some(&id), all.iter().filter(|other| **other != id).choose(&mut self.rng)];
                let is_inside = |member: &MemberId| pair.contains(&Some(member));
                self.cut(links.filter(|(from, to)| is_inside(from) != is_inside(to)).collect(), end)
            }
            InjectedFault::CutLinks => {
                let links = links.filter(|_| self.rng.random_bool(0.35)).collect();
                self.cut(links, end);
            }
        }
    }

    pub fn hang_disk(&mut self, id: MemberId, lasts: Duration) {
        self.host(id).disk_hangs_until = self.now + lasts;
    }

    fn cut(&mut self, links: Vec<(MemberId, MemberId)>, until: Duration) {
        self.network.cuts.extend(&links);
        self.at(until, move |world| world.network.cuts.retain(|link| !links.contains(link)));
    }

    /// Pauses, stalls, full disks and downtime end by themselves.
    pub(crate) fn heal(&mut self) {
        self.count("healings", format_args!(""));
        let SimulationSettings { clients, narrow_windows, flags, sweep_rows, .. } =
            self.settings.clone();
        let fault_free = SimulationSettings::fault_free(0);
        self.settings =
            SimulationSettings { clients, narrow_windows, flags, sweep_rows, ..fault_free };
        self.network.cuts.clear();
        self.hosts.values().for_each(|host| host.disk.contents().crash_point = None);
        self.healed = true;
    }
}
