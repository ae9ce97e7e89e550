package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"golang.org/x/sync/errgroup"

	"quorate/tests/compat/cluster"
	"quorate/tests/compat/cluster/move"
	"quorate/tests/compat/migration/snapshot"
)

// prepareEtcd makes a cluster beside c, with the same quota. The caller must close it.
func prepareEtcd(programs cluster.Programs, c *cluster.Cluster) (*cluster.Cluster, error) {
	m := c.Members[0]
	return cluster.Prepare(cluster.Config{
		Program: programs.Etcd, Size: members, ParentDir: filepath.Dir(m.Dir()),
		Settings: cluster.Settings{"quota-backend-bytes": m.Settings["quota-backend-bytes"]},
	})
}

// restartAsStandby replaces the cluster's empty store, and returns once it follows the source.
func restartAsStandby(ctx context.Context, c, source *cluster.Cluster) error {
	err := move.Configure(c, source)
	for _, m := range c.Members {
		err = errors.Join(err, m.Stop(syscall.SIGKILL), os.RemoveAll(m.DataDir()))
	}
	for _, m := range c.Members {
		err = errors.Join(err, m.Start())
	}
	for _, m := range c.Members {
		err = errors.Join(err, awaitHealthyAtLength(ctx, m))
	}
	return errors.Join(err, move.AwaitPhase(ctx, c, move.Following))
}

// cutOver is how many megabytes of values etcd holds when its standby is promoted under writes.
type cutOver int

func (megabytes cutOver) configure(config *cluster.Config) { catchUp(megabytes).configure(config) }

func (megabytes cutOver) run(ctx context.Context, programs cluster.Programs, c *cluster.Cluster) (_ measurement, err error) {
	source, err := prepareEtcd(programs, c)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, source.Close()) }()
	keys := int(megabytes) * 1_000_000 / storedValueBytes
	if err := source.Start(ctx); err != nil {
		return nil, err
	}
	if err := fill(ctx, pb.NewKVClient(source.Members[0].Conn()), keys); err != nil {
		return nil, err
	}
	began := time.Now()
	if err := restartAsStandby(ctx, c, source); err != nil {
		return nil, err
	}
	m := measurement{{name: "seeding, s", value: time.Since(began).Seconds(), decimals: 1}}

	rest := func() error { time.Sleep(calm); return nil }
	for _, period := range []struct {
		name string
		do   func() error
	}{
		// The first lets the disk finish what the seeding left it.
		{"", rest},
		{"while following", rest},
		{"during promote", func() error {
			_, err := move.Run(ctx, c, "standby", "promote")
			return err
		}},
		{"as primary", rest},
	} {
		longest, err := longestPacedWriteDuring(ctx, c, period.do)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", period.name, err)
		}
		if period.name != "" {
			m = append(m, figure{name: "longest write " + period.name + ", ms", value: longest.Seconds() * 1000})
		}
	}
	return m, checkFilled(ctx, pb.NewKVClient(c.Members[0].Conn()), keys)
}

// longestPacedWriteDuring sends a put each millisecond, to the members in turn, however long the earlier ones take.
func longestPacedWriteDuring(ctx context.Context, c *cluster.Cluster, chore func() error) (longest time.Duration, err error) {
	const keys, unansweredMax = 1000, 10_000
	var mutex sync.Mutex
	var writes errgroup.Group
	writes.SetLimit(unansweredMax)
	done := make(chan error, 1)
	go func() { done <- chore() }()
	for n, due := 0, time.Now(); len(done) == 0; n, due = n+1, due.Add(time.Millisecond) {
		time.Sleep(time.Until(due))
		writes.Go(func() error {
			put := &pb.PutRequest{Key: fmt.Appendf(nil, "writer/%d", n%keys), Value: make([]byte, valueBytes)}
			_, err := pb.NewKVClient(c.Members[n%members].Conn()).Put(ctx, put)
			mutex.Lock()
			defer mutex.Unlock()
			longest = max(longest, time.Since(due))
			return err
		})
	}
	err = errors.Join(<-done, writes.Wait())
	return longest, err
}

// standbyLag sends traffic to etcd, and samples how long its standby takes to reach etcd's revision.
type standbyLag struct{ traffic }

const (
	lagSampleInterval = 100 * time.Millisecond
	lagResolution     = 2 * time.Millisecond
)

func (standbyLag) configure(config *cluster.Config) { catchUp(0).configure(config) }

func (s standbyLag) run(ctx context.Context, programs cluster.Programs, c *cluster.Cluster) (_ measurement, err error) {
	source, err := prepareEtcd(programs, c)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, source.Close()) }()
	if err := source.Start(ctx); err != nil {
		return nil, err
	}
	if err := restartAsStandby(ctx, c, source); err != nil {
		return nil, err
	}
	var r report
	done := make(chan error, 1)
	go func() {
		var err error
		r, err = s.generate(ctx, programs.Benchmark, source.Members, nil)
		done <- err
	}()
	var revisions []int64
	var delays []time.Duration
	for isLast := false; !isLast && err == nil; time.Sleep(lagSampleInterval) {
		isLast = len(done) > 0
		behind, delay, sampleErr := sampleLag(ctx, source.Members[0], c.Members[0])
		revisions, delays, err = append(revisions, behind), append(delays, delay), sampleErr
	}
	if err := errors.Join(err, <-done); err != nil {
		return nil, err
	}
	last := delays[len(delays)-1]
	return measurement{
		{name: "etcd's writes/s", value: r.requestsPerSecond, higherIsBetter: true},
		{name: "median lag, ms", value: percentileMilliseconds(delays, 50)},
		{name: "greatest lag, ms", value: slices.Max(delays).Seconds() * 1000},
		{name: "greatest lag, revisions", value: float64(slices.Max(revisions))},
		{name: "lag after the last write, ms", value: last.Seconds() * 1000},
	}, readBack(ctx, c.Members[0], s.requests)
}

// sampleLag returns once the copy has reached the revision that the original has at the call.
func sampleLag(ctx context.Context, original, replica *cluster.Member) (behind int64, delay time.Duration, err error) {
	goal, err := localRevision(ctx, original)
	began := time.Now()
	for reached := int64(0); err == nil; time.Sleep(lagResolution) {
		reached, err = localRevision(ctx, replica)
		if behind = max(behind, goal-reached); reached >= goal {
			break
		}
	}
	return behind, time.Since(began), err
}

func localRevision(ctx context.Context, m *cluster.Member) (int64, error) {
	reply, err := pb.NewKVClient(m.Conn()).Range(ctx, &pb.RangeRequest{Key: []byte("absent"), Serializable: true})
	return reply.GetHeader().GetRevision(), err
}

// feedRate is how many puts an etcd is behind when its feed starts. The rate at which it catches up is
// the highest that it can follow.
type feedRate int

func (feedRate) configure(config *cluster.Config) { catchUp(0).configure(config) }

func (writes feedRate) run(ctx context.Context, programs cluster.Programs, c *cluster.Cluster) (_ measurement, err error) {
	target, err := prepareEtcd(programs, c)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, target.Close()) }()
	if err := move.RestoreTarget(ctx, programs, target, c, ""); err != nil {
		return nil, err
	}
	if _, err := (traffic{puts{}, unguarded{}, 10, 100, int(writes)}).generate(ctx, programs.Benchmark, c.Members, nil); err != nil {
		return nil, err
	}
	if err := c.CatchUp(ctx); err != nil {
		return nil, err
	}
	feeding, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	feed, err := move.Feed(feeding, c, target)
	if err != nil {
		return nil, err
	}
	go func() {
		_, err := snapshot.Run(feed)
		stop(err)
	}()
	_, took, err := sampleLag(feeding, c.Members[0], target.Members[0])
	if err != nil {
		return nil, errors.Join(err, context.Cause(feeding))
	}
	return measurement{{name: "revisions/s", value: float64(writes) / took.Seconds(), higherIsBetter: true}}, readBack(ctx, target.Members[0], int(writes))
}
