// Package writeload keeps a cluster busy with writes, and checks afterwards that none was lost.
//
//	load := writeload.Start(t, writers...)
//	// change the cluster
//	load.AwaitProgress()
//	load.ExpectHeldBy(c.Members...)
package writeload

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/testing/protocmp"

	"quorate/tests/compat/cluster"
	"quorate/tests/compat/cluster/clustertest"
)

// Prefix begins every key that is written.
const Prefix = "load/"

// Writers that never paused would starve a debug build of the time for its heartbeats.
const pace = 10 * time.Millisecond

// A Writer sends one put. It is never called again before it has returned.
type Writer func(context.Context, *pb.PutRequest) (*pb.PutResponse, error)

// Through is a writer that keeps to one connection.
func Through(conn grpc.ClientConnInterface) Writer {
	return func(ctx context.Context, request *pb.PutRequest) (*pb.PutResponse, error) {
		return pb.NewKVClient(conn).Put(ctx, request)
	}
}

// A Load writes a new key each time, with the key as its value.
type Load struct {
	t    *testing.T
	stop func()

	mutex     sync.Mutex
	revisions map[string]int64 // of the acknowledged writes
	successes []int            // by writer
	failures  []error
}

// Start runs the writers until Stop, or the end of the test.
func Start(t *testing.T, writers ...Writer) *Load {
	l := &Load{t: t, revisions: map[string]int64{}, successes: make([]int, len(writers))}
	stopping, stop := context.WithCancel(t.Context())
	var running sync.WaitGroup
	for i, writer := range writers {
		running.Go(func() {
			ticks := time.Tick(pace)
			for n := 0; stopping.Err() == nil; n++ {
				l.write(i, writer, fmt.Sprintf("%s%d/%d", Prefix, i, n))
				<-ticks
			}
		})
	}
	l.stop = func() {
		stop()
		running.Wait()
	}
	t.Cleanup(l.stop)
	return l
}

func (l *Load) write(i int, writer Writer, key string) {
	ctx, cancel := context.WithTimeout(l.t.Context(), cluster.Patience)
	defer cancel()
	reply, err := writer(ctx, &pb.PutRequest{Key: []byte(key), Value: []byte(key)})
	l.mutex.Lock()
	defer l.mutex.Unlock()
	if err != nil {
		l.failures = append(l.failures, fmt.Errorf("put %s: %w", key, err))
		return
	}
	l.revisions[key] = reply.Header.Revision
	l.successes[i]++
}

// Stop lets the writes under way finish, and returns every failure since the start.
func (l *Load) Stop() []error {
	l.stop()
	return l.failures
}

// AwaitProgress returns once each writer has made a write that began after the call.
func (l *Load) AwaitProgress() {
	l.t.Helper()
	l.mutex.Lock()
	before := slices.Clone(l.successes)
	l.mutex.Unlock()
	clustertest.Await(l.t, func(context.Context) error {
		l.mutex.Lock()
		defer l.mutex.Unlock()
		for i, now := range l.successes {
			if now < before[i]+2 {
				return errors.Join(fmt.Errorf("writer %d is stuck", i), errors.Join(l.failures[max(0, len(l.failures)-3):]...))
			}
		}
		return nil
	})
}

// ExpectHeldBy checks that the members, learners too, hold equal contents as of the latest
// acknowledged write, and that these include every acknowledged write, applied once.
func (l *Load) ExpectHeldBy(members ...*cluster.Member) {
	l.t.Helper()
	l.mutex.Lock()
	acknowledged := maps.Clone(l.revisions)
	l.mutex.Unlock()
	require.NotEmpty(l.t, acknowledged)
	latest := slices.Max(slices.Collect(maps.Values(acknowledged)))

	first := l.contents(members[0], latest)
	for _, kv := range first {
		key := string(kv.Key)
		if revision, found := acknowledged[key]; found && kv.ModRevision == revision && kv.Version == 1 && string(kv.Value) == key {
			delete(acknowledged, key)
		}
	}
	require.Empty(l.t, acknowledged, "writes that %s has lost or changed, with their revisions", members[0].Name)
	for _, m := range members[1:] {
		if other := l.contents(m, latest); !slices.EqualFunc(first, other, equal) {
			l.t.Fatalf("%s and %s differ at revision %d:\n%.4000s", members[0].Name, m.Name, latest, cmp.Diff(first, other, protocmp.Transform()))
		}
	}
}

func equal(a, b *mvccpb.KeyValue) bool { return proto.Equal(a, b) }

func (l *Load) contents(m *cluster.Member, revision int64) []*mvccpb.KeyValue {
	l.t.Helper()
	everything := &pb.RangeRequest{Key: []byte{0}, RangeEnd: []byte{0}, Revision: revision, Serializable: true}
	var reply *pb.RangeResponse
	var err error
	clustertest.Await(l.t, func(ctx context.Context) error {
		if reply, err = pb.NewKVClient(m.Conn()).Range(ctx, everything); errors.Is(err, rpctypes.ErrGRPCFutureRev) {
			return fmt.Errorf("%s has not reached revision %d", m.Name, revision)
		}
		return nil
	})
	require.NoError(l.t, err, "contents of %s", m.Name)
	return reply.Kvs
}
