//! Puts the member and its role where Jaeger's timeline shows them. A row there has only a span's service
//! and its name:
//!
//! ```text
//! etcd               etcdserverpb.KV/Put
//! etcd/m2            auth.check
//! etcd/m1 (leader)   raft.append
//! ```
//!
//! A call's own span keeps the service that people search for, and the name that OpenTelemetry's
//! conventions give it. Its member is that of its first step.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use opentelemetry::trace::{Span as _, SpanKind};
use opentelemetry::{Context, KeyValue};
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::trace::{Span, SpanData, SpanProcessor};

const IS_LEADER: &str = "quorate.is_leader";

/// Notes on each span whether the member led when it began.
#[derive(Clone, Default)]
pub struct LeaderTagger(Arc<OnceLock<Box<dyn Fn() -> bool + Send + Sync>>>);

impl LeaderTagger {
    pub fn follow(&self, leads: impl Fn() -> bool + Send + Sync + 'static) {
        self.0.get_or_init(|| Box::new(leads));
    }
}

impl std::fmt::Debug for LeaderTagger {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("LeaderTagger")
    }
}

impl SpanProcessor for LeaderTagger {
    fn on_start(&self, span: &mut Span, _: &Context) {
        span.set_attribute(KeyValue::new(IS_LEADER, self.0.get().is_some_and(|leads| leads())));
    }

    fn on_end(&self, _: SpanData) {}

    fn force_flush(&self) -> OTelSdkResult {
        Ok(())
    }

    fn shutdown_with_timeout(&self, _: Duration) -> OTelSdkResult {
        Ok(())
    }
}

#[derive(Debug)]
pub struct MemberLabels {
    pub service: String,
    pub member: String,
}

impl MemberLabels {
    /// For calls, for a follower's steps and for a leader's.
    pub fn services(&self) -> [String; 3] {
        let Self { service, member } = self;
        [service.clone(), format!("{service}/{member}"), format!("{service}/{member} (leader)")]
    }

    /// In the order of [`Self::services`].
    pub fn sort(spans: Vec<SpanData>) -> [Vec<SpanData>; 3] {
        let mut sorted: [Vec<SpanData>; 3] = Default::default();
        for span in spans {
            let is_leader = span.attributes.contains(&KeyValue::new(IS_LEADER, true));
            let is_step = span.span_kind != SpanKind::Server;
            sorted[usize::from(is_step) + usize::from(is_step && is_leader)].push(span);
        }
        sorted
    }
}
