//! What a call was about. Its handler notes that as it goes, and [`Observers`](super::Observers) read it
//! at the end. Nothing here is ever a value, a password or a token.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bytes::Bytes;
use quorate_model::text::{KeyDisplay, shorten};
use quorate_model::{Caller, ClientAddress, Error, KeyRange};
use quorate_proto::quoratepb::LimitMeasure;

use super::rates::RateMeter;

/// A transaction may name more, which are only counted.
const OTHER_KEYS_MAX: usize = 127;

#[derive(Clone)]
pub struct CallNotes(Arc<Mutex<Notes>>);

impl CallNotes {
    pub fn lock(&self) -> MutexGuard<'_, Notes> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl From<Notes> for CallNotes {
    fn from(notes: Notes) -> Self {
        Self(Arc::new(Mutex::new(notes)))
    }
}

#[derive(Default)]
pub struct Notes {
    pub client: ClientAddress,
    pub user: String,
    /// The first that the request names. In a transaction, those that it may write come first.
    pub keys: Option<KeyRange>,
    pub other_keys: Vec<KeyRange>,
    pub unlisted_keys: usize,
    /// For a method that may write, if this request does not.
    pub only_reads: bool,
    pub revision: Option<i64>,
    /// How many keys were returned or deleted.
    pub count: Option<i64>,
    pub requests: u64,
    pub request_bytes: u64,
    /// If the caller has rates that count this call, with what it counts as. Gone once it is refused.
    pub rates: Option<(Arc<RateMeter>, LimitMeasure)>,
    /// `None` if nothing would show them.
    pub details: Option<Vec<(&'static str, Detail)>>,
}

pub enum Detail {
    Number(i64),
    Flag(bool),
    Text(String),
    Key(Bytes),
}

impl From<i64> for Detail {
    fn from(number: i64) -> Self {
        Self::Number(number)
    }
}

impl From<usize> for Detail {
    fn from(count: usize) -> Self {
        Self::Number(count as i64)
    }
}

impl From<bool> for Detail {
    fn from(flag: bool) -> Self {
        Self::Flag(flag)
    }
}

impl From<&str> for Detail {
    fn from(text: &str) -> Self {
        Self::Text(shorten(text))
    }
}

impl From<&Bytes> for Detail {
    fn from(key: &Bytes) -> Self {
        Self::Key(key.clone())
    }
}

impl Notes {
    pub fn new(client: ClientAddress, wants_details: bool) -> Self {
        Self { client, details: wants_details.then(Vec::new), ..Self::default() }
    }

    pub fn name_caller(&mut self, caller: &Caller) {
        caller.name().clone_into(&mut self.user);
    }

    pub fn add_keys(&mut self, range: KeyRange) {
        match &self.keys {
            None => self.keys = Some(range),
            Some(first) if *first == range || self.other_keys.contains(&range) => {}
            Some(_) if self.other_keys.len() == OTHER_KEYS_MAX => self.unlisted_keys += 1,
            Some(_) => self.other_keys.push(range),
        }
    }

    pub fn set(&mut self, name: &'static str, detail: impl Into<Detail>) {
        if let Some(details) = &mut self.details {
            details.push((name, detail.into()));
        }
    }

    /// Once the request has been noted, since a transaction may be a read or a write.
    pub fn check_rates(&mut self) -> Result<(), Error> {
        let Some((meter, measure)) = &self.rates else { return Ok(()) };
        let measure = if self.only_reads { LimitMeasure::ReadsPerSecond } else { *measure };
        meter.admit(measure, self.request_bytes, &self.user).map_err(|(error, limit)| {
            self.rates = None;
            self.set("refused_by", Detail::Text(limit));
            error
        })
    }

    pub fn user_text(&self) -> Option<String> {
        (!self.user.is_empty()).then(|| shorten(&self.user))
    }

    /// The first range's key, and its end if it has one.
    pub fn keys_text(&self, display: KeyDisplay) -> (Option<String>, Option<String>) {
        let end = self.keys.as_ref().map(KeyRange::range_end).filter(|end| !end.is_empty());
        (self.keys.as_ref().map(|keys| display.of(keys.start())), end.map(|end| display.of(end)))
    }
}
