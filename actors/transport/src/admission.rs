//! Which dialers a member admits, and which of the refusals that it meets mean that it has to stop.
//!
//! An id that is not in the member list is admitted, unless it was removed. It may have joined, and
//! even be the leader, while this member was away. After `--force-new-cluster` it may also have joined
//! the old cluster, and would overwrite the new one's data. The lineage, a number that each forced
//! cluster gets anew, tells the two apart.

use std::collections::BTreeSet;
use std::io;

use quorate_messages::membership;
use quorate_model::{ClusterId, MemberId};
use quorate_proto::quorate::hello::Purpose;
use quorate_proto::quorate::hello_reply::Reason;
use quorate_proto::quorate::{Cluster, Hello, HelloReply};
use quorate_runtime::Fault;

use crate::handshake::{Identity, PROTOCOL_VERSION};
use crate::wire::WireError;

pub fn check(own: &Identity, cluster: &Cluster, hello: &Hello) -> HelloReply {
    let (id, from, to) = (own.member_id, MemberId(hello.from), MemberId(hello.to));
    let refusal = |reason: Reason, refusal, data_dir_id| HelloReply {
        refusal,
        reason: reason as i32,
        data_dir_id,
    };
    // Only the member that was meant to be dialled gives its data directory id. The dialer would
    // take any other for a sign that that member has lost its disk.
    if hello.protocol_version != PROTOCOL_VERSION {
        let theirs = hello.protocol_version;
        let text = format!(
            "member {from} speaks peer protocol {theirs}, and member {id} speaks {PROTOCOL_VERSION}"
        );
        refusal(Reason::Other, text, 0)
    } else if matches!(hello.purpose, Some(Purpose::Inquire(_))) {
        HelloReply::default()
    } else if hello.cluster_id != own.cluster_id.0 {
        let (theirs, ours) = (ClusterId(hello.cluster_id), own.cluster_id);
        let text = format!(
            "cluster ID mismatch: member {from} belongs to cluster {theirs}, and member {id} to \
             {ours}"
        );
        refusal(Reason::OtherCluster, text, 0)
    } else if to != id || from == id {
        refusal(Reason::Other, format!("the peer URL of member {to} leads to member {id}"), 0)
    } else if cluster.has_removed(from.0) {
        refusal(Reason::Removed, format!("member {from} has been removed"), own.data_dir_id)
    } else if cluster.knows_another_data_dir(from.0, hello.data_dir_id) {
        refusal(Reason::Wiped, membership::wiped(from).to_string(), own.data_dir_id)
    } else if cluster.member(from.0).is_none() && ![0, hello.lineage].contains(&cluster.lineage) {
        let text = format!(
            "member {id} does not know member {from}, and its cluster was forced anew: a member of \
             the cluster as it was before --force-new-cluster must be stopped for good"
        );
        refusal(Reason::Other, text, own.data_dir_id)
    } else {
        HelloReply { data_dir_id: own.data_dir_id, ..HelloReply::default() }
    }
}

impl WireError {
    /// Why the dialer can never be a member again, if the error says so.
    pub fn fatal_refusal(&self, id: MemberId) -> Option<Fault> {
        let Self::Refused(reply) = self else { return None };
        match reply.reason() {
            Reason::Removed => Some(membership::removed()),
            Reason::Wiped => Some(membership::wiped(id)),
            Reason::Other | Reason::OtherCluster => None,
        }
    }

    pub fn is_from_another_program(&self) -> bool {
        matches!(self, Self::Io(error) if error.kind() == io::ErrorKind::Unsupported)
    }
}

/// The peers at whose addresses a founding member has met another cluster, Quorate's or etcd's. That
/// may be the old one of a cluster that is being rebuilt in place, so the member waits.
#[derive(Default)]
pub struct ForeignPeers(BTreeSet<MemberId>);

impl ForeignPeers {
    /// Notes how dialling a peer went, and returns advice the first time that it proves foreign.
    pub fn note(
        &mut self,
        cluster: &Cluster,
        peer: MemberId,
        failure: Option<&WireError>,
    ) -> Option<&'static str> {
        let advice = match failure {
            // Once a cluster has worked, this only means that the peer is down.
            _ if !cluster.data_dir_ids.is_empty() => None,
            Some(WireError::Refused(reply)) if reply.reason() == Reason::OtherCluster => Some(
                "If that member is about to be replaced, nothing is wrong. Otherwise: founders need \
                 the same --initial-cluster, --initial-cluster-token, --standby-of and, if restored, snapshot, and \
                 a later member needs `etcdctl member add` and --initial-cluster-state=existing. \
                 Correct the flags, and empty this member's data directory, which has taken no writes",
            ),
            Some(failure) if failure.is_from_another_program() => Some(
                "If that program is about to be replaced, nothing is wrong. Otherwise correct \
                 --initial-cluster, and empty this member's data directory, which has taken no writes",
            ),
            _ => None,
        };
        advice.filter(|_| self.0.insert(peer))
    }
}

#[cfg(test)]
mod tests {
    use quorate_proto::etcdserverpb::Member;

    use super::*;

    fn identity(cluster: u64, member: u64, data_dir_id: u64) -> Identity {
        Identity { cluster_id: ClusterId(cluster), member_id: MemberId(member), data_dir_id }
    }

    fn cluster(data_dir_ids: &[(u64, u64)]) -> Cluster {
        let members = (1..=3).map(|id| Member { id, ..Default::default() }).collect();
        let data_dir_ids = data_dir_ids.iter().copied().collect();
        Cluster { members, data_dir_ids, removed: vec![4], ..Default::default() }
    }

    fn answer_to(dialer: Identity) -> HelloReply {
        check(&identity(7, 1, 10), &cluster(&[(2, 20)]), &dialer.hello(MemberId(1), None))
    }

    #[test]
    fn members_known_and_unknown_are_admitted_but_not_the_removed_or_the_wiped() {
        for dialer in [identity(7, 2, 20), identity(7, 3, 30), identity(7, 5, 50)] {
            assert_eq!(answer_to(dialer).refusal, "");
        }
        assert_eq!(answer_to(identity(7, 4, 40)).reason(), Reason::Removed);
        assert_eq!(answer_to(identity(7, 2, 21)).reason(), Reason::Wiped);
        assert_eq!(answer_to(identity(8, 2, 20)).reason(), Reason::OtherCluster);
    }

    #[test]
    fn a_cluster_that_was_forced_admits_an_unknown_member_only_of_its_own_lineage() {
        let forced = Cluster { lineage: 9, ..cluster(&[]) };
        let admits = |member, lineage| {
            let hello = Hello { lineage, ..identity(7, member, 1).hello(MemberId(1), None) };
            check(&identity(7, 1, 10), &forced, &hello).refusal.is_empty()
        };
        assert_eq!([0, 8, 9].map(|lineage| admits(5, lineage)), [false, false, true]);
        assert!(admits(2, 0), "a listed member may have no database yet");
    }

    #[test]
    fn only_a_founder_is_advised_about_a_foreign_peer_and_only_once() {
        let mismatch = WireError::Refused(answer_to(identity(8, 2, 20)));
        for (data_dir_ids, is_advised) in [(&[][..], true), (&[(1, 10)], false)] {
            let (mut foreign_peers, cluster) = (ForeignPeers::default(), cluster(data_dir_ids));
            let mut refused_by =
                |peer| foreign_peers.note(&cluster, MemberId(peer), Some(&mismatch));
            assert_eq!(refused_by(2).is_some(), is_advised);
            assert_eq!(refused_by(2), None);
        }
    }
}
