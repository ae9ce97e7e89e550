//! Questions about the membership, and about a standby's phase.

use crate::etcdserverpb::{AlarmType, Member};
use crate::quorate::{ArchiveState, Cluster, MemberChange, StandbyState, member_change::Kind};
use crate::quoratepb::StandbyPhase;

impl StandbyPhase {
    pub fn has_source(self) -> bool {
        matches!(self, Self::Seeding | Self::Following | Self::Fencing)
    }

    /// For metrics, logs and commands.
    pub fn name(self) -> &'static str {
        match self {
            Self::Primary => "primary",
            Self::Seeding => "seeding",
            Self::Following => "following",
            Self::Fencing => "fencing",
            Self::HandingOver => "handing-over",
        }
    }
}

impl StandbyState {
    /// The state that comes after this one.
    #[must_use]
    pub fn then(&self, phase: StandbyPhase) -> Self {
        Self { epoch: self.epoch + 1, phase: phase.into(), ..self.clone() }
    }
}

impl Cluster {
    pub fn phase(&self) -> StandbyPhase {
        self.standby.as_deref().map_or(StandbyPhase::Primary, StandbyState::phase)
    }

    pub fn is_primary(&self) -> bool {
        self.phase() == StandbyPhase::Primary
    }

    /// `None` until the cluster has begun a history of its own.
    pub fn archive_state(&self) -> Option<ArchiveState> {
        self.archive.as_deref().copied().filter(|state| state.lineage == self.lineage)
    }

    pub fn standby_state(&self) -> StandbyState {
        self.standby.as_deref().cloned().unwrap_or_default()
    }

    pub fn member(&self, id: u64) -> Option<&Member> {
        self.members.iter().find(|member| member.id == id)
    }

    pub fn voters(&self) -> impl Iterator<Item = &Member> {
        self.members.iter().filter(|member| !member.is_learner)
    }

    pub fn has_alarm(&self, member_id: u64, kind: AlarmType) -> bool {
        self.alarms
            .iter()
            .any(|raised| (raised.member_id, raised.alarm) == (member_id, kind as i32))
    }

    pub fn has_removed(&self, id: u64) -> bool {
        self.removed.binary_search(&id).is_ok()
    }

    /// Whether the member is known to have started from another data directory than this.
    pub fn knows_another_data_dir(&self, id: u64, data_dir_id: u64) -> bool {
        self.data_dir_ids.get(&id).is_some_and(|known| *known != data_dir_id)
    }
}

impl MemberChange {
    pub fn member_id(&self) -> u64 {
        match &self.kind {
            Some(Kind::Add(member)) => member.id,
            Some(Kind::Remove(id) | Kind::Promote(id)) => *id,
            Some(Kind::Update(update)) => update.id,
            None => 0,
        }
    }
}
