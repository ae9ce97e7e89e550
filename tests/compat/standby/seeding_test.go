package standby

import (
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"quorate/tests/compat/cluster/clustertest"
	"quorate/tests/compat/cluster/inventory"
	"quorate/tests/compat/cluster/move"
	"quorate/tests/compat/cluster/move/movetest"
	"quorate/tests/compat/cluster/writeload"
)

// pauseSeeding starts the standby, and returns once it has received a part of the source's snapshot.
func (f *fixture) pauseSeeding() *pause {
	f.putMany(f.source, "bulk/", 1000, 2000, 0)
	relay := startRelay(f.t, f.source.Members...)
	midway := relay.pauseAt(func(p passage) bool {
		return p.method == pb.Maintenance_Snapshot_FullMethodName && p.answeredBytes > 1<<20
	})
	require.NoError(f.t, move.Configure(f.standby, f.source, relay.urls...))
	for _, m := range f.standby.Members {
		require.NoError(f.t, m.Start())
	}
	midway.await()
	movetest.AwaitPhase(f.t, f.standby, move.Seeding)
	return midway
}

func TestASeedingStandbyServesNoKeyLeaseOrWatchAndCannotBePromoted(t *testing.T) {
	t.Parallel()
	f := prepare(t, setup{})
	midway := f.pauseSeeding()
	key := []byte("bulk/000000")
	for name, err := range map[string]error{
		"get":              errorOf(kv(f.standby).Range(f.ctx, &pb.RangeRequest{Key: key})),
		"serializable get": errorOf(kv(f.standby).Range(f.ctx, &pb.RangeRequest{Key: key, Serializable: true})),
		"put":              errorOf(kv(f.standby).Put(f.ctx, &pb.PutRequest{Key: key})),
		"grant":            errorOf(leases(f.standby).LeaseGrant(f.ctx, &pb.LeaseGrantRequest{TTL: 60})),
		"watch":            errorOf(inventory.Watch(f.ctx, f.standby.Members[0], 0)),
	} {
		require.Equal(t, codes.Unavailable, status.Code(err), "%s: %v", name, err)
	}
	require.Equal(t, move.Seeding, f.status().Phase)
	for _, flag := range []string{"--ignore-clients", "--force"} {
		require.ErrorContains(t, errorOf(move.Run(f.ctx, f.standby, "standby", "promote", flag)), "seed")
	}
	midway.release()
	f.awaitState(f.standby, f.stateOf(f.source))
}

func errorOf[T any](_ T, err error) error { return err }

func TestSeedingFinishesUnderANewLeader(t *testing.T) {
	t.Parallel()
	f := prepare(t, setup{size: 3})
	writes := writeload.Start(t, f.writerTo(f.source.Members[0]))
	midway := f.pauseSeeding()
	leader := clustertest.Leader(t, f.standby)
	clustertest.Kill(t, leader)
	midway.release()
	movetest.AwaitPhase(t, f.standby, move.Following)
	require.NoError(t, f.standby.Start(f.ctx))
	writes.AwaitProgress()
	require.Empty(t, writes.Stop())
	f.awaitState(f.standby, f.stateOf(f.source))
}

func TestAStandbyBehindACompactionSeedsAgainAndDropsWhatWasDeletedMeanwhile(t *testing.T) {
	t.Parallel()
	f := prepare(t, setup{size: 3})
	revoked := f.grant(f.source, 600)
	f.putMany(f.source, "deleted/", 300, 10, 0)
	f.putMany(f.source, "leased/", 10, 10, revoked)
	f.put(f.source, "changed", "old", 0)
	f.put(f.source, "unchanged", "old", 0)
	f.follow()
	for _, m := range f.standby.Members {
		require.NoError(t, m.Stop(syscall.SIGKILL))
	}

	f.deletePrefix(f.source, "deleted/")
	f.revoke(f.source, revoked)
	f.compact(f.source, f.put(f.source, "changed", "new", f.grant(f.source, 600)))
	f.put(f.source, "added", "new", 0)
	require.NoError(t, f.standby.Start(f.ctx))
	want := f.stateOf(f.source)
	require.Len(t, want.Keys, 3)
	f.awaitState(f.standby, want)
	movetest.Promote(t, f.standby)
	f.awaitState(f.standby, want)
}
