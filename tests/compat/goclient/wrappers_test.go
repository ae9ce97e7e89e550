package goclient

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/mirror"
	"go.etcd.io/etcd/client/v3/namespace"
	"go.etcd.io/etcd/client/v3/naming/endpoints"
	"go.etcd.io/etcd/client/v3/naming/resolver"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/encoding/gzip"

	"quorate/tests/compat/cluster"
	"quorate/tests/compat/cluster/clustertest"
)

func TestANamespaceSeesOnlyItsOwnKeysEventsAndLeaseAttachments(t *testing.T) {
	t.Parallel()
	ctx, c, client := start(t)
	kv, lease := namespace.NewKV(client, "tenant/"), newSession(t, client).Lease()
	watch := namespace.NewWatcher(client, "tenant/").Watch(ctx, "", clientv3.WithPrefix(), clientv3.WithRev(1))
	put(t, kv, "a", "1", clientv3.WithLease(lease))
	put(t, client, "tenant0", "outside", clientv3.WithLease(lease))

	clustertest.KillLeader(t, c)
	_, err := kv.Txn(ctx).If(clientv3.Compare(clientv3.Value("a"), "=", "1")).Then(clientv3.OpPut("b", "2")).Commit()
	require.NoError(t, err)
	require.Equal(t, map[string]string{"a": "1", "b": "2"}, contents(t, kv, ""))
	attached, err := namespace.NewLease(client, "tenant/").TimeToLive(ctx, lease, clientv3.WithAttachedKeys())
	require.NoError(t, err)
	require.Equal(t, [][]byte{[]byte("a")}, attached.Keys)

	_, err = kv.Delete(ctx, "", clientv3.WithFromKey())
	require.NoError(t, err)
	require.Equal(t, []string{"PUT a=1", "PUT b=2", "DELETE a=", "DELETE b="}, receiveEvents(t, watch, 4))
	require.Equal(t, map[string]string{"tenant0": "outside"}, contents(t, client, ""))
}

func TestAMirrorGetsOneSnapshotAndThenEveryLaterChange(t *testing.T) {
	t.Parallel()
	// More keys than the syncer reads in one page.
	const batches, batchSize = 12, 100
	ctx, c, client := start(t)
	var fill errgroup.Group
	for batch := range batches {
		var puts []clientv3.Op
		for i := range batchSize {
			puts = append(puts, clientv3.OpPut(fmt.Sprintf("data/%02d-%02d", batch, i), "old"))
		}
		fill.Go(func() error {
			_, err := client.Txn(ctx).Then(puts...).Commit()
			return err
		})
	}
	require.NoError(t, fill.Wait())
	want := contents(t, client, "data/")

	syncer := mirror.NewSyncer(client, "data/", 0)
	pages, failure := syncer.SyncBase(ctx)
	put(t, client, "data/11-99", "new")
	copied := map[string]string{}
	for page := range pages {
		for _, kv := range page.Kvs {
			copied[string(kv.Key)] = string(kv.Value)
		}
	}
	require.NoError(t, <-failure)
	require.Equal(t, want, copied)

	updates := syncer.SyncUpdates(ctx)
	clustertest.KillLeader(t, c)
	put(t, client, "data/later", "new")
	require.Equal(t, []string{"PUT data/11-99=new", "PUT data/later=new"}, receiveEvents(t, updates, 2))
}

// The members themselves stand in for the service that is being discovered.
func TestTheNamingResolverFollowsLeasedRegistrations(t *testing.T) {
	t.Parallel()
	ctx, c, client := start(t)
	registry, err := endpoints.NewManager(client, "service")
	require.NoError(t, err)
	builder, err := resolver.NewBuilder(client)
	require.NoError(t, err)
	conn, err := grpc.NewClient("etcd:///service", grpc.WithResolvers(builder), grpc.WithNoProxy(),
		grpc.WithTransportCredentials(insecure.NewCredentials()))
	require.NoError(t, err)
	defer conn.Close()
	answerer := func(conn *grpc.ClientConn) uint64 {
		status, err := pb.NewMaintenanceClient(conn).Status(ctx, &pb.StatusRequest{}, grpc.WaitForReady(true))
		require.NoError(t, err)
		return status.Header.MemberId
	}
	register := func(m *cluster.Member, lease clientv3.LeaseID) {
		endpoint := endpoints.Endpoint{Addr: strings.TrimPrefix(m.ClientURL(), "http://")}
		require.NoError(t, registry.AddEndpoint(ctx, "service/"+m.Name, endpoint, clientv3.WithLease(lease)))
	}

	instances, first := followers(t, c), newSession(t, client)
	register(instances[0], first.Lease())
	require.Equal(t, answerer(instances[0].Conn()), answerer(conn))

	clustertest.KillLeader(t, c)
	successor := c.Running()[0]
	if successor == instances[0] {
		successor = c.Running()[1]
	}
	register(successor, newSession(t, client).Lease())
	require.NoError(t, first.Close())
	clustertest.Await(t, func(context.Context) error {
		if got, want := answerer(conn), answerer(successor.Conn()); got != want {
			return fmt.Errorf("the name leads to member %x, want %x", got, want)
		}
		return nil
	})
}

func TestGzipCarriesCallsAndStreams(t *testing.T) {
	t.Parallel()
	ctx, c, plain := start(t)
	client := connect(t, c.Members, grpc.WithDefaultCallOptions(grpc.UseCompressor(gzip.Name)))
	value := strings.Repeat("squeeze ", 50_000)
	watch := client.Watch(ctx, "key", clientv3.WithRev(1))
	put(t, client, "key", value)
	require.Equal(t, value, contents(t, client, "key")["key"])
	require.Equal(t, value, contents(t, plain, "key")["key"])
	require.Equal(t, []string{"PUT key=" + value}, receiveEvents(t, watch, 1))
}
