package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"quorate/tests/compat/cluster"
	"quorate/tests/compat/migration/snapshot"
)

// steady is how many minutes of 1,000 puts a second there are, of 1 KB to 10,000 keys.
type steady int

func (steady) configure(config *cluster.Config) { config.Settings["auto-compaction-retention"] = "1m" }

func (minutes steady) run(ctx context.Context, _ cluster.Programs, c *cluster.Cluster) (measurement, error) {
	const parts, burst = 4, 100
	m, pace := c.Members[0], time.NewTicker(100*time.Millisecond)
	defer pace.Stop()
	put := restart{Keys: 10_000, ValueBytes: 1000}.putAtRandom(ctx, m)
	var figures measurement
	for part := range parts {
		var heap, log, database int64
		for range int(minutes) * 600 / parts {
			<-pace.C
			_, putErr := inParallel(burst, burst, put)
			kibibytes, err := statusKibibytes(m.PID(), "RssAnon")
			if err := errors.Join(putErr, err); err != nil {
				return nil, err
			}
			heap, log, database = max(heap, int64(kibibytes)<<10), max(log, bytesIn(m, "wal")), max(database, bytesIn(m, "snap"))
		}
		for i, peak := range []int64{heap, log, database} {
			name := fmt.Sprintf("quarter %d: a member's peak %s, MiB", part+1, []string{"heap", "log", "file"}[i])
			figures = append(figures, figure{name: name, value: float64(peak >> 20)})
		}
	}
	return figures, nil
}

func bytesIn(m *cluster.Member, folder string) (total int64) {
	files, _ := os.ReadDir(filepath.Join(m.DataDir(), "member", folder))
	for _, file := range files {
		// A segment may have been removed meanwhile.
		if info, err := file.Info(); err == nil {
			total += info.Size()
		}
	}
	return total
}

// checkPerf is a load size of `etcdctl check perf`, which must pass.
type checkPerf string

func (checkPerf) configure(*cluster.Config) {}

func (load checkPerf) run(ctx context.Context, programs cluster.Programs, c *cluster.Cluster) (measurement, error) {
	text, err := snapshot.Run(snapshot.Command(ctx, programs.Etcdctl, "--endpoints="+cluster.Endpoints(c.Members...), "check", "perf", "--load="+string(load)))
	_, verdict, _ := strings.Cut(text, "PASS: Throughput is")
	rate := figure{name: "passes, with writes/s"}
	_, missing := fmt.Sscan(verdict, &rate.value)
	if err := errors.Join(err, missing); err != nil {
		return nil, fmt.Errorf("%w\n%s", err, text[max(0, len(text)-500):])
	}
	return measurement{rate}, nil
}
