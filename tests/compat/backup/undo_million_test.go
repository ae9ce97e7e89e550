//go:build slow

package backup

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"quorate/tests/compat/cluster"
	"quorate/tests/compat/cluster/clustertest"
	"quorate/tests/compat/migration/snapshot"
)

func TestUndoPutsBackAMillionKeysInBoundedMemory(t *testing.T) {
	// The keys and values alone are about twice the bound.
	const keys, page, heapMebibytesMax = 1_000_000, 10_000, 64
	file := filepath.Join(t.TempDir(), "million.db")
	require.NoError(t, snapshot.Synthetic{Keys: keys, Versions: 1, ValueBytes: 100}.Write(t.Context(), file))
	s := prepare(t, 1, "", nil)
	require.NoError(t, snapshot.Restore(t.Context(), clustertest.Programs(t), s.Cluster, file))
	moment := s.revision()
	for first := 0; first < keys; first += page {
		_, err := s.kv().DeleteRange(t.Context(), &pb.DeleteRangeRequest{Key: snapshot.Key(first), RangeEnd: snapshot.Key(first + page)})
		require.NoError(t, err)
	}

	undo := s.undo("synthetic/", toRevision(moment), "--yes").start()
	peak := peakHeapMebibytes(undo.Process.Pid)
	ended := undo.wait()
	require.Zero(t, ended.code, ended.stderr)
	require.Contains(t, ended.stdout, fmt.Sprintf("Made %d of %[1]d changes.", keys))
	t.Logf("the command's heap took up to %d MiB", peak)
	require.Positive(t, peak)
	require.LessOrEqual(t, peak, heapMebibytesMax)

	for first := 0; first < keys; first += page {
		pairsAt := func(revision int64) (pairs []string) {
			reply, err := s.kv().Range(t.Context(), &pb.RangeRequest{Key: snapshot.Key(first), RangeEnd: snapshot.Key(first + page), Revision: revision})
			require.NoError(t, err)
			require.Len(t, reply.Kvs, page)
			for _, kv := range reply.Kvs {
				pairs = append(pairs, string(kv.Key)+"="+string(kv.Value))
			}
			return pairs
		}
		require.Equal(t, pairsAt(moment), pairsAt(0))
	}
}

// peakHeapMebibytes samples a child's anonymous memory until it ends.
func peakHeapMebibytes(pid int) (peak int) {
	for {
		status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid)) // A process that has ended has no figure.
		_, figure, _ := strings.Cut(string(status), "RssAnon:")
		var kibibytes int
		if _, err := fmt.Sscan(figure, &kibibytes); err != nil {
			return peak
		}
		peak = max(peak, kibibytes>>10)
		time.Sleep(cluster.PollInterval)
	}
}
