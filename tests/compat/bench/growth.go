package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"quorate/tests/compat/cluster"
	"quorate/tests/compat/migration/snapshot"
)

// growth adds random reads and writes to a restart. Restoring takes long, so its rounds share one.
type growth struct{ restart }

func (g growth) run(ctx context.Context, programs cluster.Programs, c *cluster.Cluster) (measurement, error) {
	const clients, requests, rest = 300, 100_000, 3 * time.Second
	m := c.Members[0]
	if err := restore(ctx, programs, m, snapshot.Synthetic(g.restart)); err != nil {
		return nil, err
	}
	var rounds []measurement
	for range 3 {
		began := time.Now()
		_, getErr := inParallel(clients, requests, g.getAtRandom(ctx, m))
		read := time.Now()
		_, putErr := inParallel(clients, requests, g.putAtRandom(ctx, m))
		rates := measurement{
			{name: "random gets/s", value: requests / read.Sub(began).Seconds()},
			{name: "random puts/s", value: requests / time.Since(read).Seconds()},
		}
		start, err := g.killAndStart(ctx, m)
		// That restart replays what the flusher had not committed. This one shows the size's own effect.
		time.Sleep(rest)
		rested, restedErr := g.killAndStart(ctx, m)
		if err := errors.Join(getErr, putErr, err, restedErr); err != nil {
			return nil, err
		}
		for i := range rested {
			rested[i].name = "at rest: " + rested[i].name
		}
		rounds = append(rounds, slices.Concat(rates, start, rested))
	}
	var medians measurement
	for i := range rounds[0] {
		medians = append(medians, median(rounds, i))
	}
	return medians, nil
}

func (r restart) putAtRandom(ctx context.Context, m *cluster.Member) func(_, _ int) error {
	value := make([]byte, r.ValueBytes)
	return func(_, _ int) error {
		_, err := pb.NewKVClient(m.Conn()).Put(ctx, &pb.PutRequest{Key: snapshot.Key(rand.IntN(r.Keys)), Value: value})
		return err
	}
}

func (r restart) getAtRandom(ctx context.Context, m *cluster.Member) func(_, _ int) error {
	return func(_, _ int) error {
		key := snapshot.Key(rand.IntN(r.Keys))
		reply, err := pb.NewKVClient(m.Conn()).Range(ctx, &pb.RangeRequest{Key: key})
		if err == nil && (len(reply.Kvs) != 1 || len(reply.Kvs[0].Value) != r.ValueBytes) {
			err = fmt.Errorf("%s is missing", key)
		}
		return err
	}
}
