//! What the middleware attaches to a call, and how a handler takes it.

use std::sync::Arc;

use quorate_messages::Envelope;
use quorate_model::{Caller, ClientAddress, Error};
use quorate_runtime::fairness::ShareId;
use quorate_runtime::{Span, Timeline, TraceContext};
use tonic::{Code, Request, Response, Status};

use super::handles::{Callers, Credentials};
use super::subjects::Subject;
use crate::rpc::{CallNotes, Deadlines, Ended, Method, Observers};
use crate::telemetry::{Parent, Sampling};

#[derive(Clone)]
pub struct AdmittedCall(pub Envelope, pub CallNotes);

/// A request's envelope and message, unless its caller is past a rate.
pub fn open<T: Subject>(request: Request<T>) -> Result<(Envelope, T), Status> {
    open_noted(request).map(|(envelope, message, _)| (envelope, message))
}

/// For a handler whose answer is to be noted too, by [`answer`].
pub fn open_noted<T: Subject>(request: Request<T>) -> Result<(Envelope, T, CallNotes), Status> {
    let (_, mut extensions, message) = request.into_parts();
    let AdmittedCall(envelope, notes) =
        extensions.remove().ok_or_else(|| Status::internal("a call has no envelope"))?;
    let mut noted = notes.lock();
    message.note(&mut noted);
    noted.check_rates()?;
    drop(noted);
    Ok((envelope, message, notes))
}

pub fn answer<T: Subject>(notes: &CallNotes, response: T) -> Response<T> {
    response.note(&mut notes.lock());
    Response::new(response)
}

/// For a stream of requests, each of which gets an envelope of its own.
pub fn open_stream<T>(request: Request<T>) -> Result<(Arc<Origin>, T), Status> {
    let (_, mut extensions, stream) = request.into_parts();
    let origin = extensions.remove().ok_or_else(|| Status::internal("a stream has no origin"))?;
    Ok((origin, stream))
}

/// Where a stream's requests come from.
pub struct Origin {
    pub method: Arc<Method>,
    pub credentials: Credentials,
    pub client: ClientAddress,
    pub share: ShareId,
    pub parent: Parent,
    pub stream: TraceContext,
    pub callers: Arc<Callers>,
    pub sampling: Arc<Sampling>,
    pub observers: Arc<Observers>,
    pub deadlines: Deadlines,
}

impl Origin {
    /// A token may expire while the stream lasts, so the caller is named each time. The stream's own
    /// span may not end for days, so the request's is linked to it and not put under it.
    pub async fn next_request(&self, name: &str) -> (Envelope, Span) {
        let mut span = self.sampling.begin(self.parent, name);
        span.link(self.stream);
        let (caller, client, trace) = (Caller::Anonymous, self.client, span.context());
        let envelope =
            Envelope { caller, client, trace, ..Envelope::internal(self.deadlines.next()) };
        (self.callers.identify(&self.credentials, envelope).await, span)
    }

    /// Tells a request's span, and the audit log, what it was and how it ended.
    pub fn report(
        &self,
        caller: &Caller,
        request: &impl Subject,
        error: Option<Error>,
        span: &mut Span,
    ) {
        let mut notes = self.observers.begin_notes(self.client, span);
        notes.name_caller(caller);
        request.note(&mut notes);
        let (code, error) = error.map_or((Code::Ok, String::new()), |e| (e.code(), e.to_string()));
        let (method, spent) = (&*self.method, Timeline::default().so_far());
        let ended = Ended { method, notes: &notes, code, error: &error, spent, response_bytes: 0 };
        self.observers.request_ended(&ended, span);
        if code == Code::ResourceExhausted {
            self.observers.activity.add_refusal(method.descriptor.name(), &notes);
        }
    }
}
