package security

// etcd checks a stream's permission only when it is opened. Quorate goes on checking.

import (
	"testing"

	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/authpb"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	election "go.etcd.io/etcd/server/v3/etcdserver/api/v3election/v3electionpb"
	lock "go.etcd.io/etcd/server/v3/etcdserver/api/v3lock/v3lockpb"

	"quorate/tests/compat/cluster"
)

type watcher struct {
	server
	stream pb.Watch_WatchClient
}

// watch opens one stream, on which the watches get the ids 0, 1 and so on.
func (s server) watch(token string, keys ...string) watcher {
	s.Helper()
	stream, err := pb.NewWatchClient(s.Conn()).Watch(s.bearing(token))
	require.NoError(s, err)
	w := watcher{s, stream}
	for _, key := range keys {
		require.NoError(s, stream.Send(watchOf(key)))
		reply := w.next()
		require.True(s, reply.Created && !reply.Canceled, "%v", reply)
	}
	return w
}

func (w watcher) next() *pb.WatchResponse {
	w.Helper()
	response, err := w.stream.Recv()
	require.NoError(w, err)
	return response
}

func (w watcher) expectEvent(key string) {
	w.Helper()
	response := w.next()
	require.Len(w, response.Events, 1, "%v", response)
	require.Equal(w, key, string(response.Events[0].Kv.Key))
}

func (w watcher) expectCancellation(id int64, reason error) {
	w.Helper()
	response := w.next()
	require.True(w, response.Canceled && response.WatchId == id && len(response.Events) == 0, "%v", response)
	require.Equal(w, reason.Error(), response.CancelReason)
}

func (s server) revokeOwnPrefix() {
	s.Helper()
	s.succeeds(s.auth().RoleRevokePermission(s.asRoot(), &pb.AuthRoleRevokePermissionRequest{Role: alice, Key: ownPrefix.Key, RangeEnd: ownPrefix.RangeEnd}))
}

func TestAWatchEndsHoweverItLosesItsPermission(t *testing.T) {
	t.Parallel()
	for name, takeAway := range map[string]func(server){
		"the permission is revoked": server.revokeOwnPrefix,
		"it is narrowed to writing": func(s server) {
			s.succeeds(s.auth().RoleGrantPermission(s.asRoot(), &pb.AuthRoleGrantPermissionRequest{Name: alice, Perm: cluster.Prefix(authpb.Permission_WRITE, "own/")}))
		},
		"the role is revoked": func(s server) {
			s.succeeds(s.auth().UserRevokeRole(s.asRoot(), &pb.AuthUserRevokeRoleRequest{Name: alice, Role: alice}))
		},
		"the role is deleted": func(s server) {
			s.succeeds(s.auth().RoleDelete(s.asRoot(), &pb.AuthRoleDeleteRequest{Role: alice}))
		},
		"the user is deleted": func(s server) {
			s.succeeds(s.auth().UserDelete(s.asRoot(), &pb.AuthUserDeleteRequest{Name: alice}))
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := prepare(t, cluster.Config{}).startWithAuth()
			w := s.watch(s.logIn(alice), ownKey)
			takeAway(s)
			require.NoError(t, put(s.asRoot(), s.Conn(), ownKey))
			w.expectCancellation(0, rpctypes.ErrGRPCPermissionDenied)
		})
	}
}

func TestOnAFollowerOnlyTheWatchThatLostItsPermissionEnds(t *testing.T) {
	t.Parallel()
	leader, follower := prepare(t, cluster.Config{Size: 3}).startWithAuth().leaderAndFollower()
	const sharedKey = "shared/key"
	leader.succeeds(leader.auth().RoleGrantPermission(leader.asRoot(), &pb.AuthRoleGrantPermissionRequest{Name: alice, Perm: cluster.Prefix(authpb.Permission_READ, "shared/")}))
	w := follower.watch(leader.logIn(alice), ownKey, sharedKey)
	require.NoError(t, put(leader.asRoot(), leader.Conn(), ownKey))
	w.expectEvent(ownKey)

	leader.revokeOwnPrefix()
	require.NoError(t, put(leader.asRoot(), leader.Conn(), ownKey))
	w.expectCancellation(0, rpctypes.ErrGRPCPermissionDenied)
	require.NoError(t, put(leader.asRoot(), leader.Conn(), sharedKey))
	w.expectEvent(sharedKey)
}

func TestTurningAuthOnEndsAnAnonymousWatch(t *testing.T) {
	t.Parallel()
	s := prepare(t, cluster.Config{}).start()
	w := s.watch("", ownKey)
	require.NoError(t, s.cluster.EnableAuth(t.Context()))
	require.NoError(t, put(s.asRoot(), s.Conn(), ownKey))
	w.expectCancellation(0, rpctypes.ErrGRPCUserEmpty)
}

func TestAWatchOutlivesItsJWTWhileItHasPermission(t *testing.T) {
	t.Parallel()
	s := signer{method: "HS256"}.start(t, "")
	w := s.watch(s.logIn(alice), ownKey)
	s.succeeds(s.auth().RoleAdd(s.asRoot(), &pb.AuthRoleAddRequest{Name: "unrelated"}))
	require.NoError(t, put(s.asRoot(), s.Conn(), ownKey))
	w.expectEvent(ownKey)
}

func (s server) grantLeases(ids ...int64) {
	s.Helper()
	for _, id := range ids {
		s.succeeds(pb.NewLeaseClient(s.Conn()).LeaseGrant(s.asRoot(), &pb.LeaseGrantRequest{ID: id, TTL: 3600}))
	}
}

func TestAnObserverEndsWhenItLosesItsPermission(t *testing.T) {
	t.Parallel()
	s := prepare(t, cluster.Config{}).startWithAuth()
	s.grantLeases(1)
	elections, office := election.NewElectionClient(s.Conn()), []byte("own/office")
	won, err := elections.Campaign(s.asRoot(), &election.CampaignRequest{Name: office, Lease: 1})
	require.NoError(t, err)
	observer, err := elections.Observe(s.bearing(s.logIn(alice)), &election.LeaderRequest{Name: office})
	require.NoError(t, err)
	s.succeeds(observer.Recv())

	s.revokeOwnPrefix()
	s.succeeds(elections.Proclaim(s.asRoot(), &election.ProclaimRequest{Leader: won.Leader, Value: []byte("not for alice")}))
	_, err = observer.Recv()
	require.ErrorContains(t, err, rpctypes.ErrPermissionDenied.Error())
}

func TestAWaiterThatLosesItsPermissionNeverGetsTheLock(t *testing.T) {
	t.Parallel()
	s := prepare(t, cluster.Config{}).startWithAuth()
	s.grantLeases(1, 2)
	locks, door := lock.NewLockClient(s.Conn()), []byte("own/door")
	held, err := locks.Lock(s.asRoot(), &lock.LockRequest{Name: door, Lease: 1})
	require.NoError(t, err)

	queue, asAlice, outcome := s.watch(s.logIn(cluster.Root), "own/door/2"), s.bearing(s.logIn(alice)), make(chan error, 1)
	go func() {
		_, err := locks.Lock(asAlice, &lock.LockRequest{Name: door, Lease: 2})
		outcome <- err
	}()
	queue.expectEvent("own/door/2")
	s.revokeOwnPrefix()
	s.succeeds(locks.Unlock(s.asRoot(), &lock.UnlockRequest{Key: held.Key}))
	require.ErrorContains(t, <-outcome, rpctypes.ErrPermissionDenied.Error())
}
