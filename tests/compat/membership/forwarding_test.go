package membership

// With authentication on, a follower passes a change to the leader together with its caller.

import (
	"context"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/authpb"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"

	"quorate/tests/compat/certs"
	"quorate/tests/compat/cluster"
	"quorate/tests/compat/cluster/gateway"
)

// A credential is one way to be a user at a member.
type credential func(g group, at *cluster.Member, user string) (context.Context, grpc.ClientConnInterface)

func byToken(g group, at *cluster.Member, user string) (context.Context, grpc.ClientConnInterface) {
	token, err := cluster.LogIn(g.ctx, at.Conn(), user, cluster.Password(user))
	require.NoError(g.t, err)
	return cluster.WithToken(g.ctx, token), at.Conn()
}

func byTokenAtTheGateway(g group, at *cluster.Member, user string) (context.Context, grpc.ClientConnInterface) {
	ctx, _ := byToken(g, at, user)
	return ctx, gateway.Conn{Member: at, Prefix: "/v3"}
}

func byCertificate(g group, at *cluster.Member, user string) (context.Context, grpc.ClientConnInterface) {
	return g.ctx, g.dialAs(at, user)
}

func TestOnlyRootChangesMembersThroughAFollowerWhateverItsCredential(t *testing.T) {
	t.Parallel()
	secret := filepath.Join(t.TempDir(), "jwt.key")
	require.NoError(t, certs.Replace(secret, []byte("shared by the members")))
	for name, way := range map[string]struct {
		credential
		tokens string
	}{
		"password":    {byToken, "simple"},
		"JWT":         {byToken, "jwt,sign-method=HS256,priv-key=" + secret},
		"certificate": {byCertificate, "simple"},
		"gateway":     {byTokenAtTheGateway, "simple"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			settings := cluster.Settings{"auth-token": way.tokens}
			changeThroughAFollower(start(t, cluster.Config{Size: 2, ClientPort: cluster.MutualTLS, PeerPort: cluster.MutualTLS, Settings: settings}), way.credential)
		})
	}
}

func changeThroughAFollower(g group, as credential) {
	t := g.t
	// She may do anything to any key, which is not enough.
	require.NoError(t, g.AddUser(g.ctx, "alice", &authpb.Permission{PermType: authpb.Permission_READWRITE, Key: []byte{0}, RangeEnd: []byte{0}}))
	require.NoError(t, g.EnableAuth(g.ctx))
	follower := g.follower()
	onlyRoot := func(request func(context.Context, pb.ClusterClient) error) {
		t.Helper()
		require.ErrorIs(t, request(cluster.WithToken(g.ctx, ""), pb.NewClusterClient(follower.Conn())), rpctypes.ErrGRPCUserEmpty)
		ctx, conn := as(g, follower, "alice")
		require.ErrorIs(t, request(ctx, pb.NewClusterClient(conn)), rpctypes.ErrGRPCPermissionDenied)
		ctx, conn = as(g, follower, cluster.Root)
		require.NoError(t, request(ctx, pb.NewClusterClient(conn)))
	}

	m := g.grow()
	onlyRoot(func(ctx context.Context, members pb.ClusterClient) error {
		_, err := members.MemberAdd(ctx, learnerAt(m.PeerURL()))
		return err
	})
	g.start()
	id := g.id(m)
	onlyRoot(func(ctx context.Context, members pb.ClusterClient) error {
		_, err := members.MemberPromote(ctx, &pb.MemberPromoteRequest{ID: id})
		return err
	})
	g.expectVoters()
	onlyRoot(func(ctx context.Context, members pb.ClusterClient) error {
		_, err := members.MemberUpdate(ctx, &pb.MemberUpdateRequest{ID: id, PeerURLs: []string{m.PeerURL()}})
		return err
	})
	onlyRoot(func(ctx context.Context, members pb.ClusterClient) error {
		_, err := members.MemberRemove(ctx, &pb.MemberRemoveRequest{ID: id})
		return err
	})
	g.Forget(m)
	g.expectVoters()
	require.NotEqual(t, follower, g.leader())
}
