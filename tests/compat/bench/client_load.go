package main

import (
	"context"
	"sync/atomic"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sync/errgroup"

	"quorate/tests/compat/cluster"
)

// A clientLoad is requests that etcd's load generator cannot make, from clientv3.
type clientLoad struct {
	size, connections, clients, requests int
	// begin prepares the cluster for one round.
	begin func(context.Context, *loadTarget) (script, error)
}

// A loadTarget is what a clientLoad runs on.
type loadTarget struct {
	clientLoad
	programs cluster.Programs
	cluster  *cluster.Cluster
	pool     []*clientv3.Client
}

func (s *loadTarget) connection(client int) *clientv3.Client { return s.pool[client%len(s.pool)] }

type script struct {
	// request is never called twice at once for one client.
	request func(client, n int) error
	// drain, if set, waits for what the requests have caused. That counts towards the time.
	drain func() error
	// events, if set, are what is counted in the place of requests: how many, and their delays.
	events func() (int, []time.Duration)
	// verify, if set, reads back what was written.
	verify func(*cluster.Member) error
}

func (d clientLoad) configure(config *cluster.Config) { config.Size = d.size }

func (d clientLoad) run(ctx context.Context, programs cluster.Programs, c *cluster.Cluster) (measurement, error) {
	return d.runAgainst(ctx, programs, c, cluster.ClientURLs(c.Members...), func() (usage, error) { return usageOf(c.Members...) })
}

func (d clientLoad) runAgainst(ctx context.Context, programs cluster.Programs, c *cluster.Cluster, urls []string, used func() (usage, error)) (measurement, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	s := &loadTarget{clientLoad: d, programs: programs, cluster: c}
	for n := range d.connections {
		client, err := dial(urls[n%len(urls)])
		if err != nil {
			return nil, err
		}
		defer client.Close()
		s.pool = append(s.pool, client)
	}
	play, err := d.begin(ctx, s)
	if err != nil {
		return nil, err
	}

	before, err := used()
	if err != nil {
		return nil, err
	}
	began := time.Now()
	delays, err := inParallel(d.clients, d.requests, play.request)
	if err == nil && play.drain != nil {
		err = play.drain()
	}
	if err != nil {
		return nil, err
	}
	took := time.Since(began)
	after, err := used()
	for _, m := range c.Members {
		if err == nil && play.verify != nil && !isFloor(c) {
			err = play.verify(m)
		}
	}
	unit, count := "request", d.requests
	if play.events != nil {
		unit = "event"
		count, delays = play.events()
	}
	return report{float64(count) / took.Seconds(), percentileMilliseconds(delays, 99)}.figures(unit, count, before, after), err
}

// inParallel returns how long each request took.
func inParallel(clients, requests int, request func(client, n int) error) ([]time.Duration, error) {
	var group errgroup.Group
	var next atomic.Int64
	delays := make([]time.Duration, requests)
	for client := range clients {
		group.Go(func() error {
			for n := int(next.Add(1)) - 1; n < requests; n = int(next.Add(1)) - 1 {
				began := time.Now()
				if err := request(client, n); err != nil {
					return err
				}
				delays[n] = time.Since(began)
			}
			return nil
		})
	}
	return delays, group.Wait()
}
