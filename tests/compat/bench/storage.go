package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"golang.org/x/sys/unix"

	"quorate/tests/compat/cluster"
	"quorate/tests/compat/migration/snapshot"
)

// A storageCost measures one member that holds a history. Without one, the member starts empty.
type storageCost struct {
	history snapshot.Synthetic
	measure func(context.Context, *cluster.Member, snapshot.Synthetic) (measurement, error)
}

func (storageCost) configure(config *cluster.Config) { heap(2000).configure(config) }

func (s storageCost) run(ctx context.Context, programs cluster.Programs, c *cluster.Cluster) (measurement, error) {
	if s.history.Keys > 0 {
		if err := restore(ctx, programs, c.Members[0], s.history); err != nil {
			return nil, err
		}
	}
	return s.measure(ctx, c.Members[0], s.history)
}

func storageRows() []row {
	of := func(keys, versions, valueBytes int) snapshot.Synthetic {
		return snapshot.Synthetic{Keys: keys, Versions: versions, ValueBytes: valueBytes}
	}
	filled := func(keys, valueBytes int, lease int64) storageCost {
		return storageCost{measure: func(ctx context.Context, m *cluster.Member, _ snapshot.Synthetic) (measurement, error) {
			if err := fillInNoOrder(ctx, m, keys, valueBytes, lease); err != nil {
				return nil, err
			}
			return size(ctx, m)
		}}
	}
	return []row{
		{name: "storage: 2,000 random overwrites a second among 500,000 keys", experiment: storageCost{of(500_000, 1, 100), overwrite}},
		{name: "storage: 300,000 leased keys of 100 B", experiment: filled(300_000, 100, 1)},
		{name: "storage: 300,000 keys of 100 B", experiment: filled(300_000, 100, 0)},
		{name: "storage: 30,000 keys of 4,100 B", experiment: filled(30_000, 4100, 0)},
		{name: "storage: 1,000 keys with 600 versions, at old revisions", experiment: storageCost{of(1000, 600, 100), readOld}},
		{name: "storage: delete 10,000 keys of 100 KB", experiment: storageCost{of(10_000, 1, 100_000), deleteAll}},
		{name: "storage: delete a million keys of 1 KB", experiment: storageCost{of(1_000_000, 1, 1000), deleteAll}},
		{name: "storage: revoke a lease of a million keys", experiment: storageCost{measure: revoke}},
		{name: "storage: cold gets among a million keys of 1 KB", experiment: storageCost{of(1_000_000, 1, 1000), getCold}},
	}
}

const putsPerTxn = 100

func putAll(ctx context.Context, m *cluster.Member, valueBytes int, lease int64, keys []int) error {
	var ops []*pb.RequestOp
	for _, n := range keys {
		put := &pb.PutRequest{Key: snapshot.Key(n), Value: make([]byte, valueBytes), Lease: lease}
		ops = append(ops, &pb.RequestOp{Request: &pb.RequestOp_RequestPut{RequestPut: put}})
	}
	_, err := pb.NewKVClient(m.Conn()).Txn(ctx, &pb.TxnRequest{Success: ops})
	return err
}

func fillInNoOrder(ctx context.Context, m *cluster.Member, keys, valueBytes int, lease int64) (err error) {
	if lease != 0 {
		_, err = pb.NewLeaseClient(m.Conn()).LeaseGrant(ctx, &pb.LeaseGrantRequest{ID: lease, TTL: 3600})
	}
	for order := rand.Perm(keys); len(order) > 0 && err == nil; order = order[putsPerTxn:] {
		err = putAll(ctx, m, valueBytes, lease, order[:putsPerTxn])
	}
	return err
}

// Both servers have committed what they hold after this long.
const commitDelay = 2 * time.Second

func size(ctx context.Context, m *cluster.Member) (measurement, error) {
	time.Sleep(commitDelay)
	status, err := pb.NewMaintenanceClient(m.Conn()).Status(ctx, &pb.StatusRequest{})
	return measurement{
		{name: "file, MiB", value: float64(status.GetDbSize()) / (1 << 20), decimals: 1},
		{name: "in use, MiB", value: float64(status.GetDbSizeInUse()) / (1 << 20), decimals: 1},
	}, err
}

// readBytes is what the member has had read from the disk.
func readBytes(m *cluster.Member) (bytes float64, err error) {
	counts, err := os.ReadFile(fmt.Sprintf("/proc/%d/io", m.PID()))
	if err == nil {
		_, rest, _ := strings.Cut(string(counts), "\nread_bytes:")
		_, err = fmt.Sscan(rest, &bytes)
	}
	return bytes, err
}

func overwrite(ctx context.Context, m *cluster.Member, history snapshot.Synthetic) (measurement, error) {
	const seconds, txnsPerSecond = 60, 2000 / putsPerTxn
	var err error
	// What the restore wrote is no part of it.
	unix.Sync()
	before := diskWrites(m.Dir())
	ticks := time.Tick(time.Second / txnsPerSecond)
	for n := 0; n < seconds*txnsPerSecond && err == nil; n++ {
		// One from each part of the keys, since a transaction may not put a key twice.
		var keys []int
		for part := range putsPerTxn {
			keys = append(keys, part*history.Keys/putsPerTxn+rand.IntN(history.Keys/putsPerTxn))
		}
		<-ticks
		err = putAll(ctx, m, history.ValueBytes, 0, keys)
	}
	return measurement{{name: writtenFigure, value: (diskWrites(m.Dir()) - before) / (1 << 20)}}, err
}

func readOld(ctx context.Context, m *cluster.Member, history snapshot.Synthetic) (measurement, error) {
	const ranges = 500
	before, err := m.CPUTime()
	for n := 0; n < ranges && err == nil; n++ {
		at := history.Revision(rand.IntN(history.Keys), 2+rand.IntN(history.Versions-1))
		var all *pb.RangeResponse
		all, err = pb.NewKVClient(m.Conn()).Range(ctx, &pb.RangeRequest{Key: snapshot.Key(0), RangeEnd: snapshot.Key(history.Keys), Revision: at})
		if err == nil && len(all.Kvs) != history.Keys {
			err = fmt.Errorf("revision %d has %d keys", at, len(all.Kvs))
		}
	}
	after, afterErr := m.CPUTime()
	return measurement{{name: "CPU per range, µs", value: float64((after - before).Microseconds()) / ranges}}, errors.Join(err, afterErr)
}

// heapGrowth times the work, and watches the heap until what it changed has been committed.
func heapGrowth(m *cluster.Member, work func() error) (measurement, error) {
	before, err := statusKibibytes(m.PID(), "RssAnon")
	var took time.Duration
	watched, workErr := watchHeap("", m.PID(), func() error {
		began, err := time.Now(), work()
		took = time.Since(began)
		time.Sleep(commitDelay)
		return err
	})
	return measurement{
		{name: "time, ms", value: took.Seconds() * 1000},
		{name: "more heap, MiB", value: max(0, watched[1].value-float64(before)/1024)},
	}, errors.Join(err, workErr)
}

func deleteAll(ctx context.Context, m *cluster.Member, history snapshot.Synthetic) (measurement, error) {
	return heapGrowth(m, func() error {
		reply, err := pb.NewKVClient(m.Conn()).DeleteRange(ctx, &pb.DeleteRangeRequest{Key: snapshot.Key(0), RangeEnd: snapshot.Key(history.Keys)})
		if err == nil && reply.Deleted != int64(history.Keys) {
			err = fmt.Errorf("%d keys were deleted", reply.Deleted)
		}
		return err
	})
}

func revoke(ctx context.Context, m *cluster.Member, _ snapshot.Synthetic) (measurement, error) {
	if err := fillInNoOrder(ctx, m, 1_000_000, 100, 1); err != nil {
		return nil, err
	}
	time.Sleep(commitDelay)
	return heapGrowth(m, func() error {
		// etcd may take longer than its own timeout, so the end is when the keys are gone.
		_, revokeErr := pb.NewLeaseClient(m.Conn()).LeaseRevoke(ctx, &pb.LeaseRevokeRequest{ID: 1})
		for tries := 0; ; tries++ {
			left, err := pb.NewKVClient(m.Conn()).Range(ctx, &pb.RangeRequest{Key: snapshot.Key(0)})
			if err == nil && left.Count == 0 {
				return nil
			} else if tries == 20 {
				return errors.Join(errors.New("the keys are still there"), revokeErr, err)
			}
		}
	})
}

// stopAndEvict takes the database out of the page cache.
func stopAndEvict(m *cluster.Member) error {
	stopErr := m.Stop(syscall.SIGTERM)
	file, err := os.Open(filepath.Join(m.DataDir(), "member/snap/db"))
	if err != nil {
		return err
	}
	return errors.Join(stopErr, unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED), file.Close())
}

// getCold counts what the start reads apart, since etcd reads the whole file then.
func getCold(ctx context.Context, m *cluster.Member, history snapshot.Synthetic) (measurement, error) {
	const gets = 200
	if err := errors.Join(stopAndEvict(m), m.Start(), awaitHealthyAtLength(ctx, m)); err != nil {
		return nil, err
	}
	before, beforeErr := readBytes(m)
	_, err := inParallel(1, gets, restart(history).getAtRandom(ctx, m))
	after, afterErr := readBytes(m)
	return measurement{
		{name: "read at the start, MiB", value: before / (1 << 20), decimals: 1},
		{name: "read per get, KiB", value: (after - before) / 1024 / gets, decimals: 1},
	}, errors.Join(beforeErr, err, afterErr)
}
