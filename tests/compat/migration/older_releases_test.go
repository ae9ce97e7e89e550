//go:build slow

package migration

import (
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"quorate/tests/compat/cluster/clustertest"
	"quorate/tests/compat/cluster/inventory"
)

// forOlderReleases gives the test the directory with each release's etcd, etcdctl and etcdutl.
func forOlderReleases(t *testing.T, test func(t *testing.T, release, dir string)) {
	for _, release := range []string{"3.5", "3.6"} {
		t.Run(release, func(t *testing.T) {
			t.Parallel()
			test(t, release, filepath.Join(filepath.Dir(etcd(t)), "etcd-"+release))
		})
	}
}

// The first etcd stays, and gets every later request too, so it shows what the others should hold.
func TestAHistoryGoesFromAnOlderEtcdToQuorateAndBack(t *testing.T) {
	forOlderReleases(t, func(t *testing.T, release, dir string) {
		reference := prepare(t, dir+"/etcd").start()
		require.True(t, strings.HasPrefix(reference.status().Version, release+"."))
		h := newHistory(t, 5).on(reference).extend(60).enableAuth().compact().extend(20)

		itsOwn := filepath.Join(t.TempDir(), "backup.db")
		runTool(t, dir+"/etcdctl", "--endpoints="+reference.ClientURL(), loginAsRoot, "snapshot", "save", itsOwn)
		h.expectEqual(reference, prepare(t, quorate(t)).startFrom(itsOwn), "from its etcdctl's backup")
		there := prepare(t, quorate(t)).startFrom(reference.saveWithQuorate())
		h.expectEqual(reference, there, "after the move")
		h.on(reference, there).extend(40).compact().extend(20)

		back := prepare(t, dir+"/etcd").startFrom(there.saveWithQuorate("--for-etcd", release))
		h.expectEqual(reference, back, "after the move back")
		h.expectEqual(there, back, "after the move back")

		h.on(reference, back).extend(30).compact().extend(0)
		runTool(t, dir+"/etcdutl", "snapshot", "status", back.save())
		back.etcdctl("defrag")
		require.NoError(t, back.cluster.Restart(t.Context(), syscall.SIGTERM))
		h.expectEqual(reference, back, "after etcd has written, compacted, defragmented and restarted")
	})
}

// etcd 3.5 does not look at the storage version, and leaves it in the file for 3.6 to find.
func TestOnlyAConvertedBackupLetsEtcd35BeUpgradedLater(t *testing.T) {
	t.Parallel()
	origin, bin := prepare(t, quorate(t)).start(), filepath.Dir(etcd(t))
	h := newHistory(t, 8).on(origin).extend(0)
	dueForUpgrade := func(file string) server {
		s := prepare(t, bin+"/etcd-3.5/etcd").startFrom(file)
		require.NoError(t, s.Stop(syscall.SIGTERM))
		s.Program = bin + "/etcd-3.6/etcd"
		return s
	}
	h.expectEqual(origin, dueForUpgrade(origin.saveWithQuorate("--for-etcd=3.5")).start(), "after the upgrade")

	unconverted := dueForUpgrade(origin.saveWithQuorate())
	require.NoError(t, unconverted.Start())
	clustertest.ExpectFailure(t, unconverted.Member, "3.7.0", "not supported")
}

func TestABackupOfEtcd37IsConvertedForAnOlderEtcd(t *testing.T) {
	forOlderReleases(t, func(t *testing.T, release, dir string) {
		origin := prepare(t, etcd(t)).start()
		h := newHistory(t, 6).on(origin).extend(30).enableAuth().compact().extend(0)
		h.expectEqual(origin, prepare(t, dir+"/etcd").startFrom(origin.saveWithQuorate("--for-etcd", release)), "after the move")
	})
}

func TestABackupOfAnOlderEtcdKeepsItsVersions(t *testing.T) {
	forOlderReleases(t, func(t *testing.T, release, dir string) {
		origin := prepare(t, dir+"/etcd").start()
		newHistory(t, 7).on(origin).extend(0)
		rows := rowsOf(t, origin.saveWithQuorate("--for-etcd=3.7"))
		require.Equal(t, inventory.Abridge([]byte(release+".0")), rows["cluster/clusterVersion"])
	})
}

func TestTheOfflineMoveWorksAsTheDocsHaveItWithAnOlderEtcd(t *testing.T) {
	forOlderReleases(t, followTheOfflineMove)
}

func TestTheLiveMoveWorksAsTheDocsHaveItWithAnOlderEtcd(t *testing.T) {
	forOlderReleases(t, followTheLiveMove)
}
