package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"quorate/tests/compat/cluster"
	"quorate/tests/compat/migration/snapshot"
)

// heap is the size in megabytes of a backup that one member is restored from, and then gives.
type heap int

const heapSampleInterval = 10 * time.Millisecond

func (megabytes heap) configure(config *cluster.Config) {
	config.Size = 1
	catchUp(megabytes).configure(config)
}

func (megabytes heap) run(ctx context.Context, programs cluster.Programs, c *cluster.Cluster) (measurement, error) {
	m, history := c.Members[0], snapshot.Synthetic{Keys: int(megabytes) * 1000, Versions: 1, ValueBytes: 1000}
	file := filepath.Join(m.Dir(), "backup")
	if err := errors.Join(m.Stop(syscall.SIGTERM), os.RemoveAll(m.DataDir()), history.Write(ctx, file)); err != nil {
		return nil, err
	}
	var complaint bytes.Buffer
	restore := snapshot.RestoreCommand(ctx, programs, m, file)
	restore.Stderr = &complaint
	if err := restore.Start(); err != nil {
		return nil, err
	}
	restoring, err := watchHeap("restore", restore.Process.Pid, restore.Wait)
	if err != nil {
		return nil, fmt.Errorf("%w\n%s", err, &complaint)
	}
	began := time.Now()
	if err := errors.Join(m.Start(), awaitHealthyAtLength(ctx, m)); err != nil {
		return nil, err
	}
	restoring = append(restoring, figure{name: "restore and first start, s", value: restoring[0].value + time.Since(began).Seconds(), decimals: 1})
	if err := os.Remove(file); err != nil {
		return nil, err
	}
	saving, err := watchHeap("backup", m.PID(), func() error { return snapshot.Save(ctx, programs, m, file) })
	if err != nil {
		return nil, err
	}
	last, err := pb.NewKVClient(m.Conn()).Range(ctx, &pb.RangeRequest{Key: snapshot.Key(history.Keys - 1)})
	if err == nil && last.Count != 1 {
		err = errors.New("the last key was not restored")
	}
	return append(restoring, saving...), err
}

// watchHeap samples a process's anonymous memory, which leaves out the files that it has mapped.
func watchHeap(name string, pid int, work func() error) (measurement, error) {
	began, done, peak := time.Now(), make(chan error), 0
	go func() { done <- work() }()
	for {
		select {
		case err := <-done:
			return measurement{
				{name: name + ", s", value: time.Since(began).Seconds(), decimals: 1},
				{name: name + "'s peak heap, MiB", value: float64(peak) / 1024},
			}, err
		case <-time.After(heapSampleInterval):
			// A process that has just ended has no figure.
			if now, err := statusKibibytes(pid, "RssAnon"); err == nil {
				peak = max(peak, now)
			}
		}
	}
}
