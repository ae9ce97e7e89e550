//! The standby actor as a state machine. It says which jobs are to run, and takes the leader through a
//! promotion or a hand-over.
//!
//! A promotion has four steps, each begun by the end of the one before:
//!
//! | Step | What happens | If the leader dies here |
//! |---|---|---|
//! | `Checking` | a job compares the two clusters | nothing has changed |
//! | `Holding` | "fencing" is committed, and writes wait | the next leader goes back to "following" |
//! | `Fencing` | a job fences the source, and copies the rest | likewise, and it lifts the fence |
//! | `TakingOver` | "primary" is committed | the log decides between this and going back |
//!
//! The fence is raised only after "fencing" is committed, so every later leader knows to look for it. It
//! is lifted only after "following" is committed, after which that attempt's "primary" is refused for its
//! epoch. So at no moment do both clusters take writes.
//!
//! A new leader never carries an attempt on. Hours may have passed, and clients may have gone back.

use std::time::Duration;

use quorate_messages::standby::StandbyReply;
use quorate_model::{Error, FeatureLevel, Revision, Term};
use quorate_proto::quorate::StandbyState;
use quorate_proto::quoratepb::hand_over_request::Step;
use quorate_proto::quoratepb::{self as pb, StandbyPhase};
use quorate_runtime::Time;

/// Writes wait this long at most. It is below any member's request timeout.
pub const HOLD_MAX: Duration = Duration::from_secs(3);

#[derive(Clone, Copy)]
pub struct Config {
    pub request_timeout: Duration,
    pub quota_bytes: u64,
    /// For the nonce of the cluster's fences.
    pub seed: u64,
}

/// What the other actors have published.
#[derive(Clone)]
pub struct Seen {
    pub leading: Option<Term>,
    pub state: StandbyState,
    pub feature_level: FeatureLevel,
    pub revision: Revision,
    pub now: Time,
}

/// Work that goes on for as long as it is wanted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Duty {
    /// Every member measures its lag, and so also finds out when its session has gone dead.
    Measure,
    Follow(Term),
    Check(Term, pb::PromoteRequest),
    Fence(Term),
    WatchFormerSource(Term),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SourceCondition {
    Ready,
    Lost,
}

pub enum Input {
    /// The leader or the phase may have changed, or time has passed.
    Changed,
    Promote(pb::PromoteRequest, StandbyReply<pb::PromoteResponse>),
    HandOver(pb::HandOverRequest, StandbyReply<pb::HandOverResponse>),
    Checked(Result<SourceCondition, String>),
    /// With the source's last revision, which the store has reached.
    Fenced(Result<Revision, String>),
    /// The outcome of the last [`Effects::proposal`].
    Proposed(Result<(), Error>),
}

#[derive(Default)]
pub struct Effects {
    /// All that are to run. Any other is stopped, before the proposal is made.
    pub duties: Vec<Duty>,
    /// For this term only. There is no other until [`Input::Proposed`].
    pub proposal: Option<(Term, StandbyState)>,
    /// Asks for [`Input::Changed`] at that time.
    pub wake_at: Option<Time>,
}

enum Operation {
    Promotion(PromotionStage, StandbyReply<pb::PromoteResponse>),
    /// With the reply to the step whose phase is being committed.
    HandOver(Option<(Step, StandbyReply<pb::HandOverResponse>)>),
}

#[derive(Clone, Copy)]
enum PromotionStage {
    Checking(pb::PromoteRequest),
    Holding(SourceCondition),
    Fencing,
    TakingOver(SourceCondition, Revision),
}

#[derive(Default)]
pub struct Core {
    /// For a cluster that becomes a standby by a hand-over.
    fence_nonce: u32,
    term: Option<Term>,
    /// One at a time, and only while this member leads.
    operation: Option<Operation>,
    held_since: Time,
    is_proposing: bool,
    proposal: Option<StandbyState>,
}

impl Core {
    pub fn new(config: Config) -> Self {
        Self { fence_nonce: config.seed as u32, ..Self::default() }
    }

    pub fn handle(&mut self, input: Input, seen: &Seen) -> Effects {
        // The outcome of a proposal says more than the loss of leadership does.
        if self.term != seen.leading && !self.is_proposing {
            self.give_up("the leader has changed");
        }
        match input {
            Input::Changed => {}
            Input::Promote(request, reply) => self.promote(request, reply, seen),
            Input::HandOver(request, reply) => self.hand_over(request, reply, seen),
            Input::Checked(condition) => self.checked(condition, seen),
            Input::Fenced(last) => self.fenced(last, seen),
            Input::Proposed(outcome) => self.proposed(outcome, seen),
        }
        if !self.is_proposing {
            self.end_stale_hold(seen);
        }
        let proposal = self.proposal.take().zip(self.term).map(|(state, term)| (term, state));
        let wake_at = self.is_waiting_in_hold().then(|| self.held_since + HOLD_MAX);
        Effects { duties: self.duties(seen), proposal, wake_at }
    }

    fn duties(&self, Seen { leading, state, .. }: &Seen) -> Vec<Duty> {
        use PromotionStage::{Checking, Fencing, Holding, TakingOver};
        let mut duties = Vec::from_iter(state.phase().has_source().then_some(Duty::Measure));
        let Some(term) = *leading else { return duties };
        if state.phase() == StandbyPhase::Primary && state.source_cluster_id != 0 {
            duties.push(Duty::WatchFormerSource(term));
        }
        match self.operation {
            // The revision of the take-over is being settled, so nothing more may be copied.
            Some(Operation::Promotion(Holding(SourceCondition::Lost) | TakingOver(..), _)) => {
                return duties;
            }
            Some(Operation::Promotion(Checking(request), _)) => {
                duties.push(Duty::Check(term, request))
            }
            Some(Operation::Promotion(Fencing, _)) => duties.push(Duty::Fence(term)),
            _ => {}
        }
        duties
            .extend((state.phase().has_source() && !state.diverged).then_some(Duty::Follow(term)));
        duties
    }

    fn propose(&mut self, state: StandbyState) {
        (self.proposal, self.is_proposing) = (Some(state), true);
    }

    fn check_idle(&self, seen: &Seen) -> Result<(), String> {
        match seen.leading {
            None => Err(Error::NotLeader.to_string()),
            Some(_) if self.operation.is_some() || self.is_proposing => {
                Err("a promotion or a hand-over is under way; run this again when it has ended"
                    .into())
            }
            Some(_) => Ok(()),
        }
    }

    fn promote(
        &mut self,
        request: pb::PromoteRequest,
        reply: StandbyReply<pb::PromoteResponse>,
        seen: &Seen,
    ) {
        let StandbyState { takeover_revision: revision, forced, .. } = seen.state;
        let answer = match (self.check_idle(seen), seen.state.phase()) {
            (Err(cause), _) => Err(cause),
            (_, StandbyPhase::Following) => {
                tracing::info!(force = request.force, "promotion: checking");
                let checking = Operation::Promotion(PromotionStage::Checking(request), reply);
                return (self.term, self.operation) = (seen.leading, Some(checking));
            }
            (_, StandbyPhase::Primary) if seen.state.epoch == 0 => {
                Err("this cluster is not a standby; one is started with --standby-of".into())
            }
            (_, StandbyPhase::Primary) => Ok(pb::PromoteResponse {
                revision,
                forced,
                was_primary: true,
                ..Default::default()
            }),
            (_, StandbyPhase::Seeding) => Err("the standby is being seeded, and lacks data".into()),
            (_, StandbyPhase::Fencing | StandbyPhase::HandingOver) => {
                Err("an earlier attempt is being ended; run this again".into())
            }
        };
        reply.send(Ok(answer));
    }

    fn checked(&mut self, condition: Result<SourceCondition, String>, seen: &Seen) {
        let Some(Operation::Promotion(stage @ PromotionStage::Checking(_), _)) =
            &mut self.operation
        else {
            return;
        };
        match condition {
            Ok(_) if seen.state.phase() != StandbyPhase::Following => {
                self.give_up(
                    "the standby has fallen behind a compaction, and is being seeded again",
                );
            }
            Ok(condition) => {
                (*stage, self.held_since) = (PromotionStage::Holding(condition), seen.now);
                self.propose(seen.state.then(StandbyPhase::Fencing));
            }
            Err(cause) => self.give_up(&cause),
        }
    }

    fn fenced(&mut self, last: Result<Revision, String>, seen: &Seen) {
        let Some(Operation::Promotion(PromotionStage::Fencing, _)) = self.operation else { return };
        match last {
            Ok(last) => self.take_over(SourceCondition::Ready, last, seen),
            Err(cause) => self.give_up(&cause),
        }
    }

    fn take_over(&mut self, condition: SourceCondition, last: Revision, seen: &Seen) {
        if let Some(Operation::Promotion(stage, _)) = &mut self.operation {
            *stage = PromotionStage::TakingOver(condition, last);
        }
        self.propose(StandbyState {
            takeover_revision: last.0,
            forced: condition == SourceCondition::Lost,
            source_moved_to: 0,
            diverged: false,
            ..seen.state.then(StandbyPhase::Primary)
        });
    }

    fn hand_over(
        &mut self,
        request: pb::HandOverRequest,
        reply: StandbyReply<pb::HandOverResponse>,
        seen: &Seen,
    ) {
        match self.next_of_hand_over(&request, seen) {
            Ok(Some(next)) => {
                let committing = Operation::HandOver(Some((request.step(), reply)));
                (self.term, self.operation) = (seen.leading, Some(committing));
                self.held_since = seen.now;
                self.propose(next);
            }
            Ok(None) => reply.send(Ok(Ok(pb::HandOverResponse::default()))),
            Err(cause) => reply.send(Ok(Err(cause))),
        }
    }

    fn next_of_hand_over(
        &self,
        request: &pb::HandOverRequest,
        seen @ Seen { state, .. }: &Seen,
    ) -> Result<Option<StandbyState>, String> {
        if request.step() == Step::Finish {
            let is_held = matches!(self.operation, Some(Operation::HandOver(None)));
            return match is_held && state.epoch == request.epoch {
                true => Ok(Some(state.then(StandbyPhase::Following))),
                false => Err(format!(
                    "writes could not be held: it took over {HOLD_MAX:?}, or the leader has changed"
                )),
            };
        }
        let is_announced = state.source_cluster_id != request.cluster_id || self.is_proposing;
        if request.step() == Step::Announce && is_announced {
            return Ok(None);
        }
        self.check_idle(seen)?;
        if state.phase() != StandbyPhase::Primary {
            return Err(format!("this cluster is {}, and not a primary", state.phase().name()));
        }
        if seen.feature_level < FeatureLevel::FORMAT_2 {
            return Err("not every member runs this release yet".into());
        }
        Ok(Some(match request.step() {
            Step::Hold => StandbyState {
                source_cluster_id: request.cluster_id,
                source_endpoints: request.endpoints.clone(),
                handed_over: true,
                fence_nonce: self.fence_nonce,
                phase: StandbyPhase::HandingOver.into(),
                ..without_source(state)
            },
            _ => without_source(state),
        }))
    }

    fn proposed(&mut self, outcome: Result<(), Error>, seen: &Seen) {
        use PromotionStage::{Fencing, Holding, TakingOver};
        self.is_proposing = false;
        if let Err(error) = outcome {
            return self
                .give_up(&format!("the change of phase may or may not be committed: {error}"));
        }
        match self.operation.take() {
            Some(Operation::Promotion(Holding(condition), reply)) => {
                tracing::info!("promotion: holding writes");
                self.operation = Some(Operation::Promotion(Fencing, reply));
                if condition == SourceCondition::Lost {
                    self.take_over(condition, seen.revision, seen);
                }
            }
            Some(Operation::Promotion(TakingOver(condition, Revision(revision)), reply)) => {
                let held_ms = (seen.now - self.held_since).as_millis() as u64;
                let forced = condition == SourceCondition::Lost;
                tracing::info!(revision, held_ms, forced, "promotion: took over");
                reply.send(Ok(Ok(pb::PromoteResponse {
                    revision,
                    forced,
                    held_ms,
                    ..Default::default()
                })));
            }
            Some(Operation::HandOver(Some((step, reply)))) => {
                let (epoch, Revision(revision)) = (seen.state.epoch, seen.revision);
                self.operation = (step == Step::Hold).then_some(Operation::HandOver(None));
                reply.send(Ok(Ok(pb::HandOverResponse { epoch, revision })));
            }
            other => self.operation = other,
        }
    }

    fn is_waiting_in_hold(&self) -> bool {
        use Operation::{HandOver, Promotion};
        matches!(self.operation, Some(Promotion(PromotionStage::Fencing, _) | HandOver(None)))
    }

    /// Goes back to the phase before the hold, if no operation of this leader's is going on with it.
    fn end_stale_hold(&mut self, seen: &Seen) {
        if self.term != seen.leading {
            self.give_up("the leader has changed");
        } else if self.is_waiting_in_hold() && seen.now >= self.held_since + HOLD_MAX {
            self.give_up(&format!("the source was not fenced and caught up with in {HOLD_MAX:?}"));
        }
        self.term = seen.leading;
        match seen.state.phase() {
            _ if seen.leading.is_none() || self.operation.is_some() => {}
            StandbyPhase::Fencing => self.propose(seen.state.then(StandbyPhase::Following)),
            StandbyPhase::HandingOver => self.propose(without_source(&seen.state)),
            StandbyPhase::Primary | StandbyPhase::Seeding | StandbyPhase::Following => {}
        }
    }

    fn give_up(&mut self, cause: &str) {
        match self.operation.take() {
            Some(Operation::Promotion(_, reply)) => {
                tracing::warn!(cause, "promotion: abandoned");
                reply.send(Ok(Err(cause.to_owned())));
            }
            Some(Operation::HandOver(Some((_, reply)))) => reply.send(Ok(Err(cause.to_owned()))),
            Some(Operation::HandOver(None)) => tracing::warn!("hand-over: abandoned"),
            None => {}
        }
    }
}

fn without_source(state: &StandbyState) -> StandbyState {
    StandbyState { epoch: state.epoch, ..Default::default() }.then(StandbyPhase::Primary)
}
