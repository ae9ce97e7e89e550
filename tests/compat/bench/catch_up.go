package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"golang.org/x/sync/errgroup"

	"quorate/tests/compat/cluster"
)

// catchUp is how many megabytes of values a cluster holds when a learner is added. The time runs
// from the learner's start until it is healthy, which takes a linearizable read.
type catchUp int

const (
	storedValueBytes = 10_000
	fillers          = 64
	trickle          = 100 * time.Millisecond
)

func (megabytes catchUp) configure(config *cluster.Config) {
	// The default of 2 GiB, and room for any server's overhead.
	config.Settings["quota-backend-bytes"] = 2<<30 + 4*int64(megabytes)<<20
}

func (megabytes catchUp) run(ctx context.Context, _ cluster.Programs, c *cluster.Cluster) (measurement, error) {
	keys := int(megabytes) * 1_000_000 / storedValueBytes
	leader, err := c.Leader(ctx)
	if err != nil {
		return nil, err
	}
	if err := fill(ctx, pb.NewKVClient(leader.Conn()), keys); err != nil {
		return nil, err
	}
	m, err := announceLearner(ctx, c, leader)
	if err != nil {
		return nil, err
	}

	began := time.Now()
	if err := m.Start(); err != nil {
		return nil, err
	}
	// Without writes, an etcd learner can stay stuck after its snapshot.
	if _, err := longestWriteDuring(ctx, pb.NewKVClient(leader.Conn()), trickle, func() error { return awaitHealthyAtLength(ctx, m) }); err != nil {
		return nil, err
	}
	took := time.Since(began)
	used, err := usageOf(m)
	if err != nil {
		return nil, err
	}
	return measurement{
		{name: "time, s", value: took.Seconds(), decimals: 2},
		{name: "the new member's CPU, s", value: used.cpu.Seconds(), decimals: 2},
		{name: "the new member's peak memory, MiB", value: used.peakMebibytes()},
	}, checkFilled(ctx, pb.NewKVClient(m.Conn()), keys)
}

// One wait's patience is meant for a member that has little to load.
func awaitHealthyAtLength(ctx context.Context, m *cluster.Member) error {
	for {
		if err := m.AwaitHealthy(ctx); !errors.Is(err, context.DeadlineExceeded) || ctx.Err() != nil {
			return err
		}
	}
}

func storedKey(i int) []byte { return fmt.Appendf(nil, "stored/%09d", i) }

// storedValue cannot be compressed, and can be made again to check it.
func storedValue(i int) []byte {
	var seed [32]byte
	copy(seed[:], storedKey(i))
	value := make([]byte, storedValueBytes)
	_, _ = rand.NewChaCha8(seed).Read(value) // It never fails.
	return value
}

func fill(ctx context.Context, kv pb.KVClient, keys int) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(fillers)
	for i := 0; i < keys && ctx.Err() == nil; i++ {
		group.Go(func() error {
			_, err := kv.Put(ctx, &pb.PutRequest{Key: storedKey(i), Value: storedValue(i)})
			return err
		})
	}
	return group.Wait()
}

func announceLearner(ctx context.Context, c *cluster.Cluster, leader *cluster.Member) (*cluster.Member, error) {
	m, err := c.Grow()
	if err != nil {
		return nil, err
	}
	var refusal error
	err = cluster.Await(ctx, func(ctx context.Context) error {
		_, refusal = pb.NewClusterClient(leader.Conn()).MemberAdd(ctx, &pb.MemberAddRequest{PeerURLs: []string{m.PeerURL()}, IsLearner: true})
		// etcd takes no member until the present ones have been in touch for some seconds.
		if errors.Is(refusal, rpctypes.ErrGRPCUnhealthy) {
			return refusal
		}
		return nil
	})
	return m, errors.Join(err, refusal, c.CatchUp(ctx))
}

// checkFilled reads every value back from the member's own copy.
func checkFilled(ctx context.Context, kv pb.KVClient, keys int) error {
	const page = 1000
	for first := 0; first < keys; first += page {
		end := min(keys, first+page)
		reply, err := kv.Range(ctx, &pb.RangeRequest{Key: storedKey(first), RangeEnd: storedKey(end), Serializable: true})
		if err != nil {
			return err
		}
		if len(reply.Kvs) != end-first {
			return fmt.Errorf("the new member holds %d of the %d keys from %s", len(reply.Kvs), end-first, storedKey(first))
		}
		for i, got := range reply.Kvs {
			if !bytes.Equal(got.Value, storedValue(first+i)) {
				return fmt.Errorf("the new member holds a wrong value at %s", got.Key)
			}
		}
	}
	return nil
}
