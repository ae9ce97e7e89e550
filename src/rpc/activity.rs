//! Totals of the last five to ten seconds by user, client, method and prefix, for `quorate top`.
//!
//! Each thread counts into a table of its own, which is bounded. When it is full, the lighter half of its
//! rows lose their prefix and are added together; if that frees too little, their client too, and then their
//! user. So heavy callers keep their names, and no call is lost from the totals.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use quorate_model::ClientAddress;
use quorate_model::text::{activity_prefix, escape};
use quorate_proto::quoratepb::{ActivityRow, TopResponse};
use quorate_runtime::Stopwatch;

use super::notes::Notes;

/// As many as there can be threads for connections.
const SHARDS: usize = 16;
const ROWS_MAX: usize = 512;
const PERIOD: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Totals {
    pub calls: u64,
    pub bytes: u64,
    pub time_us: u64,
    pub errors: u64,
    pub refusals: u64,
}

impl Totals {
    pub fn add(&mut self, more: Self) {
        self.calls += more.calls;
        self.bytes += more.bytes;
        self.time_us += more.time_us;
        self.errors += more.errors;
        self.refusals += more.refusals;
    }

    fn weight(&self) -> u64 {
        self.calls + self.errors + self.bytes / 1024 + self.time_us / 10_000
    }
}

#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct RowNames {
    method: String,
    user: String,
    client: ClientAddress,
    prefix: Vec<u8>,
    /// How many of the names are gone, counting from the last.
    folded: u8,
}

impl RowNames {
    fn fold(mut self, level: u8) -> Self {
        self.folded = self.folded.max(level);
        self.prefix = Vec::new();
        if self.folded >= 2 {
            self.client = ClientAddress::None;
        }
        if self.folded >= 3 {
            self.user = String::new();
        }
        self
    }

    fn row(&self, Totals { calls, bytes, time_us, errors, refusals }: Totals) -> ActivityRow {
        let unless_folded = |level, name| if self.folded >= level { "*".into() } else { name };
        ActivityRow {
            method: self.method.clone(),
            user: unless_folded(3, escape(self.user.as_bytes())),
            client: unless_folded(2, self.client.to_string()),
            prefix: unless_folded(1, escape(&self.prefix)),
            calls,
            bytes,
            time_us,
            errors,
            refusals,
            ..Default::default()
        }
    }
}

type ActivityTable = HashMap<RowNames, Totals>;

#[derive(Default)]
struct ActivityShard {
    period: u64,
    current: ActivityTable,
    previous: ActivityTable,
    /// Spares a call the allocations for its names.
    names: RowNames,
}

pub struct Activity {
    since: Stopwatch,
    shards: [Mutex<ActivityShard>; SHARDS],
}

impl Default for Activity {
    fn default() -> Self {
        Self { since: Stopwatch::start(), shards: Default::default() }
    }
}

static THREADS_SEEN: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static OWN_SHARD: usize = THREADS_SEEN.fetch_add(1, Ordering::Relaxed) % SHARDS;
}

impl Activity {
    fn shard(&self, place: usize, now: Duration) -> MutexGuard<'_, ActivityShard> {
        let mut shard = self.shards[place].lock().unwrap_or_else(PoisonError::into_inner);
        let period = now.as_secs() / PERIOD.as_secs();
        for _ in 0..period.saturating_sub(shard.period).min(2) {
            shard.previous = std::mem::take(&mut shard.current);
        }
        shard.period = shard.period.max(period);
        shard
    }

    pub fn add(&self, method: &str, notes: &Notes, more: Totals) {
        self.add_at(self.since.elapsed(), method, notes, more);
    }

    /// For a request on a stream, which goes on.
    pub fn add_refusal(&self, method: &str, notes: &Notes) {
        self.add(method, notes, Totals { errors: 1, refusals: 1, ..Totals::default() });
    }

    fn add_at(&self, now: Duration, method: &str, notes: &Notes, more: Totals) {
        let mut shard = self.shard(OWN_SHARD.with(|own| *own), now);
        let ActivityShard { current, names, .. } = &mut *shard;
        method.clone_into(&mut names.method);
        names.user.clone_from(&notes.user);
        names.client = notes.client.without_port();
        notes.keys.as_ref().map_or(&[][..], activity_prefix).clone_into(&mut names.prefix);
        if let Some(totals) = current.get_mut(names) {
            return totals.add(more);
        }
        if current.len() >= ROWS_MAX {
            make_room(current);
        }
        current.insert(names.clone(), more);
    }

    pub fn report(&self) -> TopResponse {
        self.report_at(self.since.elapsed())
    }

    fn report_at(&self, now: Duration) -> TopResponse {
        let mut rows = Vec::new();
        for shard in (0..SHARDS).map(|place| self.shard(place, now)) {
            let all = shard.current.iter().chain(&shard.previous);
            rows.extend(all.map(|(names, totals)| names.row(*totals)));
        }
        let (now_ms, period_ms) = (now.as_millis() as u64, PERIOD.as_millis() as u64);
        TopResponse { window_ms: now_ms.min(period_ms + now_ms % period_ms), rows }
    }
}

fn make_room(table: &mut ActivityTable) {
    for level in 1..=3 {
        let mut rows = Vec::from_iter(table.drain());
        rows.sort_unstable_by_key(|(_, totals)| Reverse(totals.weight()));
        for (place, (names, totals)) in rows.into_iter().enumerate() {
            let names = if place < ROWS_MAX / 2 { names } else { names.fold(level) };
            table.entry(names).or_default().add(totals);
        }
        if table.len() <= ROWS_MAX * 3 / 4 {
            return;
        }
    }
}

#[cfg(test)]
mod tests {
    use quorate_model::KeyRange;

    use super::*;

    fn count(activity: &Activity, second: u64, user: &str, key: String) {
        let keys = Some(KeyRange::Single(key.into()));
        let notes = Notes { user: user.into(), keys, ..Default::default() };
        let one = Totals { calls: 1, ..Default::default() };
        activity.add_at(Duration::from_secs(second), "Put", &notes, one);
    }

    #[test]
    fn a_heavy_caller_keeps_its_names_among_countless_others_and_no_call_is_lost() {
        let activity = Activity::default();
        for n in 0..50_000 {
            count(&activity, 1, &format!("user {n}"), format!("/{n}/x"));
            count(&activity, 1, "heavy", format!("/registry/pods/{n}/x"));
        }
        let rows = activity.report_at(Duration::from_secs(2)).rows;
        assert!(rows.len() <= ROWS_MAX);
        assert_eq!(rows.iter().map(|row| row.calls).sum::<u64>(), 100_000);
        let heavy = rows.iter().find(|row| row.user == "heavy").unwrap();
        assert_eq!((&*heavy.prefix, heavy.calls), ("/registry/pods/", 50_000));
    }

    #[test]
    fn a_call_counts_for_five_to_ten_seconds() {
        let activity = Activity::default();
        count(&activity, 4, "", "k".into());
        let seen = [4, 9, 10].map(|second| {
            let report = activity.report_at(Duration::from_secs(second));
            (report.window_ms, report.rows.len())
        });
        assert_eq!(seen, [(4000, 1), (9000, 1), (5000, 0)]);
    }
}
