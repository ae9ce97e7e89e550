package faults

import (
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"quorate/tests/compat/cluster"
	"quorate/tests/compat/cluster/clustertest"
)

// ofFormat1 is a stopped member whose directory the first release wrote.
func ofFormat1(t *testing.T) (*cluster.Member, *disk) {
	m := clustertest.Prepare(t, cluster.Config{Program: clustertest.Programs(t).Quorate, Size: 1}).Members[0]
	require.NoError(t, exec.Command("tar", "--extract", "--no-same-owner", "--file", "../datadir/testdata/format-1.tar.gz", "--directory", m.Dir()).Run())
	return m, newDisk(t, m)
}

func startAndReadAll(t *testing.T, m *cluster.Member) string {
	ctx := clustertest.Context(t)
	require.NoError(t, m.Start())
	require.NoError(t, m.AwaitHealthy(ctx))
	token, err := cluster.LogIn(ctx, m.Conn(), "root", "secret")
	require.NoError(t, err)
	ctx = cluster.WithToken(ctx, token)
	all, err := pb.NewKVClient(m.Conn()).Range(ctx, &pb.RangeRequest{Key: []byte{0}, RangeEnd: []byte{0}})
	require.NoError(t, err)
	hash, err := pb.NewMaintenanceClient(m.Conn()).HashKV(ctx, &pb.HashKVRequest{})
	require.NoError(t, err)
	require.NoError(t, m.Stop(syscall.SIGKILL))
	require.NotContains(t, m.Log(), "damaged")
	return fmt.Sprint(all.Kvs, hash.Hash, hash.HashRevision)
}

func TestAnUpgradeSurvivesALossOfPowerBeforeOrAfterEachSyncAndRename(t *testing.T) {
	preloadDiskFaults(t)
	undisturbed, _ := ofFormat1(t)
	expected, reached := startAndReadAll(t, undisturbed), map[string]bool{}
	for _, k := range []diskSetting{crashCountdown, rareCrashCountdown} {
		for points := 1; ; points++ {
			m, d := ofFormat1(t)
			d.set(k, points)
			require.NoError(t, m.Start())
			hasStarted := m.AwaitHealthy(clustertest.Context(t)) == nil
			_ = m.Stop(syscall.SIGKILL) // It has probably ended already.
			d.heal()
			if hasStarted {
				break
			}
			point := crashPoint(m)
			require.NotEmpty(t, point, m.Log())
			require.Equal(t, expected, startAndReadAll(t, m), point)
			reached[point] = true
		}
	}
	for _, call := range []string{"sync of ./data/member/snap/staged-N", "rename to ./data/member/snap/db", "rename to ./data/member/wal/identity"} {
		require.Subset(t, slices.Collect(maps.Keys(reached)), []string{"before the " + call, "after the " + call})
	}
}

func TestAnUpgradeWithoutRoomChangesNothing(t *testing.T) {
	preloadDiskFaults(t)
	m, d := ofFormat1(t)
	contents := func() map[string][]byte {
		paths, err := filepath.Glob(filepath.Join(m.DataDir(), "member/*/*"))
		require.NoError(t, err)
		files := map[string][]byte{}
		for _, path := range slices.DeleteFunc(paths, func(path string) bool { return filepath.Base(path) == "db-lock" }) {
			files[path], err = os.ReadFile(path)
			require.NoError(t, err)
		}
		return files
	}
	before := contents()
	d.set(full, 1)
	require.NoError(t, m.Start())
	clustertest.ExpectFailure(t, m, "no room to upgrade the database", "Nothing has been changed")
	require.True(t, maps.EqualFunc(before, contents(), slices.Equal))
	d.heal()
	require.Contains(t, startAndReadAll(t, m), "app/logged")
}
