package standby

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/authpb"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"quorate/tests/compat/cluster"
	"quorate/tests/compat/cluster/clustertest"
	"quorate/tests/compat/cluster/move"
	"quorate/tests/compat/cluster/move/movetest"
)

// changeEverything makes each kind of change once, under a name that has not been used.
func (f *fixture) changeEverything(c *cluster.Cluster, name string) {
	f.t.Helper()
	f.changeKeysAndLeases(c, name)
	require.NoError(f.t, c.AddUser(f.ctx, name, cluster.Prefix(authpb.Permission_READ, name)))
}

func (f *fixture) changeKeysAndLeases(c *cluster.Cluster, name string) {
	f.t.Helper()
	kept, revoked, empty := f.grant(c, 600), f.grant(c, 700), f.grant(c, 800)
	f.grant(c, 900)
	f.put(c, name+"/twice", "first", kept)
	compacted := f.put(c, name+"/twice", "second", 0)
	f.putMany(c, name+"/kept/", 3, 10, kept)
	f.putMany(c, name+"/revoked/", 3, 10, revoked)
	f.putMany(c, name+"/deleted/", 150, 10, 0)
	f.deletePrefix(c, name+"/deleted/")
	f.put(c, name+"/deleted/000001", "again", 0)
	f.put(c, name+"/\x00\xff", "", 0)
	_, err := kv(c).Txn(f.ctx, &pb.TxnRequest{Success: []*pb.RequestOp{
		{Request: &pb.RequestOp_RequestPut{RequestPut: &pb.PutRequest{Key: []byte(name + "/z"), Value: make([]byte, 1<<20)}}},
		{Request: &pb.RequestOp_RequestDeleteRange{RequestDeleteRange: &pb.DeleteRangeRequest{Key: []byte(name + "/twice")}}},
		{Request: &pb.RequestOp_RequestPut{RequestPut: &pb.PutRequest{Key: []byte(name + "/kept/000000"), IgnoreValue: true, IgnoreLease: true}}},
	}})
	require.NoError(f.t, err)
	f.revoke(c, revoked)
	f.revoke(c, empty)
	f.compact(c, compacted)
}

func TestAStandbyHasTheSourcesHashHistoryCompactionLeasesUsersAndRoles(t *testing.T) {
	t.Parallel()
	for _, s := range []setup{{}, {hasAuth: true}, {hasAuth: true, fromQuorate: true}} {
		t.Run(s.String(), func(t *testing.T) {
			t.Parallel()
			f := prepare(t, s)
			f.changeEverything(f.source, "seeded")
			f.follow().awaitState(f.standby, f.stateOf(f.source))
			f.changeEverything(f.source, "followed")
			f.awaitState(f.standby, f.stateOf(f.source))
			f.changeEverything(f.standby, "forwarded")
			want := f.stateOf(f.source)
			require.Contains(t, want.Users, "forwarded")
			f.awaitState(f.standby, want)
			require.Equal(t, move.Status{
				Phase: move.Following, Revision: want.Revision, SourceRevision: want.Revision, Hashes: "agree", DirectClients: "none",
			}, f.status())

			// Until now the source has answered for the leases.
			movetest.Promote(t, f.standby)
			require.Equal(t, want, f.stateOf(f.standby))
		})
	}
}

func TestTheSourceIsUnchangedUntilThePromotion(t *testing.T) {
	t.Parallel()
	f := prepare(t, setup{hasAuth: true})
	f.changeEverything(f.source, "own")
	want := f.stateOf(f.source)
	f.follow().awaitState(f.standby, want)
	require.Equal(t, "agree", f.status().Hashes)
	require.Equal(t, want, f.stateOf(f.source))
	f.requireFenced(f.source, false)
	members, err := pb.NewClusterClient(f.source.Members[0].Conn()).MemberList(f.ctx, &pb.MemberListRequest{})
	require.NoError(t, err)
	require.Len(t, members.Members, 1)
}

func TestEachMemberReadsAWriteAsSoonAsEitherClusterHasAcknowledgedIt(t *testing.T) {
	t.Parallel()
	f := prepare(t, setup{size: 3}).follow()
	for n := range 60 {
		key, value, client := []byte("key"), fmt.Append(nil, n), pb.NewKVClient(f.standby.Members[n%3].Conn())
		isDirect := n%2 == 0
		if isDirect {
			f.put(f.source, string(key), string(value), 0)
		} else {
			require.NoError(t, errorOf(client.Put(f.ctx, &pb.PutRequest{Key: key, Value: value})))
		}
		// The member that has acknowledged a write has applied it.
		reply, err := client.Range(f.ctx, &pb.RangeRequest{Key: key, Serializable: !isDirect})
		require.NoError(t, err)
		require.Len(t, reply.Kvs, 1)
		require.Equal(t, value, reply.Kvs[0].Value)
	}
}

func TestAStandbyThatGetsNoEventsAnswersNoLinearizableReadWithOldData(t *testing.T) {
	t.Parallel()
	f := prepare(t, setup{})
	f.put(f.source, "key", "old", 0)
	relay := startRelay(t, f.source.Members...)
	f.follow(relay.urls...)
	events := relay.pauseAt(func(p passage) bool { return p.method == pb.Watch_Watch_FullMethodName })
	f.put(f.source, "key", "new", 0)
	events.await()

	stale, err := kv(f.standby).Range(f.ctx, &pb.RangeRequest{Key: []byte("key"), Serializable: true})
	require.NoError(t, err)
	require.Equal(t, "old", string(stale.Kvs[0].Value))
	short, cancel := context.WithTimeout(f.ctx, time.Second)
	defer cancel()
	require.Error(t, errorOf(kv(f.standby).Range(short, &pb.RangeRequest{Key: []byte("key")})))
	require.EqualValues(t, 1, f.status().Lag)
	events.release()
	require.Equal(t, "new", f.get(f.standby, "key"))
}

func TestForwardedCallsKeepTheSourcesErrorsAndCarryTheStandbysHeader(t *testing.T) {
	t.Parallel()
	f := prepare(t, setup{}).follow()
	m := f.standby.Members[0]
	list, err := pb.NewClusterClient(m.Conn()).MemberList(f.ctx, &pb.MemberListRequest{})
	require.NoError(t, err)
	require.Len(t, list.Members, 1)
	require.Equal(t, []string{m.ClientURL()}, list.Members[0].ClientURLs)

	put, err := kv(f.standby).Put(f.ctx, &pb.PutRequest{Key: []byte("key")})
	require.NoError(t, err)
	grant, err := leases(f.standby).LeaseGrant(f.ctx, &pb.LeaseGrantRequest{TTL: 600})
	require.NoError(t, err)
	renewals, err := leases(f.standby).LeaseKeepAlive(f.ctx)
	require.NoError(t, err)
	require.NoError(t, renewals.Send(&pb.LeaseKeepAliveRequest{ID: grant.ID}))
	renewal, err := renewals.Recv()
	require.NoError(t, err)
	require.EqualValues(t, 600, renewal.TTL)
	role, err := auth(f.standby).RoleAdd(f.ctx, &pb.AuthRoleAddRequest{Name: "role"})
	require.NoError(t, err)
	for _, header := range []*pb.ResponseHeader{put.Header, grant.Header, renewal.Header, role.Header} {
		require.Equal(t, []uint64{list.Header.ClusterId, list.Members[0].ID, list.Header.RaftTerm}, []uint64{header.ClusterId, header.MemberId, header.RaftTerm})
	}

	require.ErrorIs(t, errorOf(kv(f.standby).Put(f.ctx, &pb.PutRequest{Key: []byte("key"), Lease: 1})), rpctypes.ErrGRPCLeaseNotFound)
	require.ErrorIs(t, errorOf(leases(f.standby).LeaseGrant(f.ctx, &pb.LeaseGrantRequest{ID: grant.ID, TTL: 600})), rpctypes.ErrGRPCLeaseExist)
	require.ErrorIs(t, errorOf(auth(f.standby).RoleAdd(f.ctx, &pb.AuthRoleAddRequest{Name: "role"})), rpctypes.ErrGRPCRoleAlreadyExist)
}

// etcd applies nothing while it hashes, which takes many seconds for each gigabyte.
func TestTheSourceHashesOnAMemberThatNeitherLeadsNorGetsTheStandbysWrites(t *testing.T) {
	t.Parallel()
	f := prepare(t, setup{size: 3}).follow()
	for _, m := range f.standby.Members {
		_, err := pb.NewKVClient(m.Conn()).Put(f.ctx, &pb.PutRequest{Key: []byte(m.Name)})
		require.NoError(t, err)
	}
	require.Equal(t, "agree", f.status().Hashes)

	var hashers []*cluster.Member
	for _, m := range f.source.Members {
		hashes, err := m.Metric("/metrics", "etcd_mvcc_hash_rev_duration_seconds_count", "")
		require.NoError(t, err)
		if hashes > 0 {
			hashers = append(hashers, m)
		}
	}
	require.Len(t, hashers, 1)
	require.NotEqual(t, clustertest.Leader(t, f.source).Name, hashers[0].Name)
	puts, err := hashers[0].Metric("/metrics", "grpc_server_started_total", `grpc_method="Put"`)
	require.NoError(t, err)
	require.Zero(t, puts)
}
