package proxy

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"

	"quorate/tests/compat/cluster"
	"quorate/tests/compat/cluster/clustertest"
	"quorate/tests/compat/cluster/watchload"
)

const upstreamWatchers = "etcd_debugging_mvcc_watcher_total"

func create(t *testing.T, stream pb.Watch_WatchClient, request *pb.WatchCreateRequest) *pb.WatchResponse {
	require.NoError(t, stream.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{CreateRequest: request}}))
	created, err := stream.Recv()
	require.NoError(t, err)
	require.True(t, created.Created)
	return created
}

// watch uses a bare stream, since clientv3 would mend a broken one by itself.
func watch(t *testing.T, ctx context.Context, conn *grpc.ClientConn, request *pb.WatchCreateRequest) (pb.Watch_WatchClient, *pb.WatchResponse) {
	stream, err := pb.NewWatchClient(conn).Watch(ctx)
	require.NoError(t, err)
	return stream, create(t, stream, request)
}

// expectRevisions returns the first revision that it has not seen, since a response may go past the last.
func expectRevisions(t *testing.T, stream pb.Watch_WatchClient, first, last int64) (next int64) {
	t.Helper()
	for next = first; next <= last; {
		response, err := stream.Recv()
		require.NoError(t, err)
		require.NotEmpty(t, response.Events, "%v", response)
		for _, e := range response.Events {
			require.Equal(t, next, e.Kv.ModRevision)
			next++
		}
	}
	return next
}

func TestWatchesFromAnyRevisionComeToShareOneWhichEndsWithTheLast(t *testing.T) {
	beforeBoth(t, one, func(t *testing.T, r fixture) {
		p, m := r.start("grpc-proxy", nil), r.Members[0]
		first := r.put(m, "k", "", 0)
		ctx, hangUp := context.WithCancel(r.ctx)
		defer hangUp()
		var streams []pb.Watch_WatchClient
		for n := range int64(30) {
			stream, created := watch(t, ctx, p.Conn(), &pb.WatchCreateRequest{Key: []byte("k"), StartRevision: first * (n % 2), WatchId: 7 + n})
			require.Equal(t, 7+n, created.WatchId)
			require.NoError(t, stream.CloseSend())
			streams = append(streams, stream)
		}
		r.put(m, "elsewhere", "", 0)
		r.awaitMetric(m, "/metrics", upstreamWatchers, "", 1)
		r.awaitMetric(p, "/proxy/metrics", "etcd_grpc_proxy_watchers_coalescing_total", "", 29)
		for n := 1; n < len(streams); n += 2 {
			expectRevisions(t, streams[n], first, first)
		}
		last := r.put(m, "k", "", 0)
		for _, stream := range streams {
			expectRevisions(t, stream, last, last)
		}
		hangUp()
		r.awaitMetric(m, "/metrics", upstreamWatchers, "", 0)
	})
}

func TestAClientThatDoesNotReadDelaysNobodyAndMissesNothing(t *testing.T) {
	beforeBoth(t, one, func(t *testing.T, r fixture) {
		p, key := r.start("grpc-proxy", nil), &pb.WatchCreateRequest{Key: []byte("k")}
		narrow, err := p.Dial(nil, grpc.WithStaticStreamWindowSize(64<<10))
		require.NoError(t, err)
		defer narrow.Close()
		slow, _ := watch(t, r.ctx, narrow, key)
		quick, _ := watch(t, r.ctx, p.Conn(), key)
		var last int64
		for range 100 {
			last = r.put(p, "k", strings.Repeat("v", 100_000), 0)
			expectRevisions(t, quick, last, last)
		}
		expectRevisions(t, slow, 2, last)
		r.awaitMetric(r.Members[0], "/metrics", upstreamWatchers, "", 1)
	})
}

func TestProgressNeitherOvertakesNorTrailsTheEventsOfBusyAndQuietRanges(t *testing.T) {
	beforeBoth(t, one, func(t *testing.T, r fixture) {
		stream, created := watch(t, r.ctx, r.start("grpc-proxy", nil).Conn(), &pb.WatchCreateRequest{Key: []byte("quiet")})
		create(t, stream, &pb.WatchCreateRequest{Key: []byte("0")})
		create(t, stream, &pb.WatchCreateRequest{Key: []byte("1")})
		writing, stop := context.WithCancel(r.ctx)
		defer stop()
		go func(kv pb.KVClient) {
			for n := 0; writing.Err() == nil; n++ {
				_, _ = kv.Put(writing, &pb.PutRequest{Key: fmt.Append(nil, n%2)}) // It fails once it is stopped.
			}
		}(pb.NewKVClient(r.Members[0].Conn()))
		for replies, reached := 0, created.Header.Revision; replies < 30 || reached < 100; replies++ {
			require.NoError(t, stream.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_ProgressRequest{ProgressRequest: &pb.WatchProgressRequest{}}}))
			for {
				response, err := stream.Recv()
				require.NoError(t, err)
				if reached += int64(len(response.Events)); response.WatchId == -1 {
					require.Equal(t, reached, response.Header.Revision)
					break
				}
			}
		}
	})
}

func TestAQuietWatchThatAsksForThemGetsTheMembersNotices(t *testing.T) {
	beforeBoth(t, cluster.Config{Size: 1, Settings: cluster.Settings{"watch-progress-notify-interval": "100ms"}}, func(t *testing.T, r fixture) {
		stream, _ := watch(t, r.ctx, r.start("grpc-proxy", nil).Conn(), &pb.WatchCreateRequest{Key: []byte("k")})
		asking := create(t, stream, &pb.WatchCreateRequest{Key: []byte("k"), ProgressNotify: true})
		for last, reached := r.put(r.Members[0], "elsewhere", "", 0), int64(0); reached < last; {
			notice, err := stream.Recv()
			require.NoError(t, err)
			require.Equal(t, asking.WatchId, notice.WatchId)
			reached = notice.Header.Revision
		}
	})
}

func TestWatchesAndKeepAlivesGoOnAsEachMemberDies(t *testing.T) {
	beforeBoth(t, cluster.Config{Size: 3}, func(t *testing.T, r fixture) {
		p := r.start("grpc-proxy", nil)
		stream, _ := watch(t, r.ctx, p.Conn(), &pb.WatchCreateRequest{Key: []byte("k")})
		renewals, err := pb.NewLeaseClient(p.Conn()).LeaseKeepAlive(r.ctx)
		require.NoError(t, err)
		next := int64(2)
		for n, m := range r.Members {
			clustertest.Kill(t, m)
			var last int64
			clustertest.Await(t, func(ctx context.Context) error {
				ctx, cancel := context.WithTimeout(ctx, time.Second)
				defer cancel()
				reply, err := pb.NewKVClient(r.Members[(n+1)%3].Conn()).Put(ctx, &pb.PutRequest{Key: []byte("k")})
				last = reply.GetHeader().GetRevision()
				return err
			})
			// A put that timed out may still take effect, even after the one that succeeded.
			next = expectRevisions(t, stream, next, last)
			require.NoError(t, renewals.Send(&pb.LeaseKeepAliveRequest{ID: 1}))
			_, err = renewals.Recv()
			require.NoError(t, err)
			require.NoError(t, r.Start(r.ctx))
		}
		require.Greater(t, strings.Count(p.Log(), "connected to a member"), 1)
	})
}

func TestALargeRevisionReachesEveryWatcherWholeWithItsOwnRangeAndOptions(t *testing.T) {
	beforeBoth(t, one, func(t *testing.T, r fixture) {
		for _, late := range []bool{false, true} {
			// A response over this size is fragmented.
			p := r.start("grpc-proxy", cluster.Settings{"max-send-bytes": 50_000, "namespace": fmt.Sprint(late, "/")})
			load := watchload.Deletion{Keys: 5000, Watchers: 10, Late: late, Varied: true}
			require.NoError(t, load.Prepare(r.ctx, p))
			_, err := load.Run(r.ctx, p, watchload.EventsSent(p, true))
			require.NoError(t, err)
			for n := range load.Watchers {
				require.NoError(t, load.Read(n))
			}
			require.NoError(t, load.Close())
		}
	})
}

// A watcher that is a moment late for a large revision must not make the member send it again.
func TestALargeRevisionIsFetchedOnceThoughOtherChangesFollowIt(t *testing.T) {
	t.Parallel()
	config := one
	config.Program = clustertest.Programs(t).Quorate
	r := fixture{clustertest.Start(t, config), t, clustertest.Context(t)}
	const keys, valueBytes, watchers = 8, 1 << 20, 5
	m, p := r.Members[0], r.start("grpc-proxy", nil)
	conn, err := p.Dial(nil, grpc.WithStaticStreamWindowSize(64<<10), grpc.WithStaticConnWindowSize(1<<30))
	require.NoError(t, err)
	defer conn.Close()
	for n := range keys {
		r.put(m, fmt.Sprint("large/", n), strings.Repeat("v", valueBytes), 0)
	}
	var streams []pb.Watch_WatchClient
	for range watchers {
		stream, err := pb.NewWatchClient(conn).Watch(r.ctx)
		require.NoError(t, err)
		create := &pb.WatchCreateRequest{Key: []byte("large/"), RangeEnd: []byte("large0"), PrevKv: true}
		require.NoError(t, stream.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{CreateRequest: create}}))
		_, err = stream.Recv()
		require.NoError(t, err)
		streams = append(streams, stream)
	}
	read := func(stream pb.Watch_WatchClient, events int) {
		for events > 0 {
			response, err := stream.Recv()
			require.NoError(t, err)
			events -= len(response.Events)
		}
	}
	// This fills every stream's window, so that none takes the deletion when it comes.
	r.put(m, "large/first", strings.Repeat("v", valueBytes), 0)
	r.awaitMetric(p, "/proxy/metrics", "etcd_grpc_proxy_events_coalescing_total", "", watchers)
	_, err = pb.NewKVClient(m.Conn()).DeleteRange(r.ctx, &pb.DeleteRangeRequest{Key: []byte("large/"), RangeEnd: []byte("large/f")})
	require.NoError(t, err)
	read(streams[0], 1+keys)
	r.put(m, "large/last", "v", 0)
	read(streams[0], 1)
	for _, stream := range streams[1:] {
		read(stream, 1+keys+1)
	}
	sent, err := m.Metric("/metrics", "etcd_network_client_grpc_sent_bytes_total", "")
	require.NoError(t, err)
	require.Less(t, sent, float64(2*keys*valueBytes))
}
