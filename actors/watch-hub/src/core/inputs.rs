//! The way into the [`Core`], and its timers.

use std::time::Duration;

use quorate_messages::watch::{Advanced, Delivery, StreamId, WatcherLimit};
use quorate_model::Caller;
use quorate_proto::etcdserverpb::watch_request::RequestUnion;
use quorate_runtime::fairness::ShareId;
use quorate_runtime::{Fault, Time};

use super::Core;

/// After this much catching up, the hub pauses it for twice as long as it took. That leaves most of
/// the thread to writes, and lets watchers that arrive one after another share a scan.
const CATCH_UP_SLICE: Duration = Duration::from_millis(2);
const CATCH_UP_PAUSE_MAX: Duration = Duration::from_millis(200);

pub enum Input {
    /// Comes first, and once.
    Start {
        progress_interval: Duration,
    },
    Advanced(Advanced),
    Opened(StreamId, ShareId),
    Request(StreamId, Caller, RequestUnion, Option<WatcherLimit>),
    /// The client has taken deliveries of this much weight.
    Consumed(StreamId, usize),
    Closed(StreamId),
    Timer(Timer),
}

#[derive(Clone, Copy)]
pub enum Timer {
    /// Gives the watchers that are behind one turn at the history.
    CatchUp,
    /// Ends a pause in catching up.
    Resume,
    Progress,
}

pub struct Effects {
    pub deliveries: Vec<(StreamId, Delivery)>,
    /// Each asks for [`Input::Timer`] after that long. Zero means once the thread's other actors have
    /// had a turn.
    pub timers: Vec<(Timer, Duration)>,
}

#[derive(Default)]
pub struct HubTimers {
    progress_interval: Duration,
    /// [`Timer::CatchUp`] or [`Timer::Resume`] is set.
    catch_up_is_set: bool,
    /// Spent on catching up since its last pause.
    catch_up_time: Duration,
}

impl Core {
    /// The clock is read only to learn how long catching up takes.
    pub fn handle(
        &mut self,
        input: Input,
        mut clock: impl FnMut() -> Time,
    ) -> Result<Effects, Fault> {
        let mut timers = Vec::new();
        match input {
            Input::Start { progress_interval } => {
                self.timers.progress_interval = progress_interval;
                timers.push((Timer::Progress, progress_interval));
            }
            Input::Advanced(advanced) => self.advanced(advanced),
            Input::Opened(id, share) => self.open(id, share),
            Input::Request(id, caller, request, limit) => {
                if limit.is_none_or(|limit| self.is_within(id, limit)) {
                    self.request(id, caller, &request)?;
                }
            }
            Input::Consumed(id, weight) => self.consumed(id, weight),
            Input::Closed(id) => self.close(id),
            Input::Timer(Timer::CatchUp) => {
                let began = clock();
                self.catch_up()?;
                timers.extend(
                    self.timers.pause_after(clock() - began).map(|pause| (Timer::Resume, pause)),
                );
            }
            Input::Timer(Timer::Resume) => self.timers.catch_up_is_set = false,
            Input::Timer(Timer::Progress) => {
                self.notify_progress();
                timers.push((Timer::Progress, self.timers.progress_interval));
            }
        }
        let deliveries = self.deliveries();
        if self.can_catch_up() && !std::mem::replace(&mut self.timers.catch_up_is_set, true) {
            timers.push((Timer::CatchUp, Duration::ZERO));
        }
        Ok(Effects { deliveries, timers })
    }
}

impl HubTimers {
    fn pause_after(&mut self, turn: Duration) -> Option<Duration> {
        self.catch_up_time += turn;
        self.catch_up_is_set = self.catch_up_time >= CATCH_UP_SLICE;
        let pause = || (2 * std::mem::take(&mut self.catch_up_time)).min(CATCH_UP_PAUSE_MAX);
        self.catch_up_is_set.then(pause)
    }
}
