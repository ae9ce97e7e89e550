package goclient

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"quorate/tests/compat/cluster"
	"quorate/tests/compat/cluster/clustertest"
)

func TestCallsAndStreamsThatRequireALeaderEndWithoutOne(t *testing.T) {
	t.Parallel()
	ctx, c, _ := start(t)
	survivor, others := c.Members[0], c.Members[1:]
	client, demanding := connect(t, c.Members[:1]), clientv3.WithRequireLeader(ctx)
	put(t, client, "key", "before")

	watch := client.Watch(demanding, "key", clientv3.WithCreatedNotify())
	require.True(t, receive(t, watch).Created)
	patientWatch := client.Watch(ctx, "key", clientv3.WithCreatedNotify())
	require.True(t, receive(t, patientWatch).Created)
	// The library hides why a keep-alive stream ended, so this one is driven directly.
	keepAlive, err := pb.NewLeaseClient(survivor.Conn()).LeaseKeepAlive(demanding)
	require.NoError(t, err)
	require.NoError(t, keepAlive.Send(&pb.LeaseKeepAliveRequest{ID: 1}))
	_, err = keepAlive.Recv()
	require.NoError(t, err)

	for _, m := range others {
		clustertest.Kill(t, m)
	}
	last := receive(t, watch)
	require.ErrorIs(t, last.Err(), rpctypes.ErrNoLeader)
	_, err = keepAlive.Recv()
	require.ErrorIs(t, err, rpctypes.ErrGRPCNoLeader)
	_, err = client.Put(demanding, "key", "refused")
	require.ErrorIs(t, err, rpctypes.ErrNoLeader)
	_, err = pb.NewKVClient(survivor.Conn()).Range(demanding, &pb.RangeRequest{Key: []byte("key"), Serializable: true})
	require.ErrorIs(t, err, rpctypes.ErrGRPCNoLeader)
	last = receive(t, client.Watch(demanding, "key"))
	require.ErrorIs(t, last.Err(), rpctypes.ErrNoLeader)

	require.NoError(t, others[0].Start())
	require.NoError(t, survivor.AwaitHealthy(ctx))
	_, err = client.Put(demanding, "key", "after")
	require.NoError(t, err)
	require.Equal(t, []string{"PUT key=after"}, receiveEvents(t, patientWatch, 1))
}

// Every put has a key of its own, so the key's version counts how often it was applied.
func TestAWriteInFlightWhenTheLeaderIsKilledIsAnsweredAndAppliedAtMostOnce(t *testing.T) {
	const writers, putsPerPhase = 24, 200
	ctx, c, client := start(t)
	var (
		group        sync.WaitGroup
		outcomes     sync.Map
		acknowledged atomic.Int64
		stopped      atomic.Bool
	)
	stop := func() {
		stopped.Store(true)
		group.Wait()
	}
	defer stop()
	for writer := range writers {
		group.Go(func() {
			for n := 0; !stopped.Load(); n++ {
				key := fmt.Sprintf("put/%d/%d", writer, n)
				ctx, cancel := context.WithTimeout(ctx, cluster.Patience)
				_, err := client.Put(ctx, key, "")
				cancel()
				outcomes.Store(key, err)
				if err == nil {
					acknowledged.Add(1)
				}
			}
		})
	}
	awaitPhase := func() {
		goal := acknowledged.Load() + putsPerPhase
		clustertest.Await(t, func(context.Context) error {
			if count := acknowledged.Load(); count < goal {
				return fmt.Errorf("%d puts were acknowledged, want %d", count, goal)
			}
			return nil
		})
	}

	awaitPhase()
	clustertest.KillLeader(t, c)
	awaitPhase()
	stop()

	stored, err := client.Get(ctx, "put/", clientv3.WithPrefix())
	require.NoError(t, err)
	applied := map[any]int{}
	for _, kv := range stored.Kvs {
		applied[string(kv.Key)] = int(kv.Version)
	}
	for key, outcome := range outcomes.Range {
		switch err, _ := outcome.(error); {
		case err == nil:
			assert.Equal(t, 1, applied[key], "%s was acknowledged", key)
		case leavesFateUnknown(err):
			assert.LessOrEqual(t, applied[key], 1, "%s failed with %v", key, err)
		default:
			assert.NotErrorIs(t, err, context.DeadlineExceeded, "%s was left to the client's deadline", key)
			assert.Zero(t, applied[key], "%s was refused with %v", key, err)
		}
	}
}

func leavesFateUnknown(err error) bool {
	// The library turns etcd's own errors into another type, so a status is a broken connection.
	return status.Code(err) == codes.Unavailable ||
		errors.Is(err, rpctypes.ErrTimeout) ||
		errors.Is(err, rpctypes.ErrTimeoutDueToLeaderFail) ||
		errors.Is(err, rpctypes.ErrTimeoutDueToConnectionLost)
}

func TestASessionOutlivesItsTTLAcrossALeaderChange(t *testing.T) {
	t.Parallel()
	const ttl = 6
	ctx, c, client := start(t)
	kept, err := client.Grant(ctx, ttl)
	require.NoError(t, err)
	_, err = client.KeepAlive(ctx, kept.ID)
	require.NoError(t, err)
	put(t, client, "kept", "", clientv3.WithLease(kept.ID))

	clustertest.KillLeader(t, c)
	// This lease ends later than the other would if its renewals had stopped at the kill.
	abandoned, err := client.Grant(ctx, ttl+2)
	require.NoError(t, err)
	put(t, client, "abandoned", "", clientv3.WithLease(abandoned.ID))
	awaitKeys(t, client, "abandoned", 0)
	require.Contains(t, contents(t, client, ""), "kept")
}
