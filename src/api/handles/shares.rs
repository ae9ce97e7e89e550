//! Which share a call belongs to: its user's, or else its connection's.

use std::collections::HashMap;
use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::{PoisonError, RwLock};

use http::HeaderValue;
use quorate_model::Caller;
use quorate_runtime::fairness::{Share, ShareId};

/// Connections are numbered from 1, and never come near it.
const HASHED: u64 = 1 << 63;
const KEPT_MIN: usize = 1024;

#[derive(Default)]
pub struct Shares {
    hasher: RandomState,
    known: RwLock<KnownShares>,
}

#[derive(Default)]
struct KnownShares {
    by_id: HashMap<u64, Share, fnv::FnvBuildHasher>,
    /// Once there are so many, those that no call uses are forgotten.
    prune_at: usize,
}

impl Shares {
    pub fn id_of_user(&self, name: &str) -> ShareId {
        self.id_of(name)
    }

    fn id_of(&self, name: impl Hash) -> ShareId {
        ShareId(self.hasher.hash_one(name) | HASHED)
    }

    /// A client that forges a proxy's header gains no more than by opening more connections.
    pub fn of(&self, caller: &Caller, connection: &Share, proxied: Option<&HeaderValue>) -> Share {
        let id = match (caller, proxied) {
            (Caller::User { name, .. }, _) if !caller.name().is_empty() => self.id_of_user(name),
            (_, Some(proxied)) => self.id_of((connection.id().0, proxied)),
            (_, None) => return connection.clone(),
        };
        let found =
            self.known.read().unwrap_or_else(PoisonError::into_inner).by_id.get(&id.0).cloned();
        found.unwrap_or_else(|| {
            let mut known = self.known.write().unwrap_or_else(PoisonError::into_inner);
            if known.by_id.len() >= known.prune_at {
                known.by_id.retain(|_, share| share.has_clones());
                known.prune_at = KEPT_MIN.max(2 * known.by_id.len());
            }
            known.by_id.entry(id.0).or_insert_with(|| Share::new(id)).clone()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_user_has_one_share_on_all_connections_and_a_proxys_clients_have_one_each() {
        let (shares, [a, b]) = (Shares::default(), [1, 2].map(|id| Share::new(ShareId(id))));
        let user = |name: &str| Caller::User { name: name.into(), jwt_revision: None };
        let behind = |number: u64| shares.of(&Caller::Anonymous, &a, Some(&number.into()));
        let own = shares.of(&user("app"), &a, None);
        own.add_write(5);

        assert_eq!(shares.of(&user(quorate_model::NAMELESS_USER), &a, None), a);
        assert!(behind(1) == behind(1) && behind(1) != behind(2) && behind(1) != a);
        (0..10_000).for_each(|number| drop(behind(number)));
        assert!(shares.known.read().unwrap().by_id.len() <= KEPT_MIN);
        assert_eq!(shares.of(&user("app"), &b, Some(&1.into())).add_write(1), 6);
    }
}
