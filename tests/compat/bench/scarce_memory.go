package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"quorate/tests/compat/cluster"
	"quorate/tests/compat/migration/snapshot"
)

// withScarceMemory makes random gets from a member that may use a quarter of its data's size, the page
// cache included. One more client gets a single key, over the same connection and so on the same thread.
func withScarceMemory(cgroup string) storageCost {
	history := snapshot.Synthetic{Keys: 100_000, Versions: 1, ValueBytes: 10_000}
	return storageCost{history, func(ctx context.Context, m *cluster.Member, history snapshot.Synthetic) (_ measurement, err error) {
		group, err := os.MkdirTemp(cgroup, "bench")
		if err != nil {
			return nil, err
		}
		defer func() { err = errors.Join(err, m.Stop(syscall.SIGKILL), os.Remove(group)) }()
		if err := errors.Join(limitMemory(group, history.Keys*history.ValueBytes/4), stopAndEvict(m), m.Start()); err != nil {
			return nil, err
		}
		joined := os.WriteFile(filepath.Join(group, "cgroup.procs"), []byte(strconv.Itoa(m.PID())), 0)
		if err := errors.Join(joined, awaitHealthyAtLength(ctx, m)); err != nil {
			return nil, err
		}
		return getHotBesideCold(ctx, m, history)
	}}
}

func limitMemory(group string, bytes int) error {
	// The setting's name in each of the two versions of cgroups.
	for _, name := range []string{"memory.max", "memory.limit_in_bytes"} {
		if _, err := os.Stat(filepath.Join(group, name)); err == nil {
			return os.WriteFile(filepath.Join(group, name), []byte(strconv.Itoa(bytes)), 0)
		}
	}
	return fmt.Errorf("%s has no memory controller", group)
}

func getHotBesideCold(ctx context.Context, m *cluster.Member, history snapshot.Synthetic) (measurement, error) {
	const coldClients, coldGets = 16, 40_000
	began, coldDone := time.Now(), make(chan error, 1)
	go func() {
		_, err := inParallel(coldClients, coldGets, restart(history).getAtRandom(ctx, m))
		coldDone <- err
	}()
	var delays []time.Duration
	for len(coldDone) == 0 {
		asked := time.Now()
		if _, err := pb.NewKVClient(m.Conn()).Range(ctx, &pb.RangeRequest{Key: snapshot.Key(0)}); err != nil {
			return nil, err
		}
		delays = append(delays, time.Since(asked))
	}
	return measurement{
		{name: "random gets/s", value: coldGets / time.Since(began).Seconds(), higherIsBetter: true},
		{name: "one key's p50, ms", value: percentileMilliseconds(delays, 50), decimals: 2},
		{name: "one key's p99, ms", value: percentileMilliseconds(delays, 99), decimals: 2},
	}, <-coldDone
}
