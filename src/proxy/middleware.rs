//! The middleware of a proxy. It counts and logs calls as a member's does, and leaves all checks of
//! the caller to the member behind it.

use std::sync::Arc;

use futures_util::FutureExt;
use http::{Request, Response};
use quorate_model::Error;
use quorate_runtime::fairness::Share;
use quorate_runtime::{Metrics, Stage, Timeline};
use tokio_util::sync::CancellationToken;
use tonic::body::Body;

use crate::config::Settings;
use crate::rpc::{Call, Methods, Observers, PROXIED_CONNECTION, Service, request_body};
use crate::telemetry::Parent;

pub struct ProxyMiddleware {
    methods: Methods,
    observers: Arc<Observers>,
    stopping: CancellationToken,
}

impl ProxyMiddleware {
    pub fn new(
        services: Vec<(&str, Service)>,
        settings: &Settings,
        metrics: &Metrics,
        stopping: CancellationToken,
    ) -> Self {
        let methods = Methods::new(services, metrics, settings.metrics);
        Self { methods, observers: Arc::new(Observers::new(settings, None)), stopping }
    }

    pub async fn call(self: Arc<Self>, mut request: Request<Body>) -> Response<Body> {
        let method = match self.methods.begin(&request) {
            Ok(method) => method,
            Err(unknown) => return unknown.into_http(),
        };
        let connection = request.extensions().get().map(Share::id).unwrap_or_default();
        request.headers_mut().insert(PROXIED_CONNECTION, connection.0.into());
        let (timeline, charge) = (Timeline::start(), request_body::charge(&request));
        timeline.enter(Stage::Leader);
        let span = Parent::of(request.headers()).trace().remote_span();
        let call = Call::begin(
            method.clone(),
            request.extensions(),
            span,
            timeline,
            self.observers.clone(),
        );
        let response = call
            .span()
            .instrument(request_body::serve(method, request, &charge, &call.notes))
            .await;
        let stopped = || self.stopping.clone().cancelled_owned().map(|()| Error::Stopped).boxed();
        call.follow(response, method.is_open_ended.then(stopped))
    }
}
