package membership

import (
	"context"
	"errors"
	"slices"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/authpb"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"quorate/tests/compat/certs"
	"quorate/tests/compat/cluster"
	"quorate/tests/compat/cluster/writeload"
)

const writer = "writer"

// A balancer sends each write to the next voter. It learns of a removal only afterwards, so a
// member is still taking writes while it leaves.
type balancer struct {
	leaving sync.Map // of members

	mutex  sync.Mutex
	routes []route
	turn   int
}

type route struct {
	member *cluster.Member
	conn   *grpc.ClientConn
}

var errLeft = errors.New("the member was leaving")

func (b *balancer) put(ctx context.Context, request *pb.PutRequest) (*pb.PutResponse, error) {
	b.mutex.Lock()
	b.turn++
	to := b.routes[b.turn%len(b.routes)]
	b.mutex.Unlock()
	reply, err := pb.NewKVClient(to.conn).Put(ctx, request)
	// That code is the one after which a client tries another member.
	if _, isLeaving := b.leaving.Load(to.member); isLeaving && status.Code(err) == codes.Unavailable {
		return nil, errLeft
	}
	return reply, err
}

func (b *balancer) follow(g group) {
	var routes []route
	for _, m := range g.Members {
		routes = append(routes, route{m, g.dialAs(m, writer)})
	}
	b.mutex.Lock()
	defer b.mutex.Unlock()
	b.routes = routes
}

// dialAs connects with a certificate that names the user.
func (g group) dialAs(m *cluster.Member, user string) *grpc.ClientConn {
	g.t.Helper()
	conn, err := m.Dial(certs.ClientConfig(g.Authority.Issue(certs.Profile{CommonName: user}), g.Authority))
	require.NoError(g.t, err)
	g.t.Cleanup(func() { conn.Close() })
	return conn
}

func TestAClusterGrowsIsReplacedAndShrinksUnderLoadAndLosesNoWrite(t *testing.T) {
	t.Parallel()
	// With so short a log, no newcomer can do without a snapshot.
	settings := cluster.Settings{"snapshot-count": 100, "snapshot-catchup-entries": 50}
	g := start(t, cluster.Config{ClientPort: cluster.MutualTLS, PeerPort: cluster.MutualTLS, Settings: settings})
	require.NoError(t, g.AddUser(g.ctx, writer, cluster.Prefix(authpb.Permission_WRITE, writeload.Prefix)))
	require.NoError(t, g.EnableAuth(g.ctx))
	var b balancer
	b.follow(g)
	load := writeload.Start(t, b.put, b.put, b.put)

	check := func() {
		t.Helper()
		b.follow(g)
		load.AwaitProgress()
		load.ExpectHeldBy(g.Members...)
		g.expectVoters()
	}
	joinAsLearner := func() {
		t.Helper()
		via := g.follower()
		m := g.join(learnerAt)
		load.ExpectHeldBy(g.Members...)
		g.promote(via, g.id(m), nil)
		g.awaitVote(m)
		check()
	}
	expel := func(via, m *cluster.Member) {
		t.Helper()
		b.leaving.Store(m, true)
		g.expel(via, m)
		check()
	}
	check()
	for len(g.Members) < 3 {
		g.join(voterAt)
		check()
	}
	for len(g.Members) < 5 {
		joinAsLearner()
	}
	for i, old := range slices.Clone(g.Members) {
		if i%2 == 0 {
			joinAsLearner()
		}
		expel(g.others(old)[0], old)
		if i%2 != 0 {
			joinAsLearner()
		}
	}
	// Leaders and followers leave in turn, each at its own request.
	for len(g.Members) > 1 {
		m := g.leader()
		if len(g.Members)%2 != 0 {
			m = g.follower()
		}
		expel(m, m)
	}

	for _, failure := range load.Stop() {
		require.ErrorIs(t, failure, errLeft)
	}
	require.NoError(t, g.Restart(g.ctx, syscall.SIGKILL))
	require.NoError(t, g.CatchUp(g.ctx))
	load.ExpectHeldBy(g.Members...)
}
