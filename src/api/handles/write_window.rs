//! How much each share may have under way, while a heavy writer runs beside a light caller.
//!
//! Whatever is under way is ahead of the light caller's next request, in every mailbox of every member. So
//! the window is kept as large as it can be without making writes much slower than they are at its
//! smallest, as TCP Vegas does. It is small where the processors are the limit, and large where the disk or
//! the network is, since there a larger batch delays nobody.
//!
//! ```text
//! round      0        1    2    3    4    …   32
//! window     least    adapts, by latency      least again, to measure the base latency anew
//! ```

use std::time::Duration;

use quorate_runtime::Time;

/// Eight small writes.
pub const WINDOW_BYTES_MIN: usize = 36 << 10;
/// The latency that it aims at, over the base.
const LATENCY_RATIO: f64 = 1.25;
const ROUNDS_PER_PROBE: u32 = 32;
/// A round lasts so many times its mean latency.
const ROUND_LATENCIES: u32 = 4;

pub struct WriteWindow {
    adapted: usize,
    max: usize,
    base: Option<Duration>,
    round: u32,
    round_began: Time,
    latencies: Duration,
    writes: u32,
}

impl WriteWindow {
    pub fn new(max: usize, now: Time) -> Self {
        let (base, round, latencies, writes) = Default::default();
        Self { adapted: WINDOW_BYTES_MIN, max, base, round, round_began: now, latencies, writes }
    }

    pub fn bytes(&self) -> usize {
        if self.round == 0 { WINDOW_BYTES_MIN } else { self.adapted }
    }

    /// Returns whether that has ended a round.
    pub fn add_write(&mut self, admitted: Time, now: Time) -> bool {
        if admitted < self.round_began {
            return false;
        }
        (self.latencies, self.writes) = (self.latencies + (now - admitted), self.writes + 1);
        let mean = (self.latencies / self.writes).max(Duration::from_micros(1));
        if now - self.round_began < ROUND_LATENCIES * mean {
            return false;
        }
        match self.base {
            Some(base) if self.round > 0 => {
                let factor = (LATENCY_RATIO * base.div_duration_f64(mean)).clamp(0.5, 1.5);
                self.adapted =
                    ((self.adapted as f64 * factor) as usize).clamp(WINDOW_BYTES_MIN, self.max);
            }
            // One stall of the disk must not count for much.
            Some(base) => self.base = Some((3 * base + mean.min(2 * base)) / 4),
            None => self.base = Some(mean),
        }
        (self.round, self.round_began) = ((self.round + 1) % ROUNDS_PER_PROBE, now);
        (self.latencies, self.writes) = Default::default();
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Where it settles, in writes, if a batch takes this long, and this much more for each write in it.
    fn settled(fixed_us: u64, each_us: u64) -> u64 {
        let (mut window, mut now) = (WriteWindow::new(16 << 20, Time::default()), Time::default());
        let writes = |bytes: usize| (bytes / (WINDOW_BYTES_MIN / 8)) as u64;
        for _ in 0..2000 {
            let admitted = now;
            now = now + Duration::from_micros(fixed_us + each_us * writes(window.bytes()));
            window.add_write(admitted, now);
        }
        writes(window.adapted)
    }

    #[test]
    fn it_stays_small_on_a_fast_disk_and_opens_on_a_slow_one() {
        assert_eq!([settled(300, 40), settled(20_000, 40)], [12, 135]);
    }
}
