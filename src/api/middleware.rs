//! What every gRPC call on a member passes before its service: here it gets its span, its deadline and
//! its caller, and is refused if this member cannot serve it.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{self, BoxFuture, Either};
use http::{Request, Response};
use quorate_messages::Envelope;
use quorate_messages::consensus::RaftStatus;
use quorate_model::{Caller, Error};
use quorate_runtime::{Stage, Timeline};
use tokio::sync::watch;
use tonic::Status;
use tonic::body::Body;

use super::handles::{
    Callers, Credentials, Lifecycle, MemberStatus, Permissions, Phase, UserLimits,
};
use super::request::{AdmittedCall, Origin};
use crate::rpc::{
    Call, CallNotes, Deadlines, Method, Methods, Observers, is_unavailable, request_body,
};
use crate::telemetry::Sampling;

pub struct Middleware {
    pub methods: Methods,
    pub sampling: Arc<Sampling>,
    pub observers: Arc<Observers>,
    pub deadlines: Deadlines,
    pub callers: Arc<Callers>,
    pub permissions: Arc<Permissions>,
    pub limits: Arc<UserLimits>,
    pub status: Arc<MemberStatus>,
    pub lifecycle: Lifecycle,
    pub election_timeout: Duration,
}

impl Middleware {
    /// Each method's path and descriptor.
    pub fn methods(&self) -> impl Iterator<Item = (&str, &prost_reflect::MethodDescriptor)> {
        self.methods.iter().map(|method| (&*method.path, &method.descriptor))
    }

    pub async fn call(self: Arc<Self>, mut request: Request<Body>) -> Response<Body> {
        let method = match self.methods.begin(&request) {
            Ok(method) => method,
            Err(unknown) => return unknown.into_http(),
        };
        let (parent, timeline) = (self.sampling.parent(request.headers()), Timeline::start());
        let span = self.sampling.begin(parent, &method.path[1..]);
        let trace = span.context();
        let call = Call::begin(
            method.clone(),
            request.extensions(),
            span,
            timeline.clone(),
            self.observers.clone(),
        );
        let client_deadline = self.deadlines.of_client(request.headers());
        let deadline = client_deadline.unwrap_or_else(|| self.deadlines.next());
        let (caller, client) =
            (Caller::Anonymous, request.extensions().get().copied().unwrap_or_default());
        let envelope = Envelope { caller, client, trace, timeline, ..Envelope::internal(deadline) };
        let needs_leader = request.headers().get("hasleader").is_some_and(|value| value == "true");

        let credentials = Credentials::of(&request);
        let charge = request_body::charge(&request);

        let mut response =
            match self.admit(method, &credentials, envelope, needs_leader, &call.notes).await {
                Ok(envelope) => {
                    envelope.timeline.enter(Stage::Receive);
                    let share = envelope.share.id();
                    request.extensions_mut().insert(AdmittedCall(envelope, call.notes.clone()));
                    if method.descriptor.is_client_streaming() {
                        request.extensions_mut().insert(Arc::new(Origin {
                            method: method.clone(),
                            credentials,
                            client,
                            share,
                            observers: self.observers.clone(),
                            parent,
                            stream: trace,
                            callers: self.callers.clone(),
                            sampling: self.sampling.clone(),
                            deadlines: self.deadlines,
                        }));
                    }
                    let answer = call.span().instrument(request_body::serve(
                        method,
                        request,
                        &charge,
                        &call.notes,
                    ));
                    if method.is_lock_or_election {
                        match future::select(answer, self.interruption(needs_leader)).await {
                            Either::Left((response, _)) => response,
                            Either::Right((error, _)) => Status::from(error).into_http(),
                        }
                    } else {
                        answer.await
                    }
                }
                Err(refusal) => Status::from(refusal).into_http(),
            };
        // It must not look as if the cluster had failed when the client's own time ran out.
        if client_deadline.is_some()
            && is_unavailable(&response)
            && self.deadlines.clock.now() >= deadline
        {
            response = Status::from(Error::DeadlineExceeded).into_http();
        }
        call.follow(response, method.is_open_ended.then(|| self.interruption(needs_leader)))
    }

    async fn admit(
        &self,
        method: &Method,
        credentials: &Credentials,
        envelope: Envelope,
        needs_leader: bool,
        notes: &CallNotes,
    ) -> Result<Envelope, Error> {
        if method.needs_voter && self.status.is_learner() {
            return Err(Error::NotForLearners);
        }
        if needs_leader && !self.status.has_leader() {
            return Err(Error::NoLeader);
        }
        if method.needs_cluster && self.lifecycle.phase() == Phase::Joining {
            let joined = Box::pin(self.lifecycle.reached(Phase::Serving).map(Ok));
            self.deadlines.limit(&envelope, joined).await.map_err(|_| Error::NoLeader)?;
        }
        if method.needs_keys {
            self.status.check_seeded()?;
        }
        // An endless stream's span is exported when it ends, and until then this would be an orphan.
        let is_endless = method.descriptor.is_client_streaming();
        let _span = (!is_endless).then(|| envelope.trace.span("auth.check"));
        let envelope = self.callers.identify(credentials, envelope).await;
        notes.lock().name_caller(&envelope.caller);
        self.permissions
            .authorize(&envelope, |access, caller| method.need.check(access, caller))
            .await?;
        if let Some(measure) = method.rate
            && let Some(meter) = self.limits.meter(&envelope.caller)
        {
            notes.lock().rates = Some((meter, measure));
        }
        Ok(envelope)
    }

    /// Why a call that would otherwise go on for ever has to end.
    fn interruption(&self, needs_leader: bool) -> BoxFuture<'static, Error> {
        let (lifecycle, raft) = (self.lifecycle.clone(), self.status.raft.clone());
        // Longer than an election should take, so that an ordinary one sends no watcher elsewhere.
        let timeout = 2 * self.election_timeout;
        Box::pin(async move {
            tokio::select! {
                () = lifecycle.reached(Phase::Stopping) => Error::Stopped,
                () = leaderless_for(timeout, raft), if needs_leader => Error::NoLeader,
            }
        })
    }
}

async fn leaderless_for(timeout: Duration, mut raft: watch::Receiver<RaftStatus>) {
    while raft.wait_for(|status| status.leader.is_none()).await.is_ok() {
        let elected = raft.wait_for(|status| status.leader.is_some());
        if tokio::time::timeout(timeout, elected).await.is_err() {
            return;
        }
    }
}
