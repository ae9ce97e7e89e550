//! Whether a caller may go on. What each operation needs is in `Access`.

use std::sync::Arc;

use quorate_messages::Envelope;
use quorate_model::access::Access;
use quorate_model::{Caller, Error};
use tokio::sync::watch;

use super::linearizer::Linearizer;

pub struct Permissions {
    pub access: watch::Receiver<Arc<Access>>,
    pub linearizer: Arc<Linearizer>,
}

impl Permissions {
    /// By the table as this member has it now.
    pub fn check<T>(
        &self,
        envelope: &Envelope,
        rule: impl Fn(&Access, &Caller) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let verdict = rule(&self.access.borrow(), &envelope.caller);
        verdict.inspect_err(|refusal| envelope.trace.span("auth.authorize").fail(refusal))
    }

    /// Before it refuses, this member catches up: the permission may just have been granted
    /// through another.
    pub async fn authorize<T>(
        &self,
        envelope: &Envelope,
        rule: impl Fn(&Access, &Caller) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let first = rule(&self.access.borrow(), &envelope.caller);
        if first.is_ok() {
            return first;
        }
        let _ = Box::pin(self.linearizer.linearize_if_led(envelope)).await;
        self.check(envelope, rule)
    }

    /// Makes a read linearizable if it is to be, and checks it.
    pub async fn prepare_read(
        &self,
        envelope: &Envelope,
        serializable: bool,
        rule: impl Fn(&Access, &Caller) -> Result<(), Error>,
    ) -> Result<(), Error> {
        if serializable {
            return self.authorize(envelope, rule).await;
        }
        self.linearizer.linearize(envelope).await?;
        self.check(envelope, rule)
    }
}
