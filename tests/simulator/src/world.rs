//! Simulated time, and the queue of all that is going to happen.

use std::collections::BTreeMap;
use std::fmt::Arguments;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::RangeInclusive;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use quorate_model::{MemberId, Term};
use rand::prelude::*;

use crate::checks::Acknowledged;
use crate::clients::SimulatedClient;
use crate::host::Host;
use crate::model::ReferenceModel;
use crate::network::SimulatedNetwork;
use crate::operator::Operator;
use crate::process::CallbackMessage;
use crate::settings::SimulationSettings;
use crate::watchers::WatchClient;

/// A healed cluster has this long to elect a leader, catch up, and expire every lease.
const SETTLING_MAX: Duration = Duration::from_secs(60);
/// At the slowest pace a sweep takes a tick for each version: a step to read it, and one to remove it.
const SWEEPING_MAX: Duration = Duration::from_secs(180);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Statistics {
    pub counts: BTreeMap<&'static str, u64>,
    /// Of all that was counted, and when. A replay has the same.
    pub digest: u64,
}

impl Statistics {
    pub fn of(&self, what: &str) -> u64 {
        self.counts.get(what).copied().unwrap_or(0)
    }

    pub fn add(&mut self, other: Self) {
        other.counts.into_iter().for_each(|(what, n)| *self.counts.entry(what).or_default() += n);
    }
}

type ScheduledEvent = Box<dyn FnOnce(&mut World)>;

pub struct World {
    pub settings: SimulationSettings,
    pub statistics: Statistics,
    /// The true time, which no member knows.
    pub(crate) now: Duration,
    pub(crate) rng: StdRng,
    pub(crate) hosts: BTreeMap<MemberId, Host>,
    pub(crate) network: SimulatedNetwork,
    pub(crate) clients: Vec<SimulatedClient>,
    pub(crate) watchers: Vec<WatchClient>,
    pub(crate) operator: Operator,
    pub(crate) model: ReferenceModel,
    pub(crate) acknowledged: Acknowledged,
    pub(crate) leaders: BTreeMap<Term, MemberId>,
    /// Terms whose leader is the only member that has said so.
    pub(crate) unwitnessed_terms: BTreeMap<Term, MemberId>,
    pub(crate) healed: bool,
    pub(crate) callbacks: (Sender<CallbackMessage>, Receiver<CallbackMessage>),
    /// By time, and then in the order in which they were planned.
    events: BTreeMap<(Duration, u64), ScheduledEvent>,
    planned: u64,
    logging: bool,
}

impl World {
    pub fn new(seed: u64, settings: SimulationSettings) -> Self {
        let mut world = Self {
            statistics: Statistics::default(),
            now: Duration::ZERO,
            rng: StdRng::seed_from_u64(seed),
            hosts: BTreeMap::new(),
            network: SimulatedNetwork::default(),
            clients: Vec::new(),
            watchers: Vec::new(),
            operator: Operator::default(),
            model: ReferenceModel::new(settings.founders, settings.flags),
            acknowledged: Acknowledged::default(),
            leaders: BTreeMap::new(),
            unwitnessed_terms: BTreeMap::new(),
            healed: false,
            callbacks: mpsc::channel(),
            events: BTreeMap::new(),
            planned: 0,
            logging: std::env::var_os("SIMULATOR_LOG").is_some(),
            settings,
        };
        world.found();
        world.start_clients();
        world.start_watchers();
        world.operate();
        world.schedule_fault();
        world
    }

    pub fn run_for(&mut self, duration: Duration) {
        let end = self.now + duration;
        while let Some(next) = self.events.first_entry().filter(|next| next.key().0 <= end) {
            self.now = next.key().0;
            next.remove()(self);
            self.post_callbacks();
        }
        self.now = end;
    }

    /// Heals everything, and checks that the cluster makes progress and its members end up equal.
    pub fn settle(mut self) -> Statistics {
        self.heal();
        self.run_until(SETTLING_MAX, Self::is_settled);
        self.run_until(SWEEPING_MAX, |world| world.is_settled().and(world.has_swept()));
        self.check_acknowledged();
        self.check_members_are_equal();
        self.count("runs", format_args!(""));
        self.statistics
    }

    fn run_until(&mut self, duration_max: Duration, holds: fn(&Self) -> Result<(), &'static str>) {
        let give_up_at = self.now + duration_max;
        while let Err(why) = holds(self) {
            assert!(
                self.now < give_up_at,
                "the cluster does not settle: {why}\n{}",
                self.describe()
            );
            self.run_for(Duration::from_millis(250));
        }
    }

    pub(crate) fn at(&mut self, time: Duration, event: impl FnOnce(&mut Self) + 'static) {
        self.planned += 1;
        self.events.insert((time.max(self.now), self.planned), Box::new(event));
    }

    /// After a random time of up to `delay_max`.
    pub(crate) fn within(&mut self, delay_max: Duration, event: impl FnOnce(&mut Self) + 'static) {
        let delay = self.up_to(delay_max);
        self.at(self.now + delay, event);
    }

    pub(crate) fn up_to(&mut self, max: Duration) -> Duration {
        self.micros(0..=max.as_micros() as u64)
    }

    pub(crate) fn micros(&mut self, range: RangeInclusive<u64>) -> Duration {
        Duration::from_micros(self.rng.random_range(range))
    }

    pub(crate) fn count(&mut self, what: &'static str, detail: Arguments<'_>) {
        if self.logging {
            println!("{:9.6} {what}: {detail}", self.now.as_secs_f64());
        }
        *self.statistics.counts.entry(what).or_default() += 1;
        let mut hasher = DefaultHasher::new();
        (self.statistics.digest, self.now, what).hash(&mut hasher);
        self.statistics.digest = hasher.finish();
    }
}
