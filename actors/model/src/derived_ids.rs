//! Ids that are hashes. Those of members and clusters are worked out as etcd does, so that both arrive
//! at the same.

use sha1::{Digest, Sha1};

use crate::{ClusterId, LeaseOwner, MemberId};

/// The salt is a founder's cluster token, or the time at which a member is added.
pub fn member_id(sorted_urls: &[String], salt: &str) -> MemberId {
    MemberId(hash(sorted_urls.concat() + salt))
}

pub fn cluster_id(sorted_founders: impl Iterator<Item = u64>) -> ClusterId {
    ClusterId(hash(Vec::from_iter(sorted_founders.flat_map(u64::to_be_bytes))))
}

pub fn lease_owner(user: &[u8]) -> LeaseOwner {
    LeaseOwner(hash(user))
}

fn hash(input: impl AsRef<[u8]>) -> u64 {
    Sha1::digest(input).iter().take(8).fold(0, |id, byte| id << 8 | u64::from(*byte))
}
