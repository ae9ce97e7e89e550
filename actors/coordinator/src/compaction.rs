//! Auto-compaction. Every member notes its revision now and then, so that a new leader carries on
//! where the last left off. Only a primary's leader compacts.
//!
//! With a retention of 10 hours, a sample is taken every 6 minutes. The first compaction is at 10:00,
//! at the revision of 0:00, and the next at 11:00, at that of 1:00. With a retention of 1,000
//! revisions, the leader compacts every 5 minutes at its revision less 1,000.

use std::collections::VecDeque;
use std::time::Duration;

use quorate_model::{Error, Revision};
use quorate_proto::etcdserverpb::CompactionRequest;
use quorate_proto::quorate::command::Kind;
use quorate_runtime::Time;

use crate::config::Retention;
use crate::context::StepContext;

const PERIODIC_INTERVAL_MAX: Duration = Duration::from_secs(3600);
const REVISION_INTERVAL: Duration = Duration::from_secs(300);
const SAMPLES_PER_INTERVAL: u32 = 10;

pub enum CompactionStep {
    Due(RetentionWindow),
    /// With the time and the revision that were proposed.
    Compacted(RetentionWindow, Time, Revision, Result<(), Error>),
}

pub fn begin(cx: &mut StepContext<CompactionStep>) {
    if let Some(retention) = cx.config.retention {
        resume(CompactionStep::Due(RetentionWindow::new(retention, cx.seen.now)), cx);
    }
}

pub fn resume(step: CompactionStep, cx: &mut StepContext<CompactionStep>) {
    let (now, store) = (cx.seen.now, cx.seen.store);
    let window = match step {
        CompactionStep::Due(mut window) => {
            match window
                .note(now, store.revision)
                .filter(|_| cx.leads() && cx.seen.cluster.is_primary())
            {
                Some(target) if target > store.compacted => {
                    let Revision(revision) = target;
                    tracing::info!(revision, "starting auto {} compaction", window.mode());
                    let command = Kind::Compact(CompactionRequest { revision, physical: false });
                    return cx.propose(command, move |r| {
                        CompactionStep::Compacted(window, now, target, r)
                    });
                }
                Some(_) => window.compacted(now),
                None => {}
            }
            window
        }
        CompactionStep::Compacted(mut window, began, Revision(revision), result) => {
            let mode = window.mode();
            match &result {
                Ok(()) => tracing::info!(revision, "completed auto {mode} compaction"),
                Err(Error::Compacted) => {}
                Err(error) => tracing::warn!(%error, revision, "failed auto {mode} compaction"),
            }
            if matches!(result, Ok(()) | Err(Error::Compacted)) {
                window.compacted(began);
            }
            window
        }
    };
    cx.after(window.interval() / SAMPLES_PER_INTERVAL, CompactionStep::Due(window));
}

pub struct RetentionWindow {
    retention: Retention,
    samples: VecDeque<(Time, Revision)>,
    not_before: Time,
}

impl RetentionWindow {
    fn new(retention: Retention, now: Time) -> Self {
        let mut window = Self { retention, samples: VecDeque::new(), not_before: now };
        window.compacted(now);
        window
    }

    /// As `--auto-compaction-mode` names it.
    fn mode(&self) -> &'static str {
        match self.retention {
            Retention::Period(_) => "periodic",
            Retention::Revisions(_) => "revision",
        }
    }

    fn interval(&self) -> Duration {
        match self.retention {
            Retention::Period(period) => period.min(PERIODIC_INTERVAL_MAX),
            Retention::Revisions(_) => REVISION_INTERVAL,
        }
    }

    /// Notes the revision, and returns the one to compact at if it is time to.
    fn note(&mut self, now: Time, current: Revision) -> Option<Revision> {
        let target = match self.retention {
            Retention::Revisions(count) => Some(Revision(current.0 - count)),
            Retention::Period(period) => {
                self.samples.push_back((now, current));
                let is_old = |(then, _): &(Time, Revision)| now - *then >= period;
                while self.samples.get(1).is_some_and(is_old) {
                    self.samples.pop_front();
                }
                self.samples.front().filter(|sample| is_old(sample)).map(|(_, revision)| *revision)
            }
        };
        target.filter(|target| target.0 > 0 && now >= self.not_before)
    }

    fn compacted(&mut self, now: Time) {
        self.not_before = now + self.interval();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The minutes and revisions of the compactions, with one write a minute.
    fn compactions(retention: Retention, minutes: u64) -> Vec<(u64, i64)> {
        let mut window = RetentionWindow::new(retention, Time::default());
        let step = |minute| {
            let now = Time(Duration::from_secs(minute * 60));
            let target = window.note(now, Revision(minute as i64 + 1))?;
            window.compacted(now);
            Some((minute, target.0))
        };
        (0..=minutes).filter_map(step).collect()
    }

    #[test]
    fn a_long_period_is_kept_whole_and_compacted_hourly() {
        let ten_hours = Retention::Period(Duration::from_secs(36_000));
        assert_eq!(compactions(ten_hours, 720), [(600, 1), (660, 61), (720, 121)]);
    }

    #[test]
    fn a_short_period_is_its_own_interval() {
        let half_an_hour = Retention::Period(Duration::from_secs(1800));
        assert_eq!(compactions(half_an_hour, 90), [(30, 1), (60, 31), (90, 61)]);
    }

    #[test]
    fn revisions_are_counted_every_five_minutes() {
        assert_eq!(compactions(Retention::Revisions(3), 15), [(5, 3), (10, 8), (15, 13)]);
    }
}
