//! The warning for a slow call, and the lines of /debug/requests.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, SystemTime};

use quorate_model::text::KeyDisplay;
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
    /// `None` unless the debug pages are on.
    kept: Option<Mutex<Kept>>,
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
    /// Who asked for what, and what they got.
    subject: String,
}

impl RecentCalls {
    pub fn new(settings: &Settings) -> Self {
        Self {
            slow_after: settings.warning_unary_request_duration,
            warnings: RateLimit::per_second(WARNINGS_PER_S_MAX),
            key_display: settings.key_display(),
            kept: settings.serves_debug_pages().then(Mutex::default),
        }
    }

    pub(super) fn add(&self, call: &Ended<'_>, trace: TraceContext) {
        let is_slow = call.is_slower_than(self.slow_after);
        if is_slow && let Some(not_logged) = self.warnings.admit() {
            self.warn(call, not_logged);
        }
        let Some(kept) = &self.kept else { return };
        let is_notable =
            is_slow || call.has_failed() || (call.code != Code::Ok && !call.method.may_last());
        let call = Arc::new(KeptCall {
            ended_at: SystemTime::now(),
            method: call.method.path.clone(),
            code: call.code,
            spent: call.spent,
            trace,
            subject: self.subject(call),
        });
        let Kept { latest, slow_or_failed } =
            &mut *kept.lock().unwrap_or_else(PoisonError::into_inner);
        for list in std::iter::once(latest).chain(is_notable.then_some(slow_or_failed)) {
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

    fn subject(&self, call: &Ended<'_>) -> String {
        let (notes, (key, range_end)) = (call.notes, call.notes.keys_text(self.key_display));
        let fields = [
            ("user", notes.user_text()),
            ("client", Some(notes.client.to_string())),
            ("key", key),
            ("range_end", range_end),
            ("count", notes.count.map(|count| count.to_string())),
            ("bytes", Some(call.response_bytes.to_string())),
            ("error", (!call.error.is_empty()).then(|| call.error.to_owned())),
        ];
        fields
            .into_iter()
            .filter_map(|(name, value)| Some(format!("\t{name} {}", value?)))
            .collect()
    }

    pub fn page(&self) -> String {
        let Some(kept) = &self.kept else { return String::new() };
        let kept = kept.lock().unwrap_or_else(PoisonError::into_inner);
        let line = |call: &Arc<KeptCall>| {
            let KeptCall { ended_at, method, code, spent, trace, subject } = &**call;
            let (when, took) = (humantime::format_rfc3339_micros(*ended_at), spent.total());
            let trace = trace.trace_id().map(|id| format!("\ttrace {id}")).unwrap_or_default();
            format!("{when}\t{took:.1?}\t{method}\t{}\t{spent}{subject}{trace}\n", code_name(*code))
        };
        let [notable, latest] = [&kept.slow_or_failed, &kept.latest]
            .map(|list| String::from_iter(list.iter().map(line)));
        format!("Slow or failed calls\n{notable}\nLatest calls\n{latest}")
    }
}
