use std::time::Duration;

use quorate_proto::quorate::member_change::Kind::Remove;
use raft::eraftpb::EntryType;

use super::APPLIED;
use super::cluster::{TestCluster, id};

/// A leader and its followers, first the needed one and then the spare.
fn elected() -> (TestCluster, [usize; 3]) {
    let (cluster, [leader, a, b]) = TestCluster::elected();
    (cluster, [leader, a.min(b), a.max(b)])
}

fn pass(cluster: &mut TestCluster, time: Duration) {
    cluster.now = cluster.now + time;
    cluster.settle().unwrap();
}

/// True if the write was answered with no time passing.
fn write(cluster: &mut TestCluster, through: usize) -> bool {
    let mut put = cluster.propose(through, "a");
    pass(cluster, Duration::ZERO);
    put.try_take() == APPLIED
}

fn stream(cluster: &mut TestCluster, through: usize) -> bool {
    cluster.now = cluster.now + Duration::from_millis(1);
    write(cluster, through)
}

fn logged(cluster: &TestCluster, member: usize) -> u64 {
    cluster.members[member].core.raw.raft.raft_log.last_index()
}

#[test]
fn a_commit_notice_waits_only_in_a_stream_of_writes_that_the_follower_did_not_send() {
    for which in [1, 2] {
        let (mut cluster, members) = elected();
        let (leader, follower) = (members[0], members[which]);
        let applied = [leader, leader, follower, leader].map(|through| {
            assert!(write(&mut cluster, through));
            cluster.members[follower].applied.len()
        });
        assert_eq!(applied, [1, 1, 3, 3]);
        let wait = cluster.members[leader].core.next_release_in().unwrap();
        pass(&mut cluster, wait);
        assert_eq!(cluster.members[follower].applied.len(), 4);
    }
}

#[test]
fn followers_apply_a_stream_of_writes_in_batches_and_at_once_for_a_read() {
    let (mut cluster, [leader, needed, spare]) = elected();
    let applied = [(); 6].map(|()| {
        assert!(stream(&mut cluster, leader));
        cluster.members[needed].applied.len()
    });
    assert_eq!(applied, [1, 1, 1, 3, 3, 5]);
    for follower in [spare, needed] {
        assert!(cluster.members[follower].applied.len() < 6);
        let _read = cluster.read(follower);
        cluster.settle().unwrap();
        assert_eq!(cluster.members[follower].applied.len(), 6);
    }
}

#[test]
fn only_a_spare_followers_entries_wait_and_only_in_a_stream() {
    let (mut cluster, [leader, needed, spare]) = elected();
    let lag = |cluster: &TestCluster| {
        [needed, spare].map(|n| logged(cluster, leader) - logged(cluster, n))
    };
    let lags = [(); 6].map(|()| {
        assert!(stream(&mut cluster, leader));
        lag(&cluster)
    });
    assert_eq!(lags, [[0, 0], [0, 1], [0, 2], [0, 0], [0, 1], [0, 0]]);
    for _ in 0..3 {
        pass(&mut cluster, Duration::from_millis(3));
        assert!(write(&mut cluster, leader));
        assert_eq!(lag(&cluster), [0, 0]);
    }
}

#[test]
fn a_needed_follower_that_stalls_costs_one_write_3_ms_and_loses_its_place() {
    let (mut cluster, [leader, needed, _]) = elected();
    assert!(stream(&mut cluster, leader));
    cluster.members[needed].disk_hangs = true;
    let mut put = cluster.propose(leader, "late");
    pass(&mut cluster, Duration::ZERO);
    assert_eq!(put.try_take(), None);
    assert_eq!(cluster.members[leader].core.next_release_in(), Some(Duration::from_millis(3)));
    pass(&mut cluster, Duration::from_millis(3));
    assert_eq!(put.try_take(), APPLIED);
    assert_eq!([(); 9].map(|()| stream(&mut cluster, leader)), [true; 9]);
}

#[test]
fn no_write_in_a_stream_waits_for_its_quorum_whatever_the_clusters_size() {
    for size in 1..=7 {
        let mut cluster = TestCluster::new(size);
        cluster.ticks(25);
        for n in 0..40 {
            assert!(stream(&mut cluster, n / 5 % size), "write {n} among {size}");
        }
    }
}

#[test]
fn a_notice_is_not_acknowledged_but_a_lost_acknowledgement_is_repeated() {
    let (mut cluster, [leader, follower, other]) = elected();
    let _put = cluster.propose(leader, "a");
    cluster.run(leader);
    let mut answers = 0;
    while let Some(packet) = cluster.in_flight.pop_front() {
        if packet.from == follower {
            answers += 1;
        } else {
            cluster.deliver(packet).unwrap();
        }
    }
    assert_eq!((answers, cluster.members[follower].applied.len()), (1, 1));

    cluster.ticks(1);
    let progress = cluster.members[leader].core.raw.raft.prs();
    let matched = [follower, other].map(|n| progress.get(super::id(n).0).unwrap().matched);
    assert_eq!(matched, [logged(&cluster, leader); 2]);
}

#[test]
fn a_follower_hears_that_one_change_has_committed_no_later_than_it_gets_the_next() {
    let mut cluster = TestCluster::new(5);
    cluster.ticks(25);
    let leader = cluster.leader_of(0).unwrap();
    // Of equals, the quorum takes those with the lowest ids, and only their commit index is lowered.
    let followers = Vec::from_iter((0..5).filter(|member| *member != leader));
    let [a, b, leaving @ ..] = [0, 1, 2, 3].map(|n| followers[n]);
    let uncommitted_changes = |cluster: &TestCluster, member: usize| {
        let log = &cluster.members[member].core.raw.raft.raft_log;
        let context = raft::GetEntriesContext::empty(false);
        let entries = log.entries(log.committed + 1, None, context).unwrap();
        entries.iter().filter(|entry| entry.entry_type == EntryType::EntryConfChange).count()
    };
    assert!(stream(&mut cluster, leader) && stream(&mut cluster, leader));
    for member in leaving {
        let mut removal = cluster.change(leader, Remove(id(member).0));
        while removal.try_take().is_none() {
            cluster.run(leader);
            while let Some(packet) = cluster.in_flight.pop_front() {
                cluster.deliver(packet).unwrap();
                assert!([a, b].iter().all(|follower| uncommitted_changes(&cluster, *follower) < 2));
            }
            cluster.now = cluster.now + Duration::from_micros(100);
        }
    }
}

#[test]
fn a_lone_write_through_a_follower_is_synced_by_no_other_follower_at_once() {
    let (mut cluster, [leader, needed, spare]) = elected();
    assert!(write(&mut cluster, leader));
    for (through, other) in [(spare, needed), (needed, spare), (spare, needed)] {
        assert!(write(&mut cluster, through));
        assert_eq!(logged(&cluster, other), logged(&cluster, leader) - 1);
    }
}

#[test]
fn a_follower_that_has_fallen_behind_holds_up_no_write_but_its_own() {
    let (mut cluster, [leader, _, spare]) = elected();
    assert!(write(&mut cluster, leader));
    cluster.members[spare].disk_hangs = true;
    assert!(!write(&mut cluster, spare));
    pass(&mut cluster, Duration::from_millis(3));
    for _ in 0..5 {
        assert!(!write(&mut cluster, spare));
        assert!(write(&mut cluster, leader));
    }
}
