package backup

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"quorate/tests/compat/cluster/clustertest"
)

const missing = "missing"

// A nil result removes the object.
var damages = map[string]func([]byte) []byte{
	missing:                  func([]byte) []byte { return nil },
	"empty":                  func(b []byte) []byte { return b[:0] },
	"cut in half":            func(b []byte) []byte { return b[:len(b)/2] },
	"cut by a byte":          func(b []byte) []byte { return b[:len(b)-1] },
	"altered in the middle":  func(b []byte) []byte { b[len(b)/2] ^= 0xff; return b },
	"altered near its start": func(b []byte) []byte { b[20] ^= 0xff; return b },
}

func (o object) damage(t *testing.T, kind string) {
	t.Helper()
	content, err := os.ReadFile(string(o))
	require.NoError(t, err)
	if content = damages[kind](content); content == nil {
		require.NoError(t, os.Remove(string(o)))
	} else {
		require.NoError(t, os.WriteFile(string(o), content, 0o600))
	}
}

// forEachDamage gives each subtest its own copy of a stopped cluster's backup.
func forEachDamage(t *testing.T, sound archive, test func(t *testing.T, a archive, kind string)) {
	for kind := range damages {
		t.Run(kind, func(t *testing.T) { test(t, sound.copyFor(t), kind) })
	}
}

func TestADamagedSegmentIsNamedWithTheLastMomentBeforeIt(t *testing.T) {
	t.Parallel()
	s, sound := startSaving(t, nil)
	var moments []hash
	for n := range 3 {
		moments = append(moments, s.hashAt(s.put("key", fmt.Sprint(n))))
		sound.awaitSaved(moments[n].HashRevision)
	}
	clustertest.Kill(t, s.Members[0])
	before, lost := moments[0], moments[1]

	forEachDamage(t, sound, func(t *testing.T, a archive, kind string) {
		segments := a.segments()
		segment := segments[slices.IndexFunc(segments, func(o object) bool { return o.revision(t) == lost.HashRevision })]
		segment.damage(t, kind)
		name := segment.name()
		if kind == missing {
			// Its neighbours tell only where it began.
			name, _, _ = strings.Cut(name, "-")
		}
		for _, complaint := range []string{a.refusesRestore(), quorate(t, "backup", "verify", a.url).fails()} {
			require.Contains(t, complaint, "log/"+name)
			require.Regexp(t, fmt.Sprintf(`to[ -]revision %d\b`, before.HashRevision), complaint)
		}
		a.requireRestores(before)
	})
}

func TestADamagedOnlyFullBackupIsNamedAndNothingIsRestored(t *testing.T) {
	t.Parallel()
	s, sound := startSaving(t, nil)
	sound.awaitSaved(s.put("key", "v"))
	clustertest.Kill(t, s.Members[0])

	forEachDamage(t, sound, func(t *testing.T, a archive, kind string) {
		full := a.fulls()[0]
		full.damage(t, kind)
		complaint := a.refusesRestore()
		require.Contains(t, complaint, "no full backup")
		if kind != missing {
			require.Contains(t, complaint, full.name())
		}
	})
}

func TestADamagedFullBackupIsNamedAndAnEarlierOneIsUsed(t *testing.T) {
	t.Parallel()
	s, sound := startSaving(t, oftenFull)
	s.put("key", "early")
	sound.awaitSpan("has two full backups", func(s span) bool { return s.FullBackups >= 2 })
	// No full backup may follow the last segment, so the member goes on without them.
	clustertest.Kill(t, s.Members[0])
	s.Members[0].Settings["backup-full-interval"] = "1h"
	live := s.started().hashAt(s.put("key", "late"))
	sound.awaitSaved(live.HashRevision)
	clustertest.Kill(t, s.Members[0])

	forEachDamage(t, sound, func(t *testing.T, a archive, kind string) {
		fulls := a.fulls()
		newest := fulls[len(fulls)-1]
		newest.damage(t, kind)
		require.Equal(t, live, a.restoredHash())
		if kind != missing {
			require.Contains(t, quorate(t, "backup", "verify", a.url).fails(), newest.name())
		}
	})
}

func TestALeaderThatFindsASegmentMissingStartsANewSpan(t *testing.T) {
	t.Parallel()
	s, a := startSaving(t, nil)
	early := s.hashAt(s.put("key", "early"))
	a.awaitSaved(early.HashRevision)
	lost := s.put("key", "lost")
	a.awaitSaved(lost)
	a.awaitSaved(s.put("key", "after"))
	clustertest.Kill(t, s.Members[0])
	segments := a.segments()
	segments[slices.IndexFunc(segments, func(o object) bool { return o.revision(t) == lost })].damage(t, missing)

	late := s.started().hashAt(s.put("key", "late"))
	require.Len(t, a.awaitSaved(late.HashRevision), 2)
	awaitMetricAbove(s, lastBreakMetric, 0)
	a.requireRestores(early, late)
	require.Contains(t, a.refusesRestore(toRevision(lost)), fmt.Sprintf("to revision %d ", early.HashRevision))
}
