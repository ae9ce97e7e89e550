package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"quorate/tests/compat/cluster"
	"quorate/tests/compat/migration/snapshot"
)

// restore gives a lone member this history in the place of its own.
func restore(ctx context.Context, programs cluster.Programs, m *cluster.Member, history snapshot.Synthetic) error {
	file := filepath.Join(m.Dir(), "backup")
	if err := errors.Join(m.Stop(syscall.SIGKILL), os.RemoveAll(m.DataDir()), history.Write(ctx, file)); err != nil {
		return err
	}
	if _, err := snapshot.Run(snapshot.RestoreCommand(ctx, programs, m, file)); err != nil {
		return err
	}
	err := errors.Join(os.Remove(file), m.Start(), awaitHealthyAtLength(ctx, m))
	syscall.Sync()
	return err
}

// timeStart runs from the start of the process until it has acknowledged a write.
func timeStart(ctx context.Context, m *cluster.Member) (measurement, error) {
	began := time.Now()
	if err := m.Start(); err != nil {
		return nil, err
	}
	for ; ctx.Err() == nil && !m.HasExited(); time.Sleep(time.Millisecond) {
		response, err := cluster.HTTPClient(nil).Post(m.ClientURL()+"/v3/kv/put", "", strings.NewReader(`{"key":"YQ=="}`))
		if err == nil && response.Body.Close() == nil && response.StatusCode == http.StatusOK {
			took := time.Since(began)
			heap, err := statusKibibytes(m.PID(), "RssAnon")
			return measurement{
				{name: "start to first write, ms", value: took.Seconds() * 1000},
				{name: "heap, MiB", value: float64(heap) / 1024},
			}, err
		}
	}
	return nil, errors.New("no write was acknowledged")
}

type firstStart struct{}

func (firstStart) configure(config *cluster.Config) { config.Size = 1 }

func (firstStart) run(ctx context.Context, _ cluster.Programs, c *cluster.Cluster) (measurement, error) {
	m := c.Members[0]
	if err := errors.Join(m.Stop(syscall.SIGKILL), os.RemoveAll(m.DataDir())); err != nil {
		return nil, err
	}
	return timeStart(ctx, m)
}

// restart is of one member that holds a history, and is killed just after a burst of writes.
type restart snapshot.Synthetic

func (r restart) configure(config *cluster.Config) {
	heap(r.Keys / 1000).configure(config)
}

func (r restart) run(ctx context.Context, programs cluster.Programs, c *cluster.Cluster) (measurement, error) {
	if err := restore(ctx, programs, c.Members[0], snapshot.Synthetic(r)); err != nil {
		return nil, err
	}
	if _, err := inParallel(100, 20_000, r.putAtRandom(ctx, c.Members[0])); err != nil {
		return nil, err
	}
	return r.killAndStart(ctx, c.Members[0])
}

func (r restart) killAndStart(ctx context.Context, m *cluster.Member) (measurement, error) {
	if err := m.Stop(syscall.SIGKILL); err != nil {
		return nil, err
	}
	figures, err := timeStart(ctx, m)
	if err != nil {
		return nil, err
	}
	all, err := pb.NewKVClient(m.Conn()).Range(ctx, &pb.RangeRequest{Key: snapshot.Key(0), RangeEnd: snapshot.Key(r.Keys), CountOnly: true})
	if err == nil && all.Count != int64(r.Keys) {
		err = fmt.Errorf("%d keys are left", all.Count)
	}
	return figures, err
}
