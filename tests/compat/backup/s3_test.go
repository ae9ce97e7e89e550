//go:build slow

package backup

import (
	"context"
	"crypto/rand"
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"quorate/tests/compat/cluster"
	"quorate/tests/compat/cluster/clustertest"
)

func TestFiftyRevisionsRestoreFromS3ThoughMembersAreKilledAndTheServerIsPaused(t *testing.T) {
	b := startBucket(t)
	s := prepare(t, 3, b.url, cluster.Settings{"backup-interval": "500ms", "backup-full-interval": "10s"}).started()
	b.awaitSaved(1)
	whilePaused := func(fault func(server)) func(server) {
		return func(s server) {
			b.pause()
			awaitRevisions(s, 100)
			fault(s)
			b.resume()
		}
	}
	stopAll := func(s server) { require.NoError(t, s.Restart(t.Context(), syscall.SIGTERM)) }
	requireOneChain(s, b.archive, 5,
		killFollower, killLeader, whilePaused(letLeaseExpire), killAll, whilePaused(killLeader),
		killLeader, whilePaused(killAll), stopAll, whilePaused(stopAll), letLeaseExpire)
}

func TestAFullBackupOfSeveralPartsRestoresFromS3(t *testing.T) {
	// Random bytes do not compress, and a part has 8 MiB.
	const mebibytes = 28
	b, s := startBucket(t), start(t)
	value := make([]byte, 1<<20)
	for n := range mebibytes {
		rand.Read(value)
		s.put(fmt.Sprint("large/", n), string(value))
	}
	live := s.hashAt(s.revision())
	s.Members[0].Settings["backup-url"], s.Members[0].Settings["backup-interval"] = b.url, "500ms"
	require.NoError(t, s.Restart(t.Context(), syscall.SIGTERM))

	require.Equal(t, live.HashRevision, b.awaitSaved(live.HashRevision)[0].FromRevision)
	b.requireRestores(live)
	quorate(t, "backup", "verify", b.url).succeeds()

	t.Setenv("AWS_SECRET_ACCESS_KEY", "another-made-up-key")
	require.Contains(t, b.refusesRestore(), "403")
}

func TestAPausedServerFailsNoWriteAndInTheEndFailsTheCheck(t *testing.T) {
	b := startBucket(t)
	s := prepare(t, 1, b.url, nil).started()
	awaitMetricAbove(s, lastSavedMetric, 0)
	b.pause()
	// The check allows a minute, which is longer than one wait.
	ctx := clustertest.Context(t)
	var moments []hash
	for line := ""; !strings.HasPrefix(line, "fail"); line = s.checkLine("backup") {
		require.NoError(t, ctx.Err(), line)
		moments = append(moments, s.hashAt(s.put("key", fmt.Sprint(len(moments)))))
	}
	require.Regexp(t, `^fail: the newest saved change is \d+ s old`, s.checkLine("backup"))

	b.resume()
	last := moments[len(moments)-1]
	require.Len(t, b.awaitSaved(last.HashRevision), 1)
	clustertest.Await(t, func(context.Context) error {
		if line := s.checkLine("backup"); !strings.HasPrefix(line, "ok") {
			return fmt.Errorf("the check says %s", line)
		}
		return nil
	})
	b.requireRestores(moments[0], last)
}
