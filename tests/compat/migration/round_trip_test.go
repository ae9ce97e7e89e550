package migration

import (
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"quorate/tests/compat/cluster"
	"quorate/tests/compat/cluster/clustertest"
	"quorate/tests/compat/cluster/inventory"
)

// The first etcd stays, and gets every later request too, so it shows what the others should hold.
func TestAHistoryGoesFromEtcdToQuorateAndBack(t *testing.T) {
	for stream, variant := range []struct {
		name              string
		inEtcd, inQuorate func(*history)
	}{
		{"never compacted", func(h *history) { h.extend(30) }, func(h *history) { h.extend(30) }},
		{
			"with authentication turned on in etcd",
			func(h *history) { h.extend(60).enableAuth().compact().extend(20) },
			func(h *history) { h.extend(40).compact() },
		},
		{
			"with authentication turned on in Quorate",
			func(h *history) { h.extend(60).compact() },
			func(h *history) { h.extend(20).compact().enableAuth().extend(20) },
		},
		{"compacted at a last revision that deletes everything", wipe, wipe},
		{"empty", func(*history) {}, func(*history) {}},
	} {
		t.Run(variant.name, func(t *testing.T) {
			t.Parallel()
			reference := prepare(t, etcd(t)).start()
			h := newHistory(t, uint64(stream)).on(reference)
			variant.inEtcd(h)

			there := reference.moveTo(quorate(t))
			h.expectEqual(reference, there, "after the move")
			require.Equal(t, reference.printedHash(), there.printedHash())
			variant.inQuorate(h.on(reference, there))
			want := h.state(reference)
			h.expectState(want, there, "after more writes")

			back := there.moveTo(etcd(t))
			h.expectState(want, back, "after the move back")
			require.Equal(t, there.printedHash(), back.printedHash())
			expectEtcdToCarryOn(h, reference, back)
		})
	}
}

func wipe(h *history) {
	h.extend(10).put()
	h.send(pb.KV_DeleteRange_FullMethodName, &pb.DeleteRangeRequest{Key: inventory.AllKeys, RangeEnd: inventory.AllKeys})
	h.compactAt(h.servers[0].revision())
}

// Reading a file shows less than changing it, which splits, merges, frees and reuses its pages.
func expectEtcdToCarryOn(h *history, reference, s server) {
	h.on(reference, s).extend(30).compact().extend(0)
	// A backup is a copy of the pages, and `snapshot status` runs bbolt's check over them.
	etcdutl(h.t, "snapshot", "status", s.save())
	s.etcdctl("defrag")
	require.NoError(h.t, s.cluster.Restart(h.t.Context(), syscall.SIGTERM))
	h.expectEqual(reference, s, "after etcd has written, compacted, defragmented and restarted")
}

func TestThreeRestoredMembersFormOneCluster(t *testing.T) {
	t.Parallel()
	reference := prepare(t, etcd(t)).start()
	h := newHistory(t, 0).on(reference).extend(20).enableAuth().compact()
	three := clustertest.Prepare(t, cluster.Config{Program: quorate(t), Size: 3, Settings: cluster.Settings{"bcrypt-cost": 4}})
	h.on(reference, firstOf(t, three).startFrom(reference.save())).extend(0).compact()

	want := h.state(reference)
	for _, m := range three.Members {
		h.expectState(want, server{m, t, three}, "on "+m.Name)
	}
	follower := three.Members[0]
	if follower == leaderOf(t, three) {
		follower = three.Members[1]
	}
	h.expectState(want, server{follower, t, three}.moveTo(etcd(t)), "from a follower's backup")
}

// Status needs a token once authentication is on.
func leaderOf(t *testing.T, c *cluster.Cluster) *cluster.Member {
	for _, m := range c.Members {
		if status := (server{m, t, c}).status(); status.Leader == status.Header.MemberId {
			return m
		}
	}
	return nil
}

func TestALeaseThatCameThroughAMoveExpires(t *testing.T) {
	t.Parallel()
	origin := prepare(t, etcd(t)).start()
	// A lease that ran out before a backup would prove nothing, but no move takes this long.
	lease, err := pb.NewLeaseClient(origin.Conn()).LeaseGrant(t.Context(), &pb.LeaseGrantRequest{TTL: 8})
	require.NoError(t, err)
	written, err := origin.kv().Put(t.Context(), &pb.PutRequest{Key: []byte("mortal"), Lease: lease.ID})
	require.NoError(t, err)

	there := origin.moveTo(quorate(t))
	for _, s := range []server{there, there.moveTo(etcd(t))} {
		events := s.events(s.asRoot(), written.Header.Revision, written.Header.Revision+1)
		require.Regexp(t, `^DELETE "mortal"`, events[1])
		require.Empty(t, s.leases(s.asRoot()))
	}
}
