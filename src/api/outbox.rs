//! Collects the messages that one thread's requests send to an actor, and posts them together once
//! the requests that are ready have had their turn. No request waits for another to arrive.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use quorate_messages::{Bundle, Inbox, Mail};

/// One for each thread, as far as they go, so that a busy thread holds up no other's messages.
const TRAYS: usize = 64;

static THREADS_SEEN: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static TRAY: usize = THREADS_SEEN.fetch_add(1, Ordering::Relaxed) % TRAYS;
}

pub struct Outbox<M: Mail>([Arc<Tray<M>>; TRAYS]);

struct Tray<M: Mail> {
    messages: Mutex<Vec<M>>,
    inbox: Inbox<Bundle<M>>,
}

impl<M: Mail> From<Inbox<Bundle<M>>> for Outbox<M> {
    fn from(inbox: Inbox<Bundle<M>>) -> Self {
        Self(std::array::from_fn(|_| {
            Arc::new(Tray { messages: Mutex::default(), inbox: inbox.clone() })
        }))
    }
}

impl<M: Mail> Outbox<M> {
    pub fn do_send(&self, message: M) {
        let tray = &self.0[TRAY.with(|tray| *tray)];
        let mut messages = tray.messages.lock().unwrap_or_else(PoisonError::into_inner);
        messages.push(message);
        if messages.len() == 1 {
            let tray = tray.clone();
            tokio::spawn(async move {
                let all = std::mem::take(
                    &mut *tray.messages.lock().unwrap_or_else(PoisonError::into_inner),
                );
                tray.inbox.do_send(Bundle(all));
            });
        }
    }
}
