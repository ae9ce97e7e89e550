package kubeload

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// ErrOverloaded means that the store refused calls, or fell hopelessly behind.
var ErrOverloaded = errors.New("the store is overloaded")

var errCancelled = errors.New("a watch fell behind a compaction")

// For so long after a period's end, its calls and their events may still come.
const drainTimeout = 10 * time.Second

// A Cluster is some nodes and their apiservers.
type Cluster struct {
	Servers []*APIServer
	// Compacts makes each period begin as an apiserver's five minutes do: with a compaction up to
	// where the period before began.
	Compacts bool
	nodes    []*node
	// The revision at the start of the last period, up to which the next one compacts.
	compactable int64
}

// An Outcome is how the store took one period.
type Outcome struct {
	// Writes has how long each took.
	Writes []time.Duration
	// Lag is from the period's end until every call had its answer, and every cache its events.
	Lag time.Duration
}

// Grow adds nodes, with their pods, until there are so many.
func (c *Cluster) Grow(ctx context.Context, count int) error {
	const nodesPerTxn = 16
	known := len(c.nodes)
	for len(c.nodes) < count {
		c.nodes = append(c.nodes, newNode())
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(8)
	for some := range slices.Chunk(c.nodes[known:], nodesPerTxn) {
		group.Go(func() error {
			txn, objects := &pb.TxnRequest{}, []*Object{}
			for _, n := range some {
				objects = append(objects, n.objects()...)
			}
			for _, o := range objects {
				txn.Success = append(txn.Success, o.put(0))
			}
			reply, err := pb.NewKVClient(c.Servers[0].conn).Txn(ctx, txn)
			for _, o := range objects {
				o.revision = reply.GetHeader().GetRevision()
			}
			return err
		})
	}
	return group.Wait()
}

// Run makes each call when it is due, whether or not earlier ones have been answered.
func (c *Cluster) Run(ctx context.Context, period time.Duration) (Outcome, error) {
	revision, err := c.revision(ctx)
	if err != nil {
		return Outcome{}, err
	}
	var outcome Outcome
	var lock sync.Mutex
	var unseen atomic.Int64
	end := time.Now().Add(period)
	// No deadline, which would go to the store with each call.
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	defer time.AfterFunc(period+drainTimeout, func() { stop(ErrOverloaded) }).Stop()
	for _, a := range c.Servers {
		a.Wrote = func(took time.Duration) {
			lock.Lock()
			defer lock.Unlock()
			outcome.Writes = append(outcome.Writes, took)
		}
		for _, prefix := range cached {
			go func() { stop(a.watch(ctx, prefix, revision+1, func(events int) { unseen.Add(-int64(events)) })) }()
		}
	}

	var calls sync.WaitGroup
	start := func(watchedWrites int, action func(*APIServer) error) {
		unseen.Add(int64(watchedWrites * len(c.Servers)))
		calls.Go(func() {
			if err := action(c.Servers[rand.IntN(len(c.Servers))]); err != nil {
				stop(err)
			}
		})
	}
	if through := c.compactable; c.Compacts && through > 0 {
		start(0, func(a *APIServer) error {
			_, err := pb.NewKVClient(a.conn).Compact(ctx, &pb.CompactionRequest{Revision: through})
			return err
		})
	}
	c.compactable = revision
	every := func(interval time.Duration, count int, action func(int)) {
		calls.Go(func() { spread(ctx, period, interval, count, action) })
	}
	every(leaseInterval, len(c.nodes), func(n int) {
		start(1, func(a *APIServer) error { return a.Write(ctx, &c.nodes[n].lease) })
	})
	every(statusInterval, len(c.nodes), func(n int) {
		start(1, func(a *APIServer) error { return a.Write(ctx, &c.nodes[n].status) })
	})
	every(churnInterval, len(c.nodes), func(n int) {
		start(podWrites, func(a *APIServer) error { return a.replacePod(ctx, &c.nodes[n].pods[rand.IntN(podsPerNode)]) })
	})
	every(listInterval, 1, func(int) {
		start(0, func(a *APIServer) error { return a.ListEvents(ctx, listPages) })
	})
	calls.Wait()
	for unseen.Load() > 0 && ctx.Err() == nil {
		time.Sleep(time.Millisecond)
	}
	outcome.Lag = max(0, time.Since(end))
	if extra := -unseen.Load(); extra > 0 {
		return outcome, fmt.Errorf("the watches got %d events too many", extra)
	}
	return outcome, classify(context.Cause(ctx))
}

// revision also waits until every apiserver's member has it.
func (c *Cluster) revision(ctx context.Context) (revision int64, err error) {
	for _, a := range c.Servers {
		reply, err := pb.NewKVClient(a.conn).Range(ctx, &pb.RangeRequest{Key: []byte(pods), Limit: 1})
		if err != nil {
			return 0, classify(err)
		}
		revision = reply.Header.Revision
	}
	return revision, nil
}

// spread takes the numbers below count in turn, evenly and each once in an interval.
func spread(ctx context.Context, period, interval time.Duration, count int, action func(int)) {
	began, first, gap := time.Now(), rand.IntN(count), interval/time.Duration(count)
	for n, due := 0, gap/2; due < period && ctx.Err() == nil; n, due = n+1, due+gap {
		time.Sleep(due - time.Since(began))
		action((first + n) % count)
	}
}

func classify(err error) error {
	if code := status.Code(err); code == codes.Unavailable || code == codes.ResourceExhausted || errors.Is(err, errCancelled) {
		return fmt.Errorf("%w: %w", ErrOverloaded, err)
	}
	return err
}
