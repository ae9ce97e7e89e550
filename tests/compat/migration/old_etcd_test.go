//go:build slow

package migration

import (
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"quorate/tests/compat/cluster/clustertest"
)

func TestAHistoryFromDebiansEtcd34GoesToQuorateAndOnToEtcd37(t *testing.T) {
	old := prepare(t, filepath.Join(clustertest.Programs(t).Installed, "etcd-3.4", "usr", "bin", "etcd")).start()
	require.Equal(t, "3.4.23", old.status().Version)
	h := newHistory(t, 34).on(old).extend(60).enableAuth().compact().extend(30)

	// The two versions of etcd hash and answer differently, so the reference is 3.7 on the same file.
	file := old.saveWithQuorate()
	there, reference := prepare(t, quorate(t)).startFrom(file), prepare(t, etcd(t)).startFrom(file)
	h.expectEqual(reference, there, "after the move")
	for revision := h.compacted; revision <= old.revision(); revision += 7 {
		require.Equal(t, old.contents(old.asRoot(), revision), there.contents(there.asRoot(), revision))
	}
	require.Equal(t, old.hash(old.asRoot(), 0).Hash, there.hash(there.asRoot(), 0).Hash)
	h.expectEqual(reference, there.moveTo(etcd(t)), "after the move on")

	// etcd 3.4 may have the last writes in its log alone until it stops.
	require.NoError(t, old.Stop(syscall.SIGTERM))
	h.expectEqual(reference, prepare(t, quorate(t)).startFrom(old.database(), "--skip-hash-check"), "from the copied database")
}
