//! bcrypt, on a fixed number of threads with a bounded queue, so that a burst of logins takes no
//! more cores than that. Their priority is the member's own: a lower one would yield to every other
//! process on the machine too.
//!
//! Users take turns, and among one user's jobs those go first whose connection has the fewest. Of these a
//! worker takes the oldest and the newest in turn. Under overload the oldest's client is always about to give
//! up, so with those alone nobody would get in.

use std::collections::{BTreeMap, VecDeque};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bytes::Bytes;
use quorate_messages::{Pending, Reply};
use quorate_model::Error;
use quorate_model::access::ROOT;
use quorate_runtime::Fault;
use quorate_runtime::fairness::ShareId;

/// At the default cost this is about a minute of one worker's time. Past it, whoever has most loses one.
const WAITING_MAX: usize = 1024;
/// bcrypt ignores whatever comes after.
const PASSWORD_BYTES_MAX: usize = 72;

/// It is told whether to do its work, or to refuse it.
type Job = Box<dyn FnOnce(Result<(), Error>) + Send>;

struct UserJobs {
    user: String,
    jobs: VecDeque<(ShareId, Job)>,
    takes_newest: bool,
}

impl UserJobs {
    /// The places of the jobs, each with the number that its connection has.
    fn counts(&self) -> impl DoubleEndedIterator<Item = (usize, usize)> {
        let mut counts = BTreeMap::<ShareId, usize>::new();
        self.jobs.iter().for_each(|(connection, _)| *counts.entry(*connection).or_default() += 1);
        self.jobs.iter().map(move |(connection, _)| counts[connection]).enumerate()
    }
}

/// No user's queue is empty.
#[derive(Default)]
struct JobQueue(VecDeque<UserJobs>);

impl JobQueue {
    fn push(&mut self, user: &str, connection: ShareId, job: Job) {
        let place = self.0.iter().position(|own| own.user == user).unwrap_or_else(|| {
            self.0.push_back(UserJobs {
                user: user.into(),
                jobs: VecDeque::new(),
                takes_newest: false,
            });
            self.0.len() - 1
        });
        self.0[place].jobs.push_back((connection, job));
    }

    fn take_next(&mut self) -> Option<Job> {
        let mut own = self.0.pop_front()?;
        let (place, _) = match own.takes_newest {
            true => own.counts().rev().min_by_key(|(_, count)| *count)?,
            false => own.counts().min_by_key(|(_, count)| *count)?,
        };
        let (_, job) = own.jobs.remove(place)?;
        own.takes_newest = !own.takes_newest;
        self.0.extend((!own.jobs.is_empty()).then_some(own));
        Some(job)
    }

    /// The newest job of the busiest connection of the busiest user.
    fn evict(&mut self) -> Option<Job> {
        let own = self.0.iter_mut().max_by_key(|own| own.jobs.len())?;
        let (place, _) = own.counts().max_by_key(|(_, count)| *count)?;
        let (_, job) = own.jobs.remove(place)?;
        self.0.retain(|own| !own.jobs.is_empty());
        Some(job)
    }
}

pub struct Passwords {
    cost: u32,
    jobs: Arc<Mutex<JobQueue>>,
    /// One for each job.
    wake_ups: SyncSender<()>,
}

impl Passwords {
    /// The workers end when this is dropped.
    pub fn start(cost: u32, workers: usize) -> Result<Self, Fault> {
        let (wake_ups, queue) = mpsc::sync_channel(WAITING_MAX);
        let (queue, jobs) = (Arc::new(Mutex::new(queue)), Arc::<Mutex<_>>::default());
        for _ in 0..workers {
            let (queue, jobs) = (queue.clone(), jobs.clone());
            let worker = std::thread::Builder::new()
                .name("bcrypt".into())
                .spawn(move || work(&queue, &jobs));
            worker.map_err(|error| Fault::new(format_args!("no bcrypt thread: {error}")))?;
        }
        Ok(Self { cost, jobs, wake_ups })
    }

    pub fn hash(&self, password: String) -> Pending<String> {
        let cost = self.cost;
        self.run(ROOT, ShareId::default(), move || {
            if password.len() > PASSWORD_BYTES_MAX {
                return Err(Error::PasswordTooLong);
            }
            bcrypt::hash(password, cost).map_err(|_| Error::InvalidAuthManagement)
        })
    }

    pub fn verify(
        &self,
        (user, connection): (&str, ShareId),
        password: &str,
        hash: Bytes,
    ) -> Pending<()> {
        let password = password.as_bytes()[..password.len().min(PASSWORD_BYTES_MAX)].to_vec();
        self.run(user, connection, move || {
            let matches = str::from_utf8(&hash)
                .is_ok_and(|hash| bcrypt::verify(password, hash).unwrap_or(false));
            if matches { Ok(()) } else { Err(Error::AuthFailed) }
        })
    }

    fn run<T: Send + 'static>(
        &self,
        user: &str,
        connection: ShareId,
        job: impl FnOnce() -> Result<T, Error> + Send + 'static,
    ) -> Pending<T> {
        let (reply, result) = Reply::channel();
        let job = move |verdict: Result<(), Error>| {
            if !reply.is_abandoned() {
                reply.send(verdict.and_then(|()| job()));
            }
        };
        let mut jobs = lock(&self.jobs);
        jobs.push(user, connection, Box::new(job));
        if self.wake_ups.try_send(()).is_err() {
            jobs.evict().into_iter().for_each(|job| job(Err(Error::TooManyRequests)));
        }
        result
    }
}

fn lock<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}

fn work(wake_ups: &Mutex<Receiver<()>>, jobs: &Mutex<JobQueue>) {
    loop {
        // Neither lock is held while the job is done.
        let Ok(()) = lock(wake_ups).recv() else { return };
        let job = lock(jobs).take_next();
        job.into_iter().for_each(|job| job(Ok(())));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The numbers of the jobs, from 1, in the order in which they leave the queue.
    fn order(jobs: &[(&str, u64)], take: fn(&mut JobQueue) -> Option<Job>) -> Vec<usize> {
        let (mut queue, (done, order)) = (JobQueue::default(), mpsc::channel());
        for (number, (user, connection)) in (1..).zip(jobs) {
            let done = done.clone();
            queue.push(user, ShareId(*connection), Box::new(move |_| done.send(number).unwrap()));
        }
        std::iter::from_fn(|| take(&mut queue)).for_each(|job| job(Ok(())));
        order.try_iter().collect()
    }

    #[test]
    fn the_oldest_and_the_newest_take_turns() {
        assert_eq!(order(&[("a", 1); 5], JobQueue::take_next), [1, 5, 2, 4, 3]);
    }

    #[test]
    fn a_burst_of_one_user_or_one_connection_delays_and_evicts_only_itself() {
        let jobs = [("a", 1), ("a", 1), ("a", 2), ("a", 1), ("b", 3)];
        assert_eq!(order(&jobs, JobQueue::take_next), [3, 5, 4, 1, 2]);
        assert_eq!(order(&jobs, JobQueue::evict)[..2], [4, 2]);
    }
}
