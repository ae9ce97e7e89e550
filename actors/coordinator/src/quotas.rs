//! Has the store count the keys under a new quota, and proposes the count. Only the leader does, and a new
//! leader begins again.

use std::time::Duration;

use quorate_messages::query::Question;
use quorate_model::Error;
use quorate_proto::quorate::QuotaCount;
use quorate_proto::quorate::command::Kind;

use crate::context::StepContext;

const INTERVAL: Duration = Duration::from_millis(200);

pub enum QuotaStep {
    Due,
    Counted(Result<Option<QuotaCount>, Error>),
    Proposed(Result<(), Error>),
}

pub fn resume(step: QuotaStep, cx: &mut StepContext<QuotaStep>) {
    match step {
        QuotaStep::Due | QuotaStep::Proposed(Ok(()))
            if cx.leads() && cx.seen.store.has_uncounted_quota =>
        {
            cx.query(Question::CountQuota(cx.mailbox.reply(QuotaStep::Counted)));
        }
        QuotaStep::Counted(Ok(Some(count))) => {
            cx.propose(Kind::QuotaCount(count), QuotaStep::Proposed)
        }
        _ => cx.after(INTERVAL, QuotaStep::Due),
    }
}
