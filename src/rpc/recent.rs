//! The warning for a slow call, and the calls that are kept for /debug/requests and the console.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, SystemTime};

use quorate_model::ClientAddress;
use quorate_model::text::KeyDisplay;
use quorate_proto::quoratepb::{EndedCall, ended_call};
use quorate_runtime::{Breakdown, TraceContext};
use tonic::Code;

use super::ended::Ended;
use super::methods::code_name;
use crate::config::Settings;
use crate::telemetry::RateLimit;

const KEPT: usize = 100;
const WARNINGS_PER_S_MAX: u32 = 10;

pub struct RecentCalls {
    slow_after: Duration,
    warnings: RateLimit,
    key_display: KeyDisplay,
    /// Otherwise only the slow and the failed are kept.
    keeps_latest: bool,
    kept: Mutex<Kept>,
}

#[derive(Default)]
struct Kept {
    latest: VecDeque<Arc<KeptCall>>,
    slow_or_failed: VecDeque<Arc<KeptCall>>,
}

struct KeptCall {
    ended_at: SystemTime,
    method: Arc<str>,
    code: Code,
    spent: Breakdown,
    trace: TraceContext,
    user: Option<String>,
    client: ClientAddress,
    key: Option<String>,
    range_end: Option<String>,
    count: Option<i64>,
    response_bytes: u64,
    error: String,
}

impl KeptCall {
    fn line(&self) -> String {
        let Self { ended_at, method, code, spent, .. } = self;
        let fields = [
            ("user", self.user.clone()),
            ("client", Some(self.client.to_string())),
            ("key", self.key.clone()),
            ("range_end", self.range_end.clone()),
            ("count", self.count.map(|count| count.to_string())),
            ("bytes", Some(self.response_bytes.to_string())),
            ("error", Some(self.error.clone()).filter(|error| !error.is_empty())),
            ("trace", self.trace.trace_id().map(|id| id.to_string())),
        ];
        let fields =
            fields.into_iter().filter_map(|(name, value)| Some(format!("\t{name} {}", value?)));
        let (when, took) = (humantime::format_rfc3339_micros(*ended_at), spent.total());
        format!(
            "{when}\t{took:.1?}\t{method}\t{}\t{spent}{}\n",
            code_name(*code),
            String::from_iter(fields)
        )
    }

    fn message(&self) -> EndedCall {
        let stage = |(name, took): (&str, Duration)| ended_call::Stage {
            name: name.into(),
            took_us: took.as_micros() as u64,
        };
        EndedCall {
            unix_ms: self
                .ended_at
                .duration_since(SystemTime::UNIX_EPOCH)
                .unwrap_or_default()
                .as_millis() as u64,
            method: self.method.to_string(),
            code: code_name(self.code).into(),
            error: self.error.clone(),
            stages: self.spent.stages().into_iter().map(stage).collect(),
            user: self.user.clone().unwrap_or_default(),
            client: self.client.to_string(),
            key: self.key.clone().unwrap_or_default(),
            range_end: self.range_end.clone().unwrap_or_default(),
            trace_id: self.trace.trace_id().map(|id| id.to_string()).unwrap_or_default(),
        }
    }
}

impl RecentCalls {
    pub fn new(settings: &Settings) -> Self {
        Self {
            slow_after: settings.warning_unary_request_duration,
            warnings: RateLimit::per_second(WARNINGS_PER_S_MAX),
            key_display: settings.key_display(),
            keeps_latest: settings.serves_debug_pages(),
            kept: Mutex::default(),
        }
    }

    pub(super) fn add(&self, call: &Ended<'_>, trace: TraceContext) {
        let is_slow = call.is_slower_than(self.slow_after);
        if is_slow && let Some(not_logged) = self.warnings.admit() {
            self.warn(call, not_logged);
        }
        let is_notable =
            is_slow || call.has_failed() || (call.code != Code::Ok && !call.method.may_last());
        if !is_notable && !self.keeps_latest {
            return;
        }
        let (notes, (key, range_end)) = (call.notes, call.notes.keys_text(self.key_display));
        let call = Arc::new(KeptCall {
            ended_at: SystemTime::now(),
            method: call.method.path.clone(),
            code: call.code,
            spent: call.spent,
            trace,
            user: notes.user_text(),
            client: notes.client,
            key,
            range_end,
            count: notes.count,
            response_bytes: call.response_bytes,
            error: call.error.to_owned(),
        });
        let Kept { latest, slow_or_failed } =
            &mut *self.kept.lock().unwrap_or_else(PoisonError::into_inner);
        for list in self
            .keeps_latest
            .then_some(latest)
            .into_iter()
            .chain(is_notable.then_some(slow_or_failed))
        {
            list.truncate(KEPT - 1);
            list.push_front(call.clone());
        }
    }

    fn warn(&self, call: &Ended<'_>, not_logged: u64) {
        let (notes, (key, range_end)) = (call.notes, call.notes.keys_text(self.key_display));
        tracing::warn!(
            method = %call.method.path,
            code = code_name(call.code),
            error = Some(call.error).filter(|error| !error.is_empty()),
            took = ?call.spent.total(),
            spent = %call.spent,
            user = notes.user_text(),
            client = %notes.client,
            key,
            range_end,
            request_bytes = notes.request_bytes,
            response_count = notes.count,
            response_bytes = call.response_bytes,
            not_logged = Some(not_logged).filter(|count| *count > 0),
            detail = "request took too long",
            "request stats"
        );
    }

    pub fn slow_or_failed(&self) -> Vec<EndedCall> {
        let kept = self.kept.lock().unwrap_or_else(PoisonError::into_inner);
        kept.slow_or_failed.iter().map(|call| call.message()).collect()
    }

    pub fn page(&self) -> String {
        let kept = self.kept.lock().unwrap_or_else(PoisonError::into_inner);
        let [notable, latest] = [&kept.slow_or_failed, &kept.latest]
            .map(|list| String::from_iter(list.iter().map(|call| call.line())));
        format!(
            "Slow or failed calls
{notable}
Latest calls
{latest}"
        )
    }
}
