package backup

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"quorate/tests/compat/cluster"
	"quorate/tests/compat/cluster/clustertest"
)

func TestEveryRevisionRestoresToTheLiveHashThoughMembersAreKilledUnderLoad(t *testing.T) {
	t.Parallel()
	a := newDirectory(t)
	s := prepare(t, 3, a.url, cluster.Settings{"backup-interval": "300ms", "backup-full-interval": "5s"}).started()
	a.awaitSaved(1)
	requireOneChain(s, a, 2, killFollower, killLeader, killAll, letLeaseExpire)
}

// requireOneChain causes each fault in turn under load, with a compaction after each. It then
// restores some of the revisions that were made during each fault.
func requireOneChain(s server, a archive, samplesPerFault int, faults ...func(server)) {
	stopLoad := startLoad(s)
	var moments []hash
	for _, fault := range faults {
		// The hash depends on the compaction point, which is the same for all the revisions from here on.
		first := awaitRevisions(s, 1)
		fault(s)
		last := awaitRevisions(s, 20)
		for _, offset := range rand.Perm(int(last - first + 1))[:samplesPerFault] {
			moments = append(moments, s.hashAt(first+int64(offset)))
		}
		compactUnderLoad(s, first+rand.Int64N(last-first))
	}
	last := awaitRevisions(s, 1)
	stopLoad()

	whole := a.awaitOneSpan(last)
	require.EqualValues(s.t, 1, whole.FromRevision)
	for _, m := range s.Members {
		broken, err := m.Metric("/metrics", lastBreakMetric, "")
		require.NoError(s.t, err)
		require.Zero(s.t, broken, m.Name)
		clustertest.Kill(s.t, m)
	}
	s.t.Logf("restoring %d revisions of %+v", len(moments), whole)
	a.requireRestores(moments...)
	quorate(s.t, "backup", "verify", a.url).succeeds()
}

// awaitRevisions returns the revision, once the load has made so many more.
func awaitRevisions(s server, count int64) (revision int64) {
	s.t.Helper()
	var first int64
	clustertest.Await(s.t, func(ctx context.Context) error {
		reply, err := s.kv().Range(ctx, &pb.RangeRequest{Key: []byte("absent")})
		if err != nil {
			return err
		}
		if revision = reply.Header.Revision; first == 0 {
			first = revision
		}
		if revision < first+count {
			return fmt.Errorf("the load has made %d of %d revisions", revision-first, count)
		}
		return nil
	})
	return revision
}

func compactUnderLoad(s server, revision int64) {
	s.t.Helper()
	clustertest.Await(s.t, func(ctx context.Context) error {
		_, err := s.kv().Compact(ctx, &pb.CompactionRequest{Revision: revision, Physical: true})
		// An attempt that seemed to fail may have taken effect.
		if errors.Is(err, rpctypes.ErrGRPCCompacted) {
			return nil
		}
		return err
	})
}

func killAndRestart(s server, m *cluster.Member) {
	clustertest.Kill(s.t, m)
	awaitRevisions(s, 20)
	s.started()
}

func killLeader(s server) { killAndRestart(s, clustertest.Leader(s.t, s.Cluster)) }

func killFollower(s server) {
	leader := slices.Index(s.Members, clustertest.Leader(s.t, s.Cluster))
	killAndRestart(s, s.Members[(leader+1)%len(s.Members)])
}

func killAll(s server) { require.NoError(s.t, s.Restart(s.t.Context(), syscall.SIGKILL)) }

// letLeaseExpire waits for one of the load's leased keys to go, which nothing else deletes.
func letLeaseExpire(s server) {
	var key []byte
	clustertest.Await(s.t, func(ctx context.Context) error {
		reply, err := s.kv().Range(ctx, &pb.RangeRequest{Key: []byte("leased/"), RangeEnd: endOf("leased/"), Limit: 1})
		if err != nil || len(reply.Kvs) == 0 {
			return fmt.Errorf("no key has a lease (error: %v)", err)
		}
		key = reply.Kvs[0].Key
		return nil
	})
	clustertest.Await(s.t, func(ctx context.Context) error {
		if reply, err := s.kv().Range(ctx, &pb.RangeRequest{Key: key}); err != nil || reply.Count > 0 {
			return fmt.Errorf("%s has not expired (error: %v)", key, err)
		}
		return nil
	})
}
