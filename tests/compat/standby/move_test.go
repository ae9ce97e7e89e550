package standby

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"quorate/tests/compat/cluster"
	"quorate/tests/compat/cluster/clustertest"
	"quorate/tests/compat/cluster/history"
	"quorate/tests/compat/cluster/move"
	"quorate/tests/compat/cluster/move/movetest"
)

// The slow tests add every other combination.
var moves = []setup{{hasAuth: true}, {protection: cluster.MutualTLS}}

func TestClientsMoveToQuorateAndBackWithNoFailureAndALinearizableHistory(t *testing.T) {
	// Each has nine servers. With more at once, a small machine holds elections, in which writes fail.
	turns := make(chan struct{}, 2)
	for _, s := range moves {
		t.Run(s.String(), func(t *testing.T) {
			t.Parallel()
			turns <- struct{}{}
			t.Cleanup(func() { <-turns })
			s.size = 3
			moveAndMoveBack(prepare(t, s))
		})
	}
}

func moveAndMoveBack(f *fixture) {
	t, l := f.t, f.startLoad()
	defer l.disconnect()
	f.follow()
	// A compaction of anything later could overtake a contender as it starts to wait.
	beforeMove := l.seenByAll()
	l.moveTo(f.standby)
	f.compact(f.standby, beforeMove)

	awaitExpiry := f.abandonLease("before the promotion")
	movetest.Promote(t, f.standby)
	l.awaitProgress()
	_, err := kv(f.source).Put(f.ctx, &pb.PutRequest{Key: []byte(history.Prefix + "late")})
	require.ErrorIs(t, err, rpctypes.ErrGRPCCorrupt)
	f.requireFenced(f.standby, false)

	beforeBackup := l.seenByAll()
	f.restoreTarget()
	feed := movetest.StartFeed(t, f.standby, f.target)
	f.compact(f.standby, beforeBackup)
	awaitExpiry()
	awaitExpiry = f.abandonLease("before the hand-over")
	feed.Interrupt()
	movetest.HandOver(t, f.standby, f.target)
	l.awaitProgress()
	l.moveTo(f.target)
	awaitExpiry()
	l.finish(f.target)

	// The locks' leases would otherwise expire during the comparison.
	for lease := range f.stateOf(f.target).Leases {
		f.revoke(f.target, lease)
	}
	f.awaitState(f.standby, f.stateOf(f.target))
}

// abandonLease attaches a key to a lease that nobody renews. The function that it returns waits for
// the key to go, which must not have happened before the lease's time was up.
func (f *fixture) abandonLease(name string) (awaitExpiry func()) {
	key, earliest := history.Prefix+name, time.Now().Add(leaseSeconds*time.Second)
	f.put(f.standby, key, name, f.grant(f.standby, leaseSeconds))
	connection, err := move.Connect(f.standby, app)
	require.NoError(f.t, err)
	f.t.Cleanup(func() { connection.Close() })
	events, deletedAt := connection.Watch(f.ctx, key), make(chan time.Time, 1)
	go func() {
		if response := <-events; len(response.Events) > 0 {
			deletedAt <- time.Now()
		}
	}()
	return func() {
		f.t.Helper()
		clustertest.Await(f.t, func(context.Context) error {
			if len(deletedAt) == 0 {
				return errors.New("the lease from " + name + " does not expire")
			}
			return nil
		})
		require.GreaterOrEqual(f.t, <-deletedAt, earliest, "the lease from %s ended early", name)
	}
}
