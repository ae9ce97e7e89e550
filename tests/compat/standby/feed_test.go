package standby

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"quorate/tests/compat/cluster"
	"quorate/tests/compat/cluster/clustertest"
	"quorate/tests/compat/cluster/move"
	"quorate/tests/compat/cluster/move/movetest"
	"quorate/tests/compat/migration/snapshot"
)

func startPrimary(t *testing.T, s setup) *fixture {
	f := prepare(t, s).follow()
	movetest.Promote(t, f.standby, "--ignore-clients")
	return f
}

func TestAFeedGivesTheTargetEveryKindOfChangeAtTheSameRevision(t *testing.T) {
	t.Parallel()
	f := startPrimary(t, setup{hasAuth: true})
	f.changeEverything(f.standby, "restored")
	f.restoreTarget()
	feed := movetest.StartFeed(t, f.standby, f.target)
	f.changeKeysAndLeases(f.standby, "fed")
	want := f.stateOf(f.standby)
	f.awaitState(f.target, want)
	feed.Interrupt()
	movetest.HandOver(t, f.standby, f.target)
	require.Equal(t, want, f.stateOf(f.target))
	require.Equal(t, want.Revision+1, f.put(f.standby, "key", "forwarded", 0))
	require.Equal(t, "forwarded", f.get(f.target, "key"))
}

func TestAFeedReplaysALargeDeletionAndALargeRevocationInOneRevisionEach(t *testing.T) {
	t.Parallel()
	const keys = 3000
	f := startPrimary(t, setup{})
	lease := f.grant(f.standby, 600)
	f.putMany(f.standby, "deleted/", keys, 10, 0)
	// Every second key has the lease, so that no range covers just those.
	for first := 0; first < 2*keys; first += 100 {
		txn := &pb.TxnRequest{}
		for n := first; n < first+100; n++ {
			put := &pb.PutRequest{Key: snapshot.Key(n), Lease: lease * int64(n%2)}
			txn.Success = append(txn.Success, &pb.RequestOp{Request: &pb.RequestOp_RequestPut{RequestPut: put}})
		}
		require.NoError(t, errorOf(kv(f.standby).Txn(f.ctx, txn)))
	}
	f.restoreTarget()
	require.EqualValues(t, keys, f.deletePrefix(f.standby, "deleted/").Deleted)
	f.revoke(f.standby, lease)
	want := f.stateOf(f.standby)
	require.Len(t, want.Keys, keys)
	movetest.HandOver(t, f.standby, f.target)
	f.awaitState(f.target, want)
}

func TestAFeedRefusesATargetThatItCannotKeepEqualAndChangesNothing(t *testing.T) {
	t.Parallel()
	for name, spoil := range map[string]func(*fixture){
		"it is ahead": func(f *fixture) { f.put(f.target, "key", "the target's", 0) },
		"it differs at the same revision": func(f *fixture) {
			f.put(f.target, "key", "the target's", 0)
			f.put(f.standby, "key", "the primary's", 0)
			f.put(f.standby, "later", "the primary's", 0)
		},
		"its next revision is compacted": func(f *fixture) {
			f.put(f.standby, "key", "second", 0)
			f.put(f.standby, "key", "third", 0)
			f.compact(f.standby, f.put(f.standby, "key", "fourth", 0))
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := startPrimary(t, setup{})
			f.put(f.standby, "key", "first", 0)
			f.restoreTarget()
			spoil(f)
			want := f.stateOf(f.target)
			for _, flags := range [][]string{nil, {"--hand-over"}} {
				cmd, err := move.Feed(f.ctx, f.standby, f.target, flags...)
				require.NoError(t, err)
				output, err := cmd.CombinedOutput()
				require.Error(t, err)
				require.Regexp(t, "(?i)restore", string(output))
				require.Equal(t, want, f.stateOf(f.target))
				require.NoError(t, move.CheckPhase(move.Primary, f.standby.Members...))
			}
		})
	}
}

func TestAHandOverLeavesNoChangeToTheUsersBehind(t *testing.T) {
	t.Parallel()
	f := startPrimary(t, setup{hasAuth: true})
	f.restoreTarget()
	require.NoError(t, errorOf(auth(f.standby).UserDelete(f.ctx, &pb.AuthUserDeleteRequest{Name: app})))
	cmd, err := move.Feed(f.ctx, f.standby, f.target, "--hand-over")
	require.NoError(t, err)
	output, err := cmd.CombinedOutput()
	require.Error(t, err)
	require.Contains(t, string(output), "users")
	require.NoError(t, move.CheckPhase(move.Primary, f.standby.Members...))
}

func TestAFeedReplaysARevisionThatChangesOneKeyTwice(t *testing.T) {
	t.Parallel()
	f := startPrimary(t, setup{})
	f.restoreTarget()
	for _, key := range []string{"~1", "~2", "~3"} {
		f.put(f.standby, key, "old", 0)
	}
	client := f.connect(f.standby, app)
	nested := func(op clientv3.Op) clientv3.Op { return clientv3.OpTxn(nil, []clientv3.Op{op}, nil) }
	for _, ops := range [][]clientv3.Op{
		{clientv3.OpDelete("~1", clientv3.WithFromKey()), clientv3.OpPut("~3", "new")},
		{nested(clientv3.OpPut("key", "brief")), nested(clientv3.OpDelete("key"))},
	} {
		require.NoError(t, errorOf(client.Txn(f.ctx).Then(ops...).Commit()))
	}
	want := f.stateOf(f.standby)
	movetest.HandOver(t, f.standby, f.target)
	require.Equal(t, want, f.stateOf(f.target))
}

// grantAgain ends a lease, and at once gives its id to one with another TTL and a key.
func (f *fixture) grantAgain(c *cluster.Cluster, lease int64) {
	f.t.Helper()
	f.revoke(c, lease)
	require.NoError(f.t, errorOf(leases(c).LeaseGrant(f.ctx, &pb.LeaseGrantRequest{ID: lease, TTL: 900})))
	f.put(c, "key", "second", lease)
}

func TestALeaseThatIsGrantedAgainHasItsNewTTLOnTheTarget(t *testing.T) {
	t.Parallel()
	f := startPrimary(t, setup{})
	lease := f.grant(f.standby, 600)
	f.put(f.standby, "key", "first", lease)
	f.restoreTarget()
	movetest.StartFeed(t, f.standby, f.target)
	f.grantAgain(f.standby, lease)
	f.awaitState(f.target, f.stateOf(f.standby))
}

func TestAFeedEndsWhenAnotherHasHandedOver(t *testing.T) {
	t.Parallel()
	f := startPrimary(t, setup{})
	f.restoreTarget()
	cmd, err := move.Feed(f.ctx, f.standby, f.target)
	require.NoError(t, err)
	feed := clustertest.StartProcess(t, cmd)
	require.Contains(t, feed.Line(), "in step")
	movetest.HandOver(t, f.standby, f.target)
	feed.Succeeds()
	require.Contains(t, fmt.Sprint(cmd.Stderr), "has handed over")
}
