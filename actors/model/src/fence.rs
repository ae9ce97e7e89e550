//! A fence is the CORRUPT alarm that a standby raises on its source, to stop all writes there.
//!
//! An alarm names a member, and any number will do. A fence's says whose it is and of which attempt, so
//! that a late request to lift one fence cannot lift the next.
//!
//! ```text
//! fe9ced   5a3f1   00004
//! a fence  nonce   the epoch of the phase "fencing"
//! ```

use quorate_proto::etcdserverpb::{AlarmMember, AlarmType};
use quorate_proto::quorate::StandbyState;

const MARK: u64 = 0xfe_9ced;
const FIELD_BITS: u32 = 20;
const FIELD_MASK: u64 = (1 << FIELD_BITS) - 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fence(pub u64);

impl Fence {
    pub fn of(state: &StandbyState) -> Self {
        let nonce = u64::from(state.fence_nonce) & FIELD_MASK;
        Self((MARK << FIELD_BITS | nonce) << FIELD_BITS | state.epoch & FIELD_MASK)
    }

    pub fn from_alarm(alarm: &AlarmMember) -> Option<Self> {
        let is_marked = alarm.member_id >> (2 * FIELD_BITS) == MARK;
        (alarm.alarm() == AlarmType::Corrupt && is_marked).then_some(Self(alarm.member_id))
    }

    pub fn is_raised_by(self, state: &StandbyState) -> bool {
        self.0 >> FIELD_BITS == Self::of(state).0 >> FIELD_BITS
    }

    /// Whether it is of an attempt that this standby had given up by the time of `state`.
    pub fn is_abandoned_by(self, state: &StandbyState) -> bool {
        self.is_raised_by(state) && self.0 < Self::of(state).0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_standby_lifts_only_its_own_fences_of_earlier_attempts() {
        let state = |fence_nonce, epoch| StandbyState { fence_nonce, epoch, ..Default::default() };
        let fence = Fence::of(&state(0x5a3f1, 4));
        assert_eq!(fence, Fence(0xfe9c_ed5a_3f10_0004));
        assert!(fence.is_abandoned_by(&state(0x5a3f1, 5)));
        for other in [state(0x5a3f1, 3), state(0x5a3f1, 4), state(0x5a3f2, 5)] {
            assert!(!fence.is_abandoned_by(&other));
        }
    }
}
