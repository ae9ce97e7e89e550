//go:build slow

package faults

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"

	"quorate/tests/compat/cluster"
	"quorate/tests/compat/cluster/clustertest"
)

// peakHeapDuring is in MiB. It leaves out the mapped database.
func peakHeapDuring(t *testing.T, m *cluster.Member, work func() error) (peak int) {
	done := make(chan error)
	go func() { done <- work() }()
	for {
		select {
		case err := <-done:
			require.NoError(t, err)
			t.Logf("the heap's peak was %d MiB", peak)
			return peak
		case <-time.After(5 * time.Millisecond):
			status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", m.PID()))
			require.NoError(t, err)
			_, rest, _ := strings.Cut(string(status), "RssAnon:")
			var kibibytes int
			_, err = fmt.Sscan(rest, &kibibytes)
			require.NoError(t, err)
			peak = max(peak, kibibytes>>10)
		}
	}
}

func startOne(t *testing.T) *cluster.Member {
	return clustertest.Start(t, cluster.Config{Program: clustertest.Programs(t).Quorate, Size: 1}).Members[0]
}

func fill(ctx context.Context, m *cluster.Member, count, valueBytes int) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(32)
	for n := range count {
		group.Go(func() error {
			_, err := pb.NewKVClient(m.Conn()).Put(ctx, &pb.PutRequest{Key: fmt.Appendf(nil, "key/%d", n), Value: make([]byte, valueBytes)})
			return err
		})
	}
	return group.Wait()
}

var everyKey = &pb.RangeRequest{Key: []byte("key/"), RangeEnd: []byte("key0")}

func TestFortyRangesOf100MBAtOnceSucceedInUnderOneGiB(t *testing.T) {
	m, ctx := startOne(t), clustertest.Context(t)
	require.NoError(t, fill(ctx, m, 10_000, 10_000))
	require.Less(t, peakHeapDuring(t, m, func() error {
		var group errgroup.Group
		for range 40 {
			group.Go(func() error {
				conn, err := m.Dial(nil)
				if err != nil {
					return err
				}
				defer conn.Close()
				reply, err := pb.NewKVClient(conn).Range(ctx, everyKey)
				if err == nil && len(reply.Kvs) != 10_000 {
					err = fmt.Errorf("got %d keys", len(reply.Kvs))
				}
				return err
			})
		}
		return group.Wait()
	}), 1024)
}

func TestAThousandWatchersThatNeverReadHoldUpNobodyAndCostLittle(t *testing.T) {
	m, ctx := startOne(t), clustertest.Context(t)
	// A fixed window, since the client would otherwise do the buffering.
	conn, err := m.Dial(nil, grpc.WithStaticStreamWindowSize(64<<10), grpc.WithStaticConnWindowSize(1<<30))
	require.NoError(t, err)
	defer conn.Close()
	open := func() pb.Watch_WatchClient {
		stream, err := pb.NewWatchClient(conn).Watch(ctx)
		require.NoError(t, err)
		create := &pb.WatchCreateRequest{Key: everyKey.Key, RangeEnd: everyKey.RangeEnd, StartRevision: 2}
		require.NoError(t, stream.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{CreateRequest: create}}))
		return stream
	}
	const writes = 20_000
	readAll := func(stream pb.Watch_WatchClient) error {
		for next := int64(2); next < writes+2; {
			response, err := stream.Recv()
			if err != nil {
				return err
			}
			for _, e := range response.Events {
				if next++; e.Kv.ModRevision != next-1 {
					return fmt.Errorf("got revision %d in the place of %d", e.Kv.ModRevision, next-1)
				}
			}
		}
		return nil
	}
	var idle pb.Watch_WatchClient
	for range 1000 {
		idle = open()
	}
	// Queues for them all would hold 20 GB.
	require.Less(t, peakHeapDuring(t, m, func() error {
		var group errgroup.Group
		attentive := open()
		group.Go(func() error { return readAll(attentive) })
		return errors.Join(fill(ctx, m, writes, 1000), group.Wait())
	}), 1024)
	require.NoError(t, readAll(idle))
}

// On two cores a client cannot outrun the server, so the disks are slowed until it can.
func TestTenTimesTheLoadIsRefusedAndTheLeaderAndLeasesHold(t *testing.T) {
	clustertest.InNamespaces(t, func() {
		r, ctx := startRig(t, 3, cluster.Settings{"quota-backend-bytes": 8 << 30}), clustertest.Context(t)
		leader := clustertest.Leader(t, r.Cluster)
		client, term := r.client(leader), r.term()
		slowDisks(400)(r)

		var served, refused atomic.Int64
		var senders sync.WaitGroup
		flood, stop := context.WithCancel(ctx)
		defer func() { stop(); senders.Wait() }()
		lease, err := client.Grant(ctx, 8)
		require.NoError(t, err)
		_, err = client.Put(ctx, "leased", "", clientv3.WithLease(lease.ID))
		require.NoError(t, err)
		began, expiry := time.Now(), client.Watch(ctx, "leased")
		put := &pb.PutRequest{Key: []byte("flood"), Value: make([]byte, 100_000)}
		for range 3000 {
			senders.Go(func() {
				for flood.Err() == nil {
					if _, err := pb.NewKVClient(leader.Conn()).Put(flood, put); err == nil {
						served.Add(1)
					} else if errors.Is(err, rpctypes.ErrGRPCRequestTooManyRequests) {
						refused.Add(1)
					}
				}
			})
		}
		require.Less(t, peakHeapDuring(t, leader, func() error { response := <-expiry; return response.Err() }), 2048)
		t.Logf("%d served, %d refused; a lease of 8 s ended after %v", served.Load(), refused.Load(), time.Since(began))
		require.Less(t, time.Since(began), 11*time.Second)
		require.Positive(t, served.Load())
		require.Greater(t, refused.Load(), 2*served.Load())
		stop()
		slowDisks(0)(r)
		require.Equal(t, term, r.term())
	})
}
