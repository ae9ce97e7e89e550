//! `--auto-promote-learners`: every election timeout the leader asks for the promotion of each learner
//! that has started, one after the other. The usual rules decide whether it is in sync.

use prometheus::{IntCounter, IntCounterVec};
use quorate_model::Error;
use quorate_proto::etcdserverpb::Member;
use quorate_proto::quorate::MemberChange;
use quorate_proto::quorate::member_change::Kind;
use quorate_runtime::Metrics;

use crate::context::{Effect, StepContext};
use crate::membership;

pub enum PromotionStep {
    Due(PromotionRound),
    Deciding(Box<membership::ChangeStep>),
    Decided(PromotionRound, String, Result<(), Error>),
}

pub struct PromotionRound {
    /// Those whose turn is still to come.
    learners: Vec<Member>,
    last_request_id: u64,
}

pub fn begin(cx: &mut StepContext<PromotionStep>) {
    if cx.config.auto_promote_learners {
        promote_next(PromotionRound { learners: Vec::new(), last_request_id: cx.config.seed }, cx);
    }
}

pub fn resume(step: PromotionStep, cx: &mut StepContext<PromotionStep>) {
    match step {
        PromotionStep::Due(round) => {
            // A learner announces itself through the log, so one that has a name has started.
            let members = cx.seen.cluster.members.iter().rev();
            let learners =
                members.filter(|m| m.is_learner && !m.name.is_empty()).cloned().collect();
            promote_next(PromotionRound { learners, ..round }, cx);
        }
        PromotionStep::Deciding(step) => membership::resume(*step, &mut cx.nested(deciding)),
        PromotionStep::Decided(round, learner, result) => {
            if let Err(error) = &result {
                tracing::debug!(learner, %error, "cannot promote a learner yet");
            }
            // Such a change has not been refused. The next round, here or elsewhere, asks again.
            if result != Err(Error::NotLeader) {
                cx.effects.push(Effect::Promoted(result));
            }
            promote_next(round, cx);
        }
    }
}

fn deciding(step: membership::ChangeStep) -> PromotionStep {
    PromotionStep::Deciding(step.into())
}

fn promote_next(mut round: PromotionRound, cx: &mut StepContext<PromotionStep>) {
    let Some(Member { id, name, .. }) = round.learners.pop().filter(|_| cx.leads()) else {
        return cx.after(cx.config.election_timeout, PromotionStep::Due(round));
    };
    round.last_request_id = round.last_request_id.wrapping_add(1);
    let (request_id, kind) = (round.last_request_id, Some(Kind::Promote(id)));
    let reply = cx.mailbox.reply(|result| PromotionStep::Decided(round, name, result.map(drop)));
    let change = MemberChange { request_id, kind, lineage: 0 };
    membership::begin(cx.envelope(), change, reply, &mut cx.nested(deciding));
}

/// As in etcd, a promotion counts on the member that was asked for it. So the API shares these.
#[derive(Clone)]
pub struct PromotionMetrics {
    successes: IntCounter,
    failures: IntCounterVec,
}

impl PromotionMetrics {
    pub fn new(metrics: &Metrics) -> Self {
        Self {
            successes: metrics.counter(
                "etcd_server_learner_promote_successes",
                "Promotions asked of this member that took effect.",
            ),
            failures: metrics.counters(
                "etcd_server_learner_promote_failures",
                "Promotions asked of this member that failed.",
                &["Reason"],
            ),
        }
    }

    pub fn count(&self, failure: Option<&Error>) {
        match failure {
            None => self.successes.inc(),
            Some(error) => self.failures.with_label_values(&[error.to_string()]).inc(),
        }
    }
}
