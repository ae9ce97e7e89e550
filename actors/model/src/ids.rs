//! Numbers that must never be mistaken for one another.

use std::fmt;

macro_rules! number {
    ($(#[$doc:meta])* $name:ident($inner:ty), $format:literal) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
        pub struct $name(pub $inner);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, $format, self.0)
            }
        }
    };
}

number!(
    /// The store's logical clock. Each request that changes keys advances it by one.
    Revision(i64), "{}"
);
number!(
    /// A place in the replicated log.
    LogIndex(u64), "{}"
);
number!(
    /// A raft term, in which at most one member leads.
    Term(u64), "{}"
);
number!(LeaseId(i64), "{:016x}");
number!(MemberId(u64), "{:x}");
number!(ClusterId(u64), "{:x}");

impl Revision {
    pub fn next(self) -> Self {
        Self(self.0 + 1)
    }

    pub fn previous(self) -> Self {
        Self(self.0 - 1)
    }
}

impl LogIndex {
    pub fn next(self) -> Self {
        Self(self.0 + 1)
    }
}

impl LeaseId {
    pub const NONE: Self = Self(0);
}

/// Stands for the user who granted a lease. The default is nobody: such a lease counts towards no limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LeaseOwner(pub u64);
