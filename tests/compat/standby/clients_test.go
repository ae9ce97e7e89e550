package standby

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"

	"quorate/tests/compat/cluster"
	"quorate/tests/compat/cluster/clustertest"
	"quorate/tests/compat/cluster/history"
	"quorate/tests/compat/cluster/lockload"
	"quorate/tests/compat/cluster/move"
)

const (
	clientCount = 3
	// A feed has this long to start, and the move waits this long for a lease to expire.
	leaseSeconds = 12
)

// A load is stock clients that each call, watch, and compete for two locks.
type load struct {
	*fixture
	history *history.History
	locks   []*lockload.Lock
	clients []*client
}

// A client keeps its place in the watch, its leases and its locks when it moves.
type client struct {
	name       string
	contenders []*lockload.Contender
	next, puts atomic.Int64
	moves      uint64
	// stopWriting leaves the watch running, and disconnect ends everything.
	stopWriting, disconnect func()
}

func (f *fixture) startLoad() *load {
	l := &load{fixture: f, history: history.New(cluster.Patience), locks: []*lockload.Lock{
		{Name: history.Prefix + "kept", LeaseSeconds: leaseSeconds, IsKept: true},
		{Name: history.Prefix + "passed", LeaseSeconds: leaseSeconds},
	}}
	for n := range clientCount {
		c := &client{name: fmt.Sprint("client", n), disconnect: func() {}}
		c.next.Store(2)
		for _, lock := range l.locks {
			c.contenders = append(c.contenders, &lockload.Contender{Lock: lock})
		}
		l.clients = append(l.clients, c)
		l.connect(n, f.source)
	}
	l.awaitProgress()
	return l
}

// connect ends a client's connection, and opens one to this cluster.
func (l *load) connect(n int, to *cluster.Cluster) {
	c := l.clients[n]
	c.disconnect()
	c.moves++
	members := to.Members
	if to.IsEtcd() {
		// A member of etcd may refuse a token that another has only just issued, which ends a stream.
		members = members[n : n+1]
	}
	connection, err := move.ConnectTo(to, members, app, grpc.WithChainUnaryInterceptor(c.countPuts, l.paceWrites), grpc.WithChainStreamInterceptor(l.reportBreaks))
	require.NoError(l.t, err)
	watching, stopWatching := context.WithCancel(context.Background())
	writing, stopWriting := context.WithCancel(watching)
	var writers, watcher sync.WaitGroup
	name, random := fmt.Sprint(c.name, ".", c.moves), rand.New(rand.NewPCG(uint64(n), c.moves))
	writers.Go(func() { l.history.Call(writing, connection, name, random) })
	for _, contender := range c.contenders {
		writers.Go(func() { assert.NoError(l.t, contender.Run(writing, connection), name) })
	}
	watcher.Go(func() {
		l.history.WatchOnce(watching, connection, &c.next)
		assert.Error(l.t, watching.Err(), "the server has ended the watch of %s", name)
	})
	c.stopWriting = func() { stopWriting(); writers.Wait() }
	c.disconnect = sync.OnceFunc(func() {
		// A contender that gives up its wait has no deadline for deleting its key.
		limit, cancel := context.WithTimeout(context.Background(), cluster.Patience)
		defer cancel()
		context.AfterFunc(limit, func() { connection.Close() })
		c.stopWriting()
		stopWatching()
		watcher.Wait()
	})
	l.t.Cleanup(c.disconnect)
}

func (c *client) countPuts(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
	err := invoke(ctx, method, request, reply, conn, options...)
	if err == nil && method == pb.KV_Put_FullMethodName {
		c.puts.Add(1)
	}
	return err
}

func (l *load) paceWrites(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
	err := invoke(ctx, method, request, reply, conn, options...)
	switch written := reply.(type) {
	case *pb.PutResponse:
		l.yieldToFeed(l.ctx, written.Header)
	case *pb.TxnResponse:
		l.yieldToFeed(l.ctx, written.Header)
	}
	return err
}

// reportBreaks fails the test for a broken stream, which the client would otherwise hide by opening another.
func (l *load) reportBreaks(ctx context.Context, desc *grpc.StreamDesc, conn *grpc.ClientConn, method string, open grpc.Streamer, options ...grpc.CallOption) (grpc.ClientStream, error) {
	stream, err := open(ctx, desc, conn, method, options...)
	if err != nil {
		return nil, err
	}
	return reportingStream{stream, func(err error) {
		if ctx.Err() == nil {
			l.t.Errorf("%s: a stream of %s to %s broke: %v", time.Now().UTC().Format(time.StampMilli), method, conn.Target(), err)
		}
	}}, nil
}

type reportingStream struct {
	grpc.ClientStream
	report func(error)
}

func (s reportingStream) RecvMsg(message any) error {
	err := s.ClientStream.RecvMsg(message)
	if err != nil {
		s.report(err)
	}
	return err
}

// moveTo moves the clients one at a time, so that both clusters are in use meanwhile.
func (l *load) moveTo(to *cluster.Cluster) {
	l.t.Helper()
	for n := range l.clients {
		l.connect(n, to)
		l.awaitProgress()
	}
}

// awaitProgress returns once every client has written and seen more, and each lock has been checked.
func (l *load) awaitProgress() {
	l.t.Helper()
	counters := map[string]func() int64{}
	for _, c := range l.clients {
		counters["the puts of "+c.name], counters["the watch of "+c.name] = c.puts.Load, c.next.Load
	}
	for _, lock := range l.locks {
		counters["the lock "+lock.Name] = lock.Checks
	}
	goals := map[string]int64{}
	for name, count := range counters {
		goals[name] = count() + 3
	}
	clustertest.Await(l.t, func(context.Context) error {
		for name, count := range counters {
			if count() < goals[name] {
				return fmt.Errorf("no progress in %s; failed calls: %.2000s", name, fmt.Sprint(l.history.Failures()))
			}
		}
		return nil
	})
}

// seenByAll is a revision that every client's watch has passed.
func (l *load) seenByAll() int64 {
	seen := l.history.Watched()
	for _, c := range l.clients {
		seen = min(seen, c.next.Load()-1)
	}
	return seen
}

func (l *load) disconnect() {
	for _, c := range l.clients {
		c.disconnect()
	}
}

// finish stops the clients, and checks all that they saw.
func (l *load) finish(primary *cluster.Cluster) {
	l.t.Helper()
	for _, c := range l.clients {
		c.stopWriting()
	}
	last := l.put(primary, history.Prefix+"last", "last", 0)
	clustertest.Await(l.t, func(context.Context) error {
		if seen := l.seenByAll(); seen < last {
			return fmt.Errorf("a watch is at revision %d of %d", seen, last)
		}
		return nil
	})
	l.disconnect()
	require.Empty(l.t, l.history.Failures())
	require.Empty(l.t, l.history.Verdict())
	l.t.Logf("checked %d calls and %d revisions", l.history.Calls(), last)
}
