//! Whatever hears of a call when it ends: its span, the log, /debug/requests, the audit log and `top`.

use std::time::Duration;

use quorate_model::ClientAddress;
use quorate_model::text::KeyDisplay;
use quorate_runtime::{Span, TraceContext};

use super::activity::Activity;
use super::ended::Ended;
use super::notes::Notes;
use super::recent::RecentCalls;
use super::{audit, span_attributes};
use crate::config::Settings;
use crate::telemetry::{AuditLog, RateLimit};

const SLOW_TRACES_PER_S_MAX: u32 = 10;

pub struct Observers {
    pub recent: RecentCalls,
    pub activity: Activity,
    audit: Option<AuditLog>,
    audits_reads: bool,
    slow_traces: Option<(Duration, RateLimit)>,
    key_display: KeyDisplay,
}

impl Observers {
    pub fn new(settings: &Settings, audit: Option<AuditLog>) -> Self {
        let threshold = settings.distributed_tracing_slow_threshold;
        Self {
            recent: RecentCalls::new(settings),
            activity: Activity::default(),
            audit,
            audits_reads: settings.audit_log_reads,
            slow_traces: (settings.enable_distributed_tracing && !threshold.is_zero())
                .then(|| (threshold, RateLimit::per_second(SLOW_TRACES_PER_S_MAX))),
            key_display: settings.key_display(),
        }
    }

    pub fn begin_notes(&self, client: ClientAddress, span: &Span) -> Notes {
        let is_traced = self.slow_traces.is_some() || span.context().is_sampled();
        Notes::new(client, is_traced || self.audit.is_some())
    }

    pub(super) fn call_ended(&self, call: &Ended<'_>, span: &mut Span) {
        if let Some((threshold, limit)) = &self.slow_traces
            && !span.context().is_sampled()
            && (call.is_slower_than(*threshold) || call.is_server_error())
            && let Some(not_exported) = limit.admit()
        {
            *span =
                TraceContext::reconstruct(call.method.path[1..].to_owned(), &call.spent.stages());
            span.set("quorate.exported_because", || {
                if call.is_server_error() { "error" } else { "slow" }
            });
            span.set("quorate.not_exported", || not_exported as i64);
        }
        self.request_ended(call, span);
        let _entered = span.enter();
        self.recent.add(call, span.context());
    }

    /// For one request on a stream too.
    pub fn request_ended(&self, call: &Ended<'_>, span: &mut Span) {
        if span.context().is_sampled() {
            span_attributes::set(span, call, self.key_display);
        }
        let changes = !(call.method.is_read || call.notes.only_reads);
        let is_wanted = self.audits_reads && !call.method.path.starts_with("/grpc.");
        if let Some(log) = self.audit.as_ref().filter(|_| changes || is_wanted || call.has_failed())
        {
            log.append(&audit::line(call, span.context(), self.key_display));
        }
    }
}
