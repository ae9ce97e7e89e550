package main

import (
	"context"
	"fmt"
	"log"
	"math"
	"os"
	"slices"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"golang.org/x/sync/errgroup"

	"quorate/tests/compat/cluster"
)

// cycles is how often a learner is added, started, promoted and removed. Each request goes to a
// follower with root's token, and is made once. Writes go on meanwhile, so the log never stands still.
type cycles int

const writeInterval = 10 * time.Millisecond

func (cycles) configure(config *cluster.Config) { cheapenLogins(config) }

// A tally has the duration of every request, failed or not.
type tally struct {
	adds, promotions, removals []time.Duration
	promoted                   int
}

func (n cycles) run(ctx context.Context, _ cluster.Programs, c *cluster.Cluster) (measurement, error) {
	if err := c.EnableAuth(ctx); err != nil {
		return nil, err
	}
	var t tally
	group, ctx := errgroup.WithContext(ctx)
	kv, done := pb.NewKVClient(c.Members[0].Conn()), make(chan struct{})
	group.Go(func() error { return keepWriting(ctx, kv, done) })
	group.Go(func() error {
		defer close(done)
		for i := range int(n) {
			if err := t.cycle(ctx, c, i); err != nil {
				return fmt.Errorf("cycle %d: %w", i+1, err)
			}
		}
		return nil
	})
	if err := group.Wait(); err != nil {
		return nil, err
	}
	return measurement{
		{name: "promotions that succeed, %", value: 100 * float64(t.promoted) / float64(n), decimals: 2, higherIsBetter: true},
		{name: "promote p50, ms", value: percentileMilliseconds(t.promotions, 50), decimals: 2},
		{name: "promote p99, ms", value: percentileMilliseconds(t.promotions, 99), decimals: 2},
		{name: "add p99, ms", value: percentileMilliseconds(t.adds, 99), decimals: 2},
		{name: "remove p99, ms", value: percentileMilliseconds(t.removals, 99), decimals: 2},
	}, nil
}

func keepWriting(ctx context.Context, kv pb.KVClient, done <-chan struct{}) error {
	for ticks := time.Tick(writeInterval); ; {
		select {
		case <-done:
			return nil
		case <-ticks:
			if _, err := kv.Put(ctx, &pb.PutRequest{Key: []byte("busy")}); err != nil {
				return fmt.Errorf("a write beside the cycles: %w", err)
			}
		}
	}
}

func (t *tally) cycle(ctx context.Context, c *cluster.Cluster, turn int) error {
	leader, err := c.Leader(ctx)
	if err != nil {
		return err
	}
	followers := slices.DeleteFunc(c.Running(), func(m *cluster.Member) bool { return m == leader })
	timed := func(durations *[]time.Duration, request func(pb.ClusterClient) error) error {
		turn++
		began := time.Now()
		err := request(pb.NewClusterClient(followers[turn%len(followers)].Conn()))
		*durations = append(*durations, time.Since(began))
		return err
	}

	m, err := c.Grow()
	if err != nil {
		return err
	}
	var id uint64
	if err := timed(&t.adds, func(follower pb.ClusterClient) error {
		reply, err := follower.MemberAdd(ctx, &pb.MemberAddRequest{PeerURLs: []string{m.PeerURL()}, IsLearner: true})
		id = reply.GetMember().GetID()
		return err
	}); err != nil {
		return fmt.Errorf("add: %w", err)
	}
	// Health takes a linearizable read, so a healthy learner has caught up.
	if err := c.Start(ctx); err != nil {
		return err
	}
	if err := timed(&t.promotions, func(follower pb.ClusterClient) error {
		_, err := follower.MemberPromote(ctx, &pb.MemberPromoteRequest{ID: id})
		return err
	}); err != nil {
		log.Printf("promotion of %s: %v", m.Name, err)
	} else {
		t.promoted++
	}
	if err := timed(&t.removals, func(follower pb.ClusterClient) error {
		_, err := follower.MemberRemove(ctx, &pb.MemberRemoveRequest{ID: id})
		return err
	}); err != nil {
		return fmt.Errorf("remove: %w", err)
	}
	c.Forget(m)
	return os.RemoveAll(m.Dir())
}

// percentileMilliseconds is the least duration that this share of them does not exceed.
func percentileMilliseconds(durations []time.Duration, percent float64) float64 {
	rank := int(math.Ceil(percent * float64(len(durations)) / 100))
	return slices.Sorted(slices.Values(durations))[rank-1].Seconds() * 1000
}
