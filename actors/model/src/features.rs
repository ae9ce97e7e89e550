//! What the members of a cluster may say to each other.
//!
//! Members of two releases run side by side during an upgrade. So each release has a level, the cluster has
//! the lowest of its members', and nothing of a higher level goes into the log or to a peer. The leader
//! raises the cluster's through the log. It never falls.

use quorate_proto::quorate::Cluster;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct FeatureLevel(pub u32);

impl FeatureLevel {
    pub const FIRST: Self = Self(1);
    /// Snapshots hold the rows of format 2, the log may ask for a digest of the state, and the
    /// cluster may be a standby, keep a continuous backup and have limits.
    pub const FORMAT_2: Self = Self(2);
    /// The highest that this release understands.
    pub const OWN: Self = Self::FORMAT_2;

    pub fn of(cluster: &Cluster) -> Self {
        Self(cluster.feature_level).max(Self::FIRST)
    }
}
