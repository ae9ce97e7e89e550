//! A flood of writes through one member delays the callers of all. So a member that has a heavy writer,
//! and no light caller of its own to hold it back for, asks its peers whether they have one.

use std::time::Duration;

use quorate_messages::peer::{ForwardCall, LeaderCall};
use quorate_model::{Error, FeatureLevel, MemberId};
use quorate_proto::quorate::leader_request;
use quorate_proto::quorate::leader_response::Kind as Response;

use crate::context::{Effect, StepContext};

/// Well within the second for which an answer counts.
const INTERVAL: Duration = Duration::from_millis(200);

pub enum PollStep {
    Due,
    Answered(Result<Response, Error>),
}

pub fn resume(step: PollStep, cx: &mut StepContext<PollStep>) {
    match step {
        PollStep::Due => {
            cx.after(INTERVAL, PollStep::Due);
            let is_understood = FeatureLevel::of(&cx.seen.cluster) >= FeatureLevel::FORMAT_2;
            if is_understood && cx.seen.has_heavy_writers && !cx.seen.has_light_callers {
                ask_peers(cx);
            }
        }
        PollStep::Answered(Ok(Response::HasLightCallers(true))) => {
            cx.effects.push(Effect::LightPeer)
        }
        PollStep::Answered(_) => {}
    }
}

fn ask_peers(cx: &mut StepContext<PollStep>) {
    for member in cx.seen.cluster.members.iter().filter(|member| member.id != cx.config.id.0) {
        let (request, reply) =
            (leader_request::Kind::HasLightCallers(true), cx.mailbox.reply(PollStep::Answered));
        let call = LeaderCall { envelope: cx.envelope(), request, reply };
        cx.effects.push(Effect::Forward(ForwardCall { to: MemberId(member.id), call }));
    }
}
