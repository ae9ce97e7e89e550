//go:build slow

package backup

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"quorate/tests/compat/cluster"
)

func TestAStoreThatIsDeadForTooMuchLogBreaksTheChainAndTheLogStaysBounded(t *testing.T) {
	const (
		writtenMebibytes  = 1280
		retainedMebibytes = 512
		// Raft keeps some of the log for itself.
		logMebibytesMax      = retainedMebibytes + 256
		databaseMebibytesMax = 256
	)
	s, m := startSavingToMount(t, cluster.Settings{"snapshot-catchup-entries": 10})
	early := s.hashAt(s.put("key", "early"))
	m.awaitSaved(early.HashRevision)
	m.detach()

	value, largestLog := strings.Repeat("v", 1<<20), int64(0)
	var lost int64
	for n := range writtenMebibytes {
		if lost = s.put("key", value); n%16 == 0 {
			s.compact(lost)
			largestLog = max(largestLog, mebibytesIn(t, filepath.Join(s.Members[0].DataDir(), "member", "wal")))
		}
	}
	t.Logf("the log took up to %d MiB", largestLog)
	require.GreaterOrEqual(t, largestLog, int64(retainedMebibytes))
	require.LessOrEqual(t, largestLog, int64(logMebibytesMax))
	require.LessOrEqual(t, mebibytesIn(t, filepath.Join(s.Members[0].DataDir(), "member", "snap")), int64(databaseMebibytesMax))
	s.put("key", "after")

	m.attach()
	awaitMetricAbove(s, lastBreakMetric, 0)
	m.awaitSaved(lost + 1)
	late := s.hashAt(s.put("key", "late"))
	spans := m.awaitSaved(late.HashRevision)
	require.Len(t, spans, 2)
	require.Equal(t, early.HashRevision, spans[0].ToRevision)
	require.Regexp(t, "^warn: .*cannot be restored", s.checkLine("backup"))
	m.requireRestores(early, late)
	require.Contains(t, m.refusesRestore(toRevision(lost)), fmt.Sprintf("from revision %d ", lost+1))
}

func mebibytesIn(t *testing.T, dir string) (size int64) {
	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	for _, entry := range entries {
		// The member may have removed it meanwhile.
		if info, err := entry.Info(); err == nil {
			size += info.Size()
		}
	}
	return size >> 20
}
