//! How long a request may wait for the cluster.

use std::time::Duration;

use http::HeaderMap;
use quorate_messages::Envelope;
use quorate_model::Error;
use quorate_runtime::{Clock, Time};

#[derive(Clone, Copy)]
pub struct Deadlines {
    pub clock: Clock,
    pub request_timeout: Duration,
}

impl Deadlines {
    /// The server's own, for a request that begins now.
    pub fn next(&self) -> Time {
        self.clock.now() + self.request_timeout
    }

    /// The client's, if it comes before the server's own.
    pub fn of_client(&self, headers: &HeaderMap) -> Option<Time> {
        let timeout = client_timeout(headers).filter(|given| *given < self.request_timeout)?;
        Some(self.clock.now() + timeout)
    }

    /// For one of the many requests of a long call, each of which gets the full time.
    pub fn renew(&self, envelope: &Envelope) -> Envelope {
        Envelope { deadline: self.next(), ..envelope.clone() }
    }

    /// For a request on the member's own authority, which belongs to the trace of `cause`.
    pub fn internal(&self, cause: &Envelope) -> Envelope {
        let (trace, client, timeline) = (cause.trace, cause.client, cause.timeline.clone());
        Envelope {
            trace,
            client,
            timeline,
            share: cause.share.clone(),
            ..Envelope::internal(self.next())
        }
    }

    /// Each call has a timer of its own. Leaving it out saves nothing measurable, so a shared one would not.
    pub async fn limit<T>(
        &self,
        envelope: &Envelope,
        work: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        let remaining = envelope.deadline - self.clock.now();
        tokio::time::timeout(remaining, work).await.unwrap_or(Err(Error::Timeout))
    }
}

/// The `grpc-timeout` header: up to eight digits and a unit.
fn client_timeout(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get("grpc-timeout")?.to_str().ok()?;
    let (amount, unit) = text.split_at_checked(text.len().checked_sub(1)?)?;
    let unit = match unit {
        "H" => Duration::from_secs(3600),
        "M" => Duration::from_secs(60),
        "S" => Duration::from_secs(1),
        "m" => Duration::from_millis(1),
        "u" => Duration::from_micros(1),
        "n" => Duration::from_nanos(1),
        _ => return None,
    };
    unit.checked_mul(amount.parse().ok()?)
}
