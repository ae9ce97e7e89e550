package backup

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"quorate/tests/compat/cluster"
	"quorate/tests/compat/cluster/clustertest"
)

func TestRetentionDeletesOldObjectsAndEveryKeptMomentStillRestores(t *testing.T) {
	t.Parallel()
	const retention = 2 * time.Second
	s, a := startSaving(t, cluster.Settings{"backup-interval": "300ms", "backup-full-interval": "1s", "backup-retention": retention.String()})
	moments := []hash{s.hashAt(1)}
	writeAndSave := func() {
		moments = append(moments, s.hashAt(s.put(fmt.Sprint("key/", len(moments)%3), fmt.Sprint(len(moments)))))
		a.awaitSaved(int64(len(moments)))
	}
	oldest := []object{a.fulls()[0]}
	foreign := filepath.Join(filepath.Dir(string(oldest[0])), "notes.txt")
	require.NoError(t, os.WriteFile(foreign, nil, 0o600))
	writeAndSave()
	oldest = append(oldest, a.segments()[0])
	clustertest.Await(t, func(context.Context) error {
		writeAndSave()
		if slices.Contains(a.fulls(), oldest[0]) || slices.Contains(a.segments(), oldest[1]) {
			return fmt.Errorf("one of %v is still there", oldest)
		}
		return nil
	})
	clustertest.Kill(t, s.Members[0])
	stopped := time.Now()

	kept := a.awaitSaved(int64(len(moments)))[0]
	require.False(t, kept.FromTime.After(stopped.Add(-retention)), "%+v at %v", kept, stopped)
	a.requireRestores(moments[kept.FromRevision-1:]...)
	require.Equal(t, kept.FromRevision, a.restoredHash(toTime(kept.FromTime)).HashRevision)
	require.Contains(t, a.refusesRestore(toTime(kept.FromTime.Add(-time.Millisecond))), fmt.Sprintf("from revision %d ", kept.FromRevision))
	require.FileExists(t, foreign)
}
