package standby

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/authpb"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"quorate/tests/compat/cluster"
	"quorate/tests/compat/cluster/clustertest"
	"quorate/tests/compat/cluster/history"
	"quorate/tests/compat/cluster/move"
	"quorate/tests/compat/migration/snapshot"
)

const (
	ownKey     = history.Prefix + "own"
	foreignKey = "foreign"
)

func (f *fixture) connect(c *cluster.Cluster, user string) *clientv3.Client {
	f.t.Helper()
	client, err := move.Connect(c, user)
	require.NoError(f.t, err)
	f.t.Cleanup(func() { client.Close() })
	return client
}

// withEachLogin runs a test for a user with a password, and for one with a certificate.
func withEachLogin(t *testing.T, test func(*testing.T, *fixture)) {
	for name, protection := range map[string]cluster.Protection{"password": cluster.Plain, "certificate": cluster.MutualTLS} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, prepare(t, setup{hasAuth: true, protection: protection}).follow())
		})
	}
}

func TestAUserHasJustTheRightsThatItHasOnTheSource(t *testing.T) {
	t.Parallel()
	withEachLogin(t, func(t *testing.T, f *fixture) {
		f.put(f.source, foreignKey, "secret", 0)
		client := f.connect(f.standby, app)
		require.NoError(t, errorOf(client.Put(f.ctx, ownKey, "mine")))
		require.NoError(t, errorOf(client.Get(f.ctx, ownKey)))
		want := f.stateOf(f.source)

		write := clientv3.OpPut(ownKey, "changed")
		for name, err := range map[string]error{
			"get":        errorOf(client.Get(f.ctx, foreignKey)),
			"put":        errorOf(client.Put(f.ctx, foreignKey, "changed")),
			"delete":     errorOf(client.Delete(f.ctx, "", clientv3.WithPrefix())),
			"comparison": errorOf(client.Txn(f.ctx).If(clientv3.Compare(clientv3.Value(foreignKey), "=", "secret")).Then(write).Commit()),
			"txn's get":  errorOf(client.Txn(f.ctx).Then(write, clientv3.OpGet(foreignKey)).Commit()),
			"nested txn": errorOf(client.Txn(f.ctx).Then(clientv3.OpTxn(nil, []clientv3.Op{clientv3.OpDelete(foreignKey)}, nil)).Commit()),
			"add a user": errorOf(client.UserAdd(f.ctx, "other", "password")),
			"take root":  errorOf(client.UserGrantRole(f.ctx, app, cluster.Root)),
			"auth off":   errorOf(client.AuthDisable(f.ctx)),
		} {
			require.ErrorIs(t, err, rpctypes.ErrPermissionDenied, name)
		}
		watched := <-client.Watch(f.ctx, foreignKey, clientv3.WithRev(1))
		require.ErrorContains(t, watched.Err(), "permission denied")

		nobody, put := cluster.WithToken(f.ctx, ""), &pb.PutRequest{Key: []byte(ownKey)}
		refusal := errorOf(kv(f.source).Put(nobody, put))
		require.Error(t, refusal)
		require.EqualError(t, errorOf(kv(f.standby).Put(nobody, put)), refusal.Error())
		require.Equal(t, want, f.stateOf(f.source))
	})
}

func TestAPermissionChangedOnTheSourceHoldsOnTheStandbyAtOnce(t *testing.T) {
	t.Parallel()
	withEachLogin(t, func(t *testing.T, f *fixture) {
		client, permission := f.connect(f.standby, app), cluster.Prefix(authpb.Permission_READWRITE, history.Prefix)
		put := func() error { return errorOf(client.Put(f.ctx, ownKey, "value")) }
		get := func() error { return errorOf(client.Get(f.ctx, ownKey)) }
		for _, call := range []func() error{put, get} {
			require.NoError(t, call())
			revocation := &pb.AuthRoleRevokePermissionRequest{Role: app, Key: permission.Key, RangeEnd: permission.RangeEnd}
			require.NoError(t, errorOf(auth(f.source).RoleRevokePermission(f.ctx, revocation)))
			require.ErrorIs(t, call(), rpctypes.ErrPermissionDenied)
			require.NoError(t, errorOf(auth(f.source).RoleGrantPermission(f.ctx, &pb.AuthRoleGrantPermissionRequest{Name: app, Perm: permission})))
			require.NoError(t, call())
		}
	})
}

func TestAPasswordChangedOnTheSourceHoldsForLoginsAtOnceAndThenEndsOldTokens(t *testing.T) {
	t.Parallel()
	f := prepare(t, setup{hasAuth: true}).follow()
	conn := f.standby.Members[0].Conn()
	logIn := func(password string) (context.Context, error) {
		token, err := cluster.LogIn(f.ctx, conn, app, password)
		return cluster.WithToken(f.ctx, token), err
	}
	put := func(ctx context.Context) error {
		return errorOf(kv(f.standby).Put(ctx, &pb.PutRequest{Key: []byte(ownKey)}))
	}
	withOldToken, err := logIn(cluster.Password(app))
	require.NoError(t, err)
	require.NoError(t, put(withOldToken))

	require.NoError(t, errorOf(auth(f.source).UserChangePassword(f.ctx, &pb.AuthUserChangePasswordRequest{Name: app, Password: "new"})))
	require.ErrorIs(t, errorOf(logIn(cluster.Password(app))), rpctypes.ErrGRPCAuthFailed)
	clustertest.Await(t, func(context.Context) error {
		if err := put(withOldToken); !errors.Is(err, rpctypes.ErrGRPCInvalidAuthToken) {
			return fmt.Errorf("a put with the old token gets the error %v", err)
		}
		return nil
	})
	withNewToken, err := logIn("new")
	require.NoError(t, err)
	require.NoError(t, put(withNewToken))

	require.NoError(t, errorOf(auth(f.source).UserDelete(f.ctx, &pb.AuthUserDeleteRequest{Name: app})))
	require.Error(t, put(withNewToken))
	require.ErrorIs(t, errorOf(logIn("new")), rpctypes.ErrGRPCAuthFailed)
}

func TestALeaseCannotBeRevokedByAUserWithoutRightsToItsKeys(t *testing.T) {
	t.Parallel()
	withEachLogin(t, func(t *testing.T, f *fixture) {
		client := f.connect(f.standby, app)
		own, foreign := f.grant(f.source, 600), f.grant(f.source, 600)
		f.put(f.source, ownKey, "mine", own)
		f.put(f.source, foreignKey, "secret", foreign)
		require.ErrorIs(t, errorOf(client.Revoke(f.ctx, clientv3.LeaseID(foreign))), rpctypes.ErrPermissionDenied)
		require.ErrorIs(t, errorOf(client.Put(f.ctx, ownKey, "", clientv3.WithLease(clientv3.LeaseID(foreign)))), rpctypes.ErrPermissionDenied)
		require.ErrorIs(t, errorOf(client.TimeToLive(f.ctx, clientv3.LeaseID(foreign), clientv3.WithAttachedKeys())), rpctypes.ErrPermissionDenied)
		require.NoError(t, errorOf(client.Revoke(f.ctx, clientv3.LeaseID(own))))
		require.Equal(t, []string{"", "secret"}, []string{f.get(f.source, ownKey), f.get(f.source, foreignKey)})
	})
}

func TestOnlyRootMayPromote(t *testing.T) {
	t.Parallel()
	f := prepare(t, setup{hasAuth: true}).follow()
	cmd := cluster.Confine(exec.CommandContext(f.ctx, f.programs.Quorate, "standby", "promote", "--ignore-clients",
		"--endpoints="+cluster.Endpoints(f.standby.Members...), "--user="+app+":"+cluster.Password(app)))
	require.ErrorContains(t, errorOf(snapshot.Run(cmd)), "permission denied")
	f.requireFenced(f.source, false)
	require.NoError(t, move.CheckPhase(move.Following, f.standby.Members...))
}
