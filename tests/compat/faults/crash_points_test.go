//go:build slow

package faults

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"quorate/tests/compat/cluster"
	"quorate/tests/compat/cluster/clustertest"
)

// A scenario is a few steps that one member goes through, unless it crashes first.
type scenario struct {
	ctx context.Context
	// Writes go through the first member, which may be the victim itself.
	first, victim *cluster.Member
	acknowledged  int64
	armCrash      func()
}

func (l *scenario) write(count, valueBytes int) error {
	for range count {
		put := &pb.PutRequest{Key: fmt.Append(nil, "key/", l.acknowledged), Value: make([]byte, valueBytes)}
		if _, err := pb.NewKVClient(l.first.Conn()).Put(l.ctx, put); err != nil {
			return err
		}
		l.acknowledged++
	}
	return nil
}

// count waits until the victim holds every acknowledged write.
func (l *scenario) count() error {
	return cluster.Await(l.ctx, func(ctx context.Context) error {
		request := &pb.RangeRequest{Key: everyKey.Key, RangeEnd: everyKey.RangeEnd, CountOnly: true, Serializable: true}
		reply, err := pb.NewKVClient(l.victim.Conn()).Range(ctx, request)
		if l.victim.HasExited() || (err == nil && reply.Count >= l.acknowledged) {
			return nil
		}
		return errors.Join(err, fmt.Errorf("%d of %d writes are there", reply.GetCount(), l.acknowledged))
	})
}

func (l *scenario) start() error {
	if err := errors.Join(l.victim.Start(), l.count()); err != nil || !l.victim.HasExited() {
		return err
	}
	return errors.New("it has ended")
}

func (l *scenario) awaitTrim() error {
	return cluster.Await(l.ctx, func(context.Context) error {
		first, err := filepath.Glob(filepath.Join(l.first.DataDir(), "member/wal/0000000000000000.log"))
		if len(first) > 0 && !l.first.HasExited() {
			// The leader keeps it for a learner that was there a moment ago, and looks again at a flush.
			return errors.Join(errors.New("the first segment is still there"), l.writeAside())
		}
		return err
	})
}

// writeAside changes nothing that is counted, since it may fail with its outcome unknown.
func (l *scenario) writeAside() error {
	_, err := pb.NewKVClient(l.first.Conn()).Put(l.ctx, &pb.PutRequest{Key: []byte("aside")})
	return err
}

func (l *scenario) defragment() error {
	_, err := pb.NewMaintenanceClient(l.victim.Conn()).Defragment(l.ctx, &pb.DefragmentRequest{})
	return err
}

func alone(_ *cluster.Cluster, l *scenario) []func() error {
	l.armCrash()
	return []func() error{
		l.start, func() error { return l.write(28, 1_300_000) }, l.awaitTrim, l.defragment,
		func() error { return l.victim.Stop(syscall.SIGTERM) }, l.start,
	}
}

// A learner fetches a snapshot to join, and is sent another when it has fallen behind.
func asALearner(c *cluster.Cluster, l *scenario) []func() error {
	join := func() (err error) {
		if l.victim, err = c.Grow(); err == nil {
			l.armCrash()
			_, err = pb.NewClusterClient(l.first.Conn()).MemberAdd(l.ctx, &pb.MemberAddRequest{PeerURLs: []string{l.victim.PeerURL()}, IsLearner: true})
		}
		return err
	}
	return []func() error{
		l.start, func() error { return l.write(3, 10) }, join, l.start,
		func() error { return l.victim.Stop(syscall.SIGTERM) }, func() error { return l.write(28, 1_300_000) }, l.awaitTrim, l.start,
	}
}

// crashAt returns the point at which the victim crashed, or nothing if it lived to the end.
func crashAt(t *testing.T, steps func(*cluster.Cluster, *scenario) []func() error, k diskSetting, points int) string {
	programs := clustertest.Programs(t)
	c := clustertest.Prepare(t, cluster.Config{
		Program: programs.Quorate, Size: 1, ParentDir: programs.Installed,
		Settings: cluster.Settings{"snapshot-count": 1, "snapshot-catchup-entries": 1},
	})
	l := &scenario{ctx: clustertest.Context(t), first: c.Members[0], victim: c.Members[0]}
	var d *disk
	l.armCrash = func() { d = newDisk(t, l.victim); d.set(k, points) }
	var err error
	for _, step := range steps(c, l) {
		if err = step(); err != nil {
			break
		}
	}
	d.heal()
	_ = l.victim.Stop(syscall.SIGKILL) // It has probably ended already.
	crash := crashPoint(l.victim)
	if crash == "" {
		require.NoError(t, err)
		return ""
	}
	require.NoError(t, errors.Join(l.start(), l.write(1, 10), l.count()), crash)
	require.False(t, l.victim.HasExited(), crash)
	return crash
}

func TestACrashBeforeOrAfterEachSyncAndRenameLosesNothing(t *testing.T) {
	preloadDiskFaults(t)
	reached := map[string]bool{}
	var lock sync.Mutex
	var sweeps sync.WaitGroup
	for name, steps := range map[string]func(*cluster.Cluster, *scenario) []func() error{"alone": alone, "as a learner": asALearner} {
		for _, k := range []diskSetting{crashCountdown, rareCrashCountdown} {
			sweeps.Go(func() {
				for points, goesOn := 1, true; goesOn; points++ {
					goesOn = false
					t.Run(fmt.Sprint(name, ", countdown ", k, ", point ", points), func(t *testing.T) {
						crash := crashAt(t, steps, k, points)
						lock.Lock()
						defer lock.Unlock()
						reached[crash], goesOn = true, crash != ""
					})
				}
			})
		}
	}
	sweeps.Wait()
	expected := []string{""}
	for _, call := range []string{
		"sync of .", "sync of ./data", "sync of ./data/member", "sync of ./data/member/wal", "sync of ./data/member/snap",
		"sync of ./data/member/wal/identity.new", "rename to ./data/member/wal/identity", "sync of ./data/member/wal/N.log",
		"sync of ./data/member/snap/staged-N", "rename to ./data/member/snap/db", "sync of ./data/member/snap/db",
	} {
		expected = append(expected, "before the "+call, "after the "+call)
	}
	require.ElementsMatch(t, expected, slices.Collect(maps.Keys(reached)))
}
