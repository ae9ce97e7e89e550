package faults

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc/metadata"

	"quorate/tests/compat/cluster"
	"quorate/tests/compat/cluster/clustertest"
	"quorate/tests/compat/cluster/history"
)

const (
	runDuration      = 15 * time.Second
	faultDurationMax = 3500 * time.Millisecond
	patience         = 1500 * time.Millisecond
	pauseMax         = 1500 * time.Millisecond
)

type fault struct {
	name string
	// fatal is for a fault that the member may die of.
	fatal bool
	do    func(*fixture, *cluster.Member, *rand.Rand)
}

func signal(s syscall.Signal) func(*fixture, *cluster.Member, *rand.Rand) {
	return func(r *fixture, m *cluster.Member, _ *rand.Rand) { require.NoError(r.t, syscall.Kill(m.PID(), s)) }
}

func setDisk(k diskSetting, least, most int) func(*fixture, *cluster.Member, *rand.Rand) {
	return func(r *fixture, m *cluster.Member, random *rand.Rand) {
		r.disks[m].set(k, least+random.IntN(most-least+1))
	}
}

var faults = []fault{
	{"kill -9", true, signal(syscall.SIGKILL)},
	{"SIGTERM", true, signal(syscall.SIGTERM)},
	{"SIGSTOP", false, signal(syscall.SIGSTOP)},
	{"crash at an fdatasync", true, setDisk(crashCountdown, 1, 60)},
	{"crash at an fsync or rename", true, setDisk(rareCrashCountdown, 1, 4)},
	{"slow disk", false, setDisk(syncDelayMilliseconds, 50, 1200)},
	{"hung disk", false, setDisk(hung, 1, 1)},
	{"failing disk", true, setDisk(failing, 1, 1)},
	{"full disk", false, setDisk(full, 1, 1)},
	{"jitter and loss", false, func(r *fixture, _ *cluster.Member, _ *rand.Rand) { r.network.degrade() }},
	{"isolation", false, func(r *fixture, m *cluster.Member, _ *rand.Rand) {
		for _, other := range r.Members {
			r.network.cut(m, other)
			r.network.cut(other, m)
		}
	}},
	{"one link cut one way", false, func(r *fixture, m *cluster.Member, random *rand.Rand) {
		r.network.cut(m, r.Members[random.IntN(len(r.Members))])
	}},
}

// injectFaults hits some members at once, and then heals and restarts them.
func (r *fixture) injectFaults(random *rand.Rand, mayHaveDied map[*cluster.Member]bool) {
	victims := random.Perm(len(r.Members))[:1+random.IntN(1+random.IntN(len(r.Members)))]
	r.restartFailed(mayHaveDied)
	for _, victim := range victims {
		m, h := r.Members[victim], faults[random.IntN(len(faults))]
		if !mayHaveDied[m] {
			r.t.Logf("%s %s: %s", time.Now().UTC().Format("15:04:05.000"), m.Name, h.name)
			mayHaveDied[m] = h.fatal
			h.do(r, m, random)
		}
	}
	time.Sleep(time.Duration(random.Int64N(int64(faultDurationMax))))
	r.network.heal()
	for _, m := range r.Members {
		r.disks[m].heal()
		// It fails only for a member that has died.
		_ = syscall.Kill(m.PID(), syscall.SIGCONT)
	}
	r.restartFailed(mayHaveDied)
}

// restartFailed restarts those that had a fatal fault. One that has survived it is killed first.
func (r *fixture) restartFailed(mayHaveDied map[*cluster.Member]bool) {
	for _, m := range r.Members {
		if mayHaveDied[m] {
			_ = m.Stop(syscall.SIGKILL) // It has probably ended already.
			require.NoError(r.t, m.Start())
			mayHaveDied[m] = false
		}
		require.False(r.t, m.HasExited(), "%s has stopped for no reason", m.Name)
	}
}

func TestAFaultRunLosesNoWriteAndLeavesAHistoryThatIsLinearizable(t *testing.T) {
	clustertest.InNamespaces(t, func() {
		seed, err := strconv.ParseUint(cmp.Or(os.Getenv("COMPAT_SEED"), "1"), 10, 64)
		require.NoError(t, err)
		stream := func(n int) *rand.Rand { return rand.New(rand.NewPCG(seed, uint64(n))) }
		random := stream(0)
		r := startFixture(t, []int{1, 3, 3, 3, 3, 5}[random.IntN(6)], cluster.Settings{
			"snapshot-count": 20, "snapshot-catchup-entries": []int{5, 5000}[random.IntN(2)], "watch-progress-notify-interval": "200ms",
		})

		h, nexts := history.New(patience), make([][watchersEach]atomic.Int64, len(r.Members)+1)
		calling, stopCalling := context.WithCancel(t.Context())
		watching, stopWatching := context.WithCancel(t.Context())
		var callers, watchers sync.WaitGroup
		defer func() { stopCalling(); stopWatching() }()
		watch := func(client *clientv3.Client, nexts *[watchersEach]atomic.Int64) {
			for n := range nexts {
				nexts[n].Store(2)
				// Watches with equal metadata share a stream, here two by two.
				ctx := metadata.AppendToOutgoingContext(watching, "stream", fmt.Sprint(n/2))
				watchers.Go(func() { h.Watch(ctx, client, &nexts[n]) })
			}
		}
		for n, m := range r.Members {
			client := r.client(m)
			watch(client, &nexts[n])
			for caller := range 3 {
				callers.Go(func() { h.Call(calling, client, fmt.Sprint(m.Name, "/", caller), stream(2+3*n+caller)) })
			}
		}
		// The last watchers, and one more caller, go through a proxy.
		proxy, err := r.StartProxy(t.Context(), r.Members[0].Program, "grpc-proxy", nil, nil, r.Members...)
		require.NoError(t, err)
		proxied := r.client(proxy)
		watch(proxied, &nexts[len(r.Members)])
		callers.Go(func() { h.Call(calling, proxied, "proxy", stream(100)) })
		everywhere := r.client(r.Members...)
		callers.Go(func() { h.Maintain(calling, everywhere, stream(1)) })

		for began, mayHaveDied := time.Now(), map[*cluster.Member]bool{}; time.Since(began) < runDuration; {
			time.Sleep(time.Duration(random.Int64N(int64(pauseMax))))
			r.injectFaults(random, mayHaveDied)
		}
		stopCalling()
		callers.Wait()
		last := r.awaitAgreement(h, nexts)
		stopWatching()
		watchers.Wait()
		require.Empty(t, h.Verdict())
		require.NotContains(t, r.Logs(), "panicked")
		t.Logf("checked %d calls and %d revisions on %d members", h.Calls(), last, len(r.Members))
	})
}

// watchersEach is how many watchers each member has, and the proxy.
const watchersEach = 10

func slowest(nexts *[watchersEach]atomic.Int64) int64 {
	next := nexts[0].Load()
	for n := range nexts {
		next = min(next, nexts[n].Load())
	}
	return next
}

// awaitAgreement returns the revision at which every member takes a write, has the same hash, and has
// served its watchers.
func (r *fixture) awaitAgreement(h *history.History, nexts [][watchersEach]atomic.Int64) (last int64) {
	client, attempt := r.client(r.Members...), 0
	for _, m := range r.Members {
		through := r.client(m)
		clustertest.Await(r.t, func(ctx context.Context) error {
			attempt++
			_, err := through.Put(ctx, "key/last", fmt.Sprint("last#", attempt))
			return err
		})
	}
	clustertest.Await(r.t, func(ctx context.Context) error {
		hashes := map[string]bool{}
		for n, m := range r.Members {
			reply, err := client.HashKV(ctx, m.ClientURL(), 0)
			if err != nil {
				return err
			}
			last = reply.Header.Revision
			hashes[fmt.Sprint(last, reply.CompactRevision, reply.Hash)] = true
			if slowest(&nexts[n]) != last+1 || h.Watched() != last {
				return fmt.Errorf("%s is at revision %d, and its watcher waits for %d", m.Name, last, slowest(&nexts[n]))
			}
		}
		if proxied := slowest(&nexts[len(r.Members)]); proxied != last+1 {
			return fmt.Errorf("at revision %d, the proxy's watcher waits for %d", last, proxied)
		}
		if len(hashes) > 1 {
			return fmt.Errorf("the members differ: %v", hashes)
		}
		return nil
	})
	return last
}
