//! The core, with the log and the jobs played by hand.

use std::time::Duration;

use quorate_messages::{Pending, Reply};
use quorate_model::{Error, FeatureLevel, Revision, Term};
use quorate_proto::quorate::StandbyState;
use quorate_proto::quoratepb::StandbyPhase::{self, Fencing, Following, HandingOver, Primary};
use quorate_proto::quoratepb::hand_over_request::Step;
use quorate_proto::quoratepb::{self as pb};
use quorate_runtime::Time;

use crate::core::{Core, Duty, HOLD_MAX, Input, Seen, SourceCondition};

const TERM: Term = Term(2);

type Answer<T> = Pending<Result<T, String>>;

struct Rig {
    core: Core,
    seen: Seen,
    duties: Vec<Duty>,
    proposed: Option<StandbyState>,
}

impl Rig {
    fn leading(phase: StandbyPhase) -> Self {
        let state = StandbyState { source_cluster_id: 7, ..StandbyState::default().then(phase) };
        let (feature_level, now) = (FeatureLevel::OWN, Time::default());
        let seen = Seen { leading: Some(TERM), state, feature_level, revision: Revision(10), now };
        let mut rig = Self { core: Core::default(), seen, duties: Vec::new(), proposed: None };
        rig.step(Input::Changed);
        rig
    }

    fn step(&mut self, input: Input) {
        let effects = self.core.handle(input, &self.seen);
        self.duties = effects.duties;
        if let Some((term, state)) = effects.proposal {
            assert_eq!(Some(term), self.seen.leading);
            assert_eq!(state.epoch, self.seen.state.epoch + 1);
            assert!(self.proposed.replace(state).is_none(), "two proposals are in flight");
        }
    }

    fn commit(&mut self) -> StandbyPhase {
        self.seen.state = self.proposed.take().unwrap();
        self.step(Input::Changed);
        self.step(Input::Proposed(Ok(())));
        self.seen.state.phase()
    }

    fn pass(&mut self, time: Duration) {
        self.seen.now = self.seen.now + time;
        self.step(Input::Changed);
    }

    fn promote(&mut self) -> Answer<pb::PromoteResponse> {
        let (reply, answer) = Reply::channel();
        self.step(Input::Promote(Default::default(), reply));
        answer
    }

    fn promote_until_fencing(&mut self) -> Answer<pb::PromoteResponse> {
        let answer = self.promote();
        self.step(Input::Checked(Ok(SourceCondition::Ready)));
        assert!(!self.duties.contains(&Duty::Fence(TERM)), "the phase is not committed yet");
        assert_eq!(self.commit(), Fencing);
        assert!(self.duties.contains(&Duty::Fence(TERM)));
        answer
    }

    fn hand_over(&mut self, step: Step, epoch: u64) -> Answer<pb::HandOverResponse> {
        let (reply, answer) = Reply::channel();
        let request =
            pb::HandOverRequest { step: step.into(), epoch, cluster_id: 8, endpoints: vec![] };
        self.step(Input::HandOver(request, reply));
        answer
    }
}

fn taken<T>(mut answer: Answer<T>) -> Result<T, String> {
    answer.try_take().unwrap().unwrap()
}

#[test]
fn a_promotion_fences_only_after_its_phase_is_committed_and_ends_at_the_sources_last_revision() {
    let mut rig = Rig::leading(Following);
    let answer = rig.promote_until_fencing();
    assert!(taken(rig.promote()).unwrap_err().contains("under way"));
    rig.pass(Duration::from_millis(20));
    rig.step(Input::Fenced(Ok(Revision(12))));
    assert_eq!(rig.commit(), Primary);
    let promoted = taken(answer).unwrap();
    assert_eq!((promoted.revision, promoted.held_ms, promoted.forced), (12, 20, false));
    assert_eq!(rig.duties, [Duty::WatchFormerSource(TERM)]);
    assert!(taken(rig.promote()).unwrap().was_primary);
}

#[test]
fn a_promotion_that_fails_or_takes_too_long_goes_back_to_following() {
    let endings: [fn(&mut Rig); 2] =
        [|rig| rig.step(Input::Fenced(Err("no answer".into()))), |rig| rig.pass(HOLD_MAX)];
    for end in endings {
        let mut rig = Rig::leading(Following);
        let answer = rig.promote_until_fencing();
        end(&mut rig);
        assert!(taken(answer).is_err());
        rig.step(Input::Fenced(Ok(Revision(12))));
        assert_eq!(rig.commit(), Following);
        assert_eq!(rig.duties, [Duty::Measure, Duty::Follow(TERM)]);
    }
}

#[test]
fn a_take_over_with_an_unknown_outcome_is_contested_at_its_own_epoch() {
    let mut rig = Rig::leading(Following);
    let answer = rig.promote_until_fencing();
    rig.step(Input::Fenced(Ok(Revision(12))));
    rig.pass(2 * HOLD_MAX);
    let take_over = rig.proposed.take().unwrap();
    rig.step(Input::Proposed(Err(Error::Timeout)));
    let going_back = rig.proposed.take().unwrap();
    assert_eq!((take_over.phase(), going_back.phase()), (Primary, Following));
    assert_eq!(take_over.epoch, going_back.epoch);
    assert!(taken(answer).unwrap_err().contains("may or may not"));
}

#[test]
fn a_new_leader_ends_a_hold_and_never_carries_it_on() {
    for (held, before) in [(Fencing, Following), (HandingOver, Primary)] {
        assert_eq!(Rig::leading(held).commit(), before);
    }
    let mut rig = Rig::leading(Following);
    let answer = rig.promote_until_fencing();
    rig.seen.leading = Some(Term(4));
    rig.step(Input::Fenced(Ok(Revision(12))));
    assert_eq!(taken(answer).unwrap_err(), "the leader has changed");
    assert_eq!(rig.commit(), Following);
}

#[test]
fn a_forced_promotion_stops_copying_before_it_settles_its_revision() {
    let mut rig = Rig::leading(Following);
    let answer = rig.promote();
    rig.step(Input::Checked(Ok(SourceCondition::Lost)));
    assert_eq!(rig.duties, [Duty::Measure]);
    rig.seen.revision = Revision(11);
    assert_eq!(rig.commit(), Fencing);
    assert_eq!(rig.duties, [Duty::Measure]);
    assert_eq!(rig.commit(), Primary);
    let promoted = taken(answer).unwrap();
    assert_eq!((promoted.revision, promoted.forced), (11, true));
}

#[test]
fn a_hand_over_is_finished_only_within_its_own_hold() {
    let mut rig = Rig::leading(Primary);
    let hold = |rig: &mut Rig| {
        let answer = rig.hand_over(Step::Hold, 0);
        assert_eq!(rig.commit(), HandingOver);
        taken(answer).unwrap().epoch
    };
    let late = hold(&mut rig);
    rig.pass(HOLD_MAX);
    assert!(taken(rig.hand_over(Step::Finish, late)).is_err());
    assert_eq!(rig.commit(), Primary);
    assert_eq!(rig.duties, []);

    let epoch = hold(&mut rig);
    assert!(taken(rig.hand_over(Step::Finish, late)).is_err());
    let finished = rig.hand_over(Step::Finish, epoch);
    assert_eq!(rig.commit(), Following);
    assert!(taken(finished).is_ok() && rig.seen.state.handed_over);
    assert_eq!(rig.seen.state.source_cluster_id, 8);
}
