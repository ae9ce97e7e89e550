//! Who a request is made for.

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Caller {
    Anonymous,
    /// Brought a token that is not valid. While authentication is off that does no harm.
    Rejected,
    /// A JWT cannot be called back, so it names the auth revision that it was issued at.
    User {
        name: String,
        jwt_revision: Option<u64>,
    },
    /// The cluster acting on its own behalf, as when a lease expires.
    Internal,
}

/// Stands for the holder of a trusted certificate without a common name, such as a proxy. As in etcd,
/// it may do what any user may, and has no keys. The name cannot be empty, which on the wire is nobody.
pub const NAMELESS_USER: &str = "\0nameless";

impl Caller {
    /// For people to read: it is empty unless the caller has one, and cut if it is very long.
    pub fn name(&self) -> &str {
        match self {
            Self::User { name, .. } if name != NAMELESS_USER => crate::text::cut_name(name),
            _ => "",
        }
    }
}
