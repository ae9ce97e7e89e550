//! The coordinator as a state machine. It hands each input to the procedure that it belongs to.

use quorate_messages::coordinator::CoordinatorRequest;
use quorate_model::FeatureLevel;
use quorate_proto::quorate::leader_response::Kind as Response;
use quorate_runtime::{ReplyTo, one_way};

use crate::config::Config;
use crate::context::{Effect, Observed, StepContext};
use crate::{
    compaction, corruption, features, hash_round, join, light_callers, membership, promotion,
    quotas,
};

/// An answer or a timer that a procedure waits for, on its way through the coordinator's own mailbox.
pub struct Event(Box<AnyStep>);

one_way!(Event);

enum AnyStep {
    Join(join::JoinStep),
    Membership(membership::ChangeStep),
    Promotion(promotion::PromotionStep),
    Compaction(compaction::CompactionStep),
    Corruption(corruption::CheckStep),
    Features(features::FeatureStep),
    PeerHash(hash_round::PeerQuery),
    Quotas(quotas::QuotaStep),
    LightCallers(light_callers::PollStep),
}

pub struct Core {
    config: Config,
    mailbox: ReplyTo<AnyStep>,
}

impl Core {
    pub fn new(config: Config, mailbox: ReplyTo<Event>) -> Self {
        Self { config, mailbox: ReplyTo::new(move |step| mailbox.send(Event(Box::new(step)))) }
    }

    pub fn request(&self, request: CoordinatorRequest, seen: &Observed) -> Vec<Effect> {
        self.run(seen, |cx| match request {
            CoordinatorRequest::Join(publish, reply) => {
                join::begin(publish, reply, &mut cx.nested(AnyStep::Join));
            }
            CoordinatorRequest::ChangeMembers(envelope, change, reply) => {
                membership::begin(envelope, *change, reply, &mut cx.nested(AnyStep::Membership));
            }
            CoordinatorRequest::FeatureLevel(reply) => {
                reply.send(Ok(Response::FeatureLevel(FeatureLevel::OWN.0)));
            }
            CoordinatorRequest::HasLightCallers(reply) => {
                reply.send(Ok(Response::HasLightCallers(seen.has_light_callers)));
            }
            CoordinatorRequest::Hash(envelope, query, reply) => {
                hash_round::answer_peer(envelope, query, reply, &mut cx.nested(AnyStep::PeerHash));
            }
        })
    }

    pub fn event(&self, Event(step): Event, seen: &Observed) -> Vec<Effect> {
        self.run(seen, |cx| match *step {
            AnyStep::Join(step) => {
                if join::resume(step, &mut cx.nested(AnyStep::Join)).is_ready() {
                    features::begin(&mut cx.nested(AnyStep::Features));
                    promotion::begin(&mut cx.nested(AnyStep::Promotion));
                    compaction::begin(&mut cx.nested(AnyStep::Compaction));
                    corruption::begin(&mut cx.nested(AnyStep::Corruption));
                    quotas::resume(quotas::QuotaStep::Due, &mut cx.nested(AnyStep::Quotas));
                    light_callers::resume(
                        light_callers::PollStep::Due,
                        &mut cx.nested(AnyStep::LightCallers),
                    );
                }
            }
            AnyStep::Membership(step) => {
                membership::resume(step, &mut cx.nested(AnyStep::Membership));
            }
            AnyStep::Promotion(step) => promotion::resume(step, &mut cx.nested(AnyStep::Promotion)),
            AnyStep::Compaction(step) => {
                compaction::resume(step, &mut cx.nested(AnyStep::Compaction));
            }
            AnyStep::Corruption(step) => {
                corruption::resume(step, &mut cx.nested(AnyStep::Corruption));
            }
            AnyStep::Features(step) => features::resume(step, &mut cx.nested(AnyStep::Features)),
            AnyStep::Quotas(step) => quotas::resume(step, &mut cx.nested(AnyStep::Quotas)),
            AnyStep::LightCallers(step) => {
                light_callers::resume(step, &mut cx.nested(AnyStep::LightCallers));
            }
            AnyStep::PeerHash(query) => query.resume(&mut cx.nested(AnyStep::PeerHash)),
        })
    }

    fn run(
        &self,
        seen: &Observed,
        step: impl FnOnce(&mut StepContext<'_, AnyStep>),
    ) -> Vec<Effect> {
        let (mut effects, mailbox) = (Vec::new(), self.mailbox.clone());
        step(&mut StepContext { config: &self.config, seen, effects: &mut effects, mailbox });
        effects
    }
}
