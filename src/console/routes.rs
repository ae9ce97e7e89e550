//! What the pages may ask for. Each request is a POST of JSON, and an error is `{"code", "message"}` with gRPC's code.

use std::cell::RefCell;
use std::time::Duration;

use axum::response::{IntoResponse, Response};
use http::header::CONTENT_TYPE;
use http_body_util::{BodyExt, Limited};
use quorate_proto::quoratepb::inspect_client::InspectClient;
use quorate_proto::quoratepb::{EndedCall, NotableCallsRequest};
use quorate_runtime::{Clock, Stopwatch};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::Mutex;
use tonic::Status;
use tonic::body::Body;

use super::guard::API_PATH;
use super::keys::{self, JsonBytes, PrefixRequest};
use super::overview::ClusterOverview;
use super::session::ClusterSession;
use super::{ConsoleOptions, diff, leases, relay};
use crate::api::{json_refusal, replies_over_http};
use crate::client::activity::{self, Dimension, Measure};
use crate::client::check::{findings, survey};
use crate::client::limits;
use crate::client::members::{ask_each, summary_of};
use crate::net::tls::{CertificateNames, pem};

/// The largest write that a member can be set to take, in base64.
const REQUEST_BYTES_MAX: usize = 96 << 20;
/// The checks hash every member's store, so a page that is opened gets the last result for this long.
const CHECKS_KEPT_FOR: Duration = Duration::from_secs(60);
const TOP_TIMEOUT: Duration = Duration::from_secs(1);
const TOP_ROWS_MAX: usize = 200;

pub struct ConsoleRoutes {
    pub options: ConsoleOptions,
    pub session: ClusterSession,
    pub overview: RefCell<ClusterOverview>,
    pub checked: Mutex<Option<KeptChecks>>,
}

pub struct KeptChecks {
    result: Value,
    made: Stopwatch,
    /// Each member that was up, with its leader and its alarms.
    health: Vec<(u64, u64, Vec<String>)>,
}

#[derive(Deserialize)]
struct TopView {
    by: Vec<Dimension>,
    sort: Measure,
}

fn parse<'a, T: Deserialize<'a>>(body: &'a [u8]) -> tonic::Result<T> {
    serde_json::from_slice(body).map_err(|error| Status::invalid_argument(error.to_string()))
}

fn reply(value: impl Serialize) -> tonic::Result<Response> {
    let body = serde_json::to_vec(&value).map_err(|error| Status::internal(error.to_string()))?;
    Ok(([(CONTENT_TYPE, "application/json")], body).into_response())
}

fn at_least_one<T>(answers: Vec<T>, failures: &[String]) -> tonic::Result<Vec<T>> {
    if answers.is_empty() { Err(Status::unavailable(summary_of(failures))) } else { Ok(answers) }
}

impl ConsoleRoutes {
    pub async fn answer(&self, request: http::Request<Body>) -> Response {
        let (head, body) = request.into_parts();
        let name = head.uri.path().strip_prefix(API_PATH).unwrap_or_default();
        let outcome = match Limited::new(body, REQUEST_BYTES_MAX).collect().await {
            Ok(body) => self.route(name, &body.to_bytes()).await,
            Err(error) => {
                Err(Status::invalid_argument(format!("The request cannot be read: {error}")))
            }
        };
        outcome.unwrap_or_else(|status| json_refusal(&status))
    }

    async fn route(&self, name: &str, body: &[u8]) -> tonic::Result<Response> {
        let session = &self.session;
        match name {
            "session" => reply(
                json!({ "user": self.user(), "read_only": self.options.read_only, "jaeger_url": self.options.jaeger_url }),
            ),
            "overview" | "charts" => reply(self.overview.borrow().shown(session, name == "charts")),
            "checks" | "checks-again" => match session.refusal() {
                Some(refusal) => Err(Status::unavailable(refusal)),
                None => reply(self.checks(name == "checks-again").await),
            },
            "tree" => {
                let request = parse(body)?;
                reply(session.read(async |channel| keys::list(channel, &request).await).await?)
            }
            "counts" => {
                let prefixes: Vec<JsonBytes> = parse(body)?;
                reply(session.read(async |channel| keys::count(channel, &prefixes).await).await?)
            }
            "changes" => {
                let PrefixRequest { prefix, .. } = parse(body)?;
                let changes =
                    session.read(async |channel| keys::changes(channel, &prefix.0).await).await?;
                Ok(replies_over_http(changes, true).await)
            }
            "diff" => {
                let request = parse(body)?;
                let compared = tokio::task::spawn_blocking(move || diff::of(&request)).await;
                reply(compared.map_err(|error| Status::internal(error.to_string()))?)
            }
            "leases" => {
                let request = parse(body)?;
                reply(session.read(async |channel| leases::page(channel, &request).await).await?)
            }
            "locks" => reply(session.read(leases::locks).await?),
            "limits" => {
                let (list, failures) =
                    limits::from_all(&session.members()).await.map_err(Status::unavailable)?;
                reply(json!({ "maxima": limits::maxima(&list.limits), "failures": failures }))
            }
            "top" => reply(self.top(parse(body)?).await?),
            "notable-calls" => reply(self.notable_calls().await?),
            _ => relay::call(session, name, body, self.options.read_only).await,
        }
    }

    /// As a member finds it: the login's name, or else the certificate's.
    fn user(&self) -> Option<String> {
        let settings = &self.session.connector.settings;
        settings.login.as_ref().map(|(name, _)| name.clone()).or_else(|| {
            let [file, _] = settings.tls.client_pair.as_ref()?;
            let certificates = pem::certificates(&std::fs::read(file).ok()?).ok()?;
            CertificateNames::of(certificates.first()?).ok()?.common_name
        })
    }

    async fn checks(&self, again: bool) -> Value {
        let mut checked = self.checked.lock().await;
        let health = Vec::from_iter(
            self.session
                .statuses()
                .into_iter()
                .map(|(id, status)| (id, status.leader, status.errors)),
        );
        let holds = |kept: &&KeptChecks| {
            !again && kept.health == health && kept.made.elapsed() < CHECKS_KEPT_FOR
        };
        if let Some(kept) = checked.as_ref().filter(holds) {
            return kept.result.clone();
        }
        let survey = survey::take(&self.session.connector, &self.session.members()).await;
        let now = Clock::since_unix_epoch();
        let result = json!({ "unix_ms": now.as_millis() as u64, "findings": findings::of(&survey, now.as_secs() as i64) });
        *checked = Some(KeptChecks { result: result.clone(), made: Stopwatch::start(), health });
        result
    }

    async fn top(&self, TopView { by, sort }: TopView) -> tonic::Result<Value> {
        let (reports, failures) = activity::ask_all(&self.session.members(), TOP_TIMEOUT).await;
        let mut rows = activity::add_up(at_least_one(reports, &failures)?, &by, sort);
        rows.truncate(TOP_ROWS_MAX);
        Ok(json!({ "rows": rows, "failures": failures }))
    }

    async fn notable_calls(&self) -> tonic::Result<Value> {
        let ask =
            async |channel| InspectClient::new(channel).notable_calls(NotableCallsRequest {}).await;
        let (answers, failures) = ask_each(&self.session.members(), ask).await;
        let answers = at_least_one(answers, &failures)?;
        let mut calls = Vec::from_iter(
            answers
                .iter()
                .flat_map(|(member, answer)| answer.calls.iter().map(move |call| (member, call))),
        );
        calls.sort_by_key(|(_, call)| std::cmp::Reverse(call.unix_ms));
        let shown = |(member, call): (&String, &EndedCall)| {
            let EndedCall {
                unix_ms,
                method,
                code,
                error,
                stages,
                user,
                client,
                key,
                range_end,
                trace_id,
            } = call;
            let stages = Vec::from_iter(
                stages.iter().map(|stage| json!({ "name": stage.name, "took_us": stage.took_us })),
            );
            json!({
                "member": member, "unix_ms": unix_ms, "method": method, "code": code, "error": error, "stages": stages,
                "user": user, "client": client, "key": key, "range_end": range_end, "trace_id": trace_id,
            })
        };
        Ok(json!({ "calls": Vec::from_iter(calls.into_iter().map(shown)), "failures": failures }))
    }
}
