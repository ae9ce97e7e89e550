package backup

import (
	"context"
	"errors"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"quorate/tests/compat/cluster"
	"quorate/tests/compat/cluster/clustertest"
)

func TestTwoClustersOnOneURLKeepTheirOwnHistories(t *testing.T) {
	t.Parallel()
	first, a := startSaving(t, nil)
	name := a.awaitSaved(1)[0].History
	second := prepare(t, 1, a.url, nil).started()
	requireSeparateHistories(a, name, first, second)
}

func TestAClusterAndItsRestoredCopyOnOneURLKeepTheirOwnHistories(t *testing.T) {
	t.Parallel()
	original, a := startSaving(t, nil)
	name := a.awaitSaved(original.put("shared", "v"))[0].History
	copied := a.restoreInto(prepare(t, 1, a.url, nil))
	requireSeparateHistories(a, name, original, copied)
}

func TestAMemberRestoredWithItsOwnSettingsStartsANewHistory(t *testing.T) {
	t.Parallel()
	s, a := startSaving(t, nil)
	moment := s.put("key", "shared")
	abandoned := s.hashAt(s.put("key", "abandoned"))
	old := a.awaitSaved(abandoned.HashRevision)[0].History
	clustertest.Kill(t, s.Members[0])
	// The same name, URLs and token give the same cluster id.
	s.Members[0].Settings["data-dir"] = s.Members[0].DataDir() + "-restored"
	a.restoreInto(s, toRevision(moment))

	live := s.hashAt(s.put("key", "new"))
	require.Equal(t, live, a.restoredHash("--history="+awaitOtherHistory(a, old, live.HashRevision)))
	require.Equal(t, abandoned, a.restoredHash("--history="+old))
}

func TestRetentionLeavesAnotherClustersObjects(t *testing.T) {
	t.Parallel()
	retired, a := startSaving(t, nil)
	live := retired.hashAt(retired.put("key", "v"))
	name := a.awaitSaved(live.HashRevision)[0].History
	clustertest.Kill(t, retired.Members[0])
	objects := slices.Concat(a.fulls(), a.segments())

	s := prepare(t, 1, a.url, cluster.Settings{"backup-full-interval": "200ms", "backup-retention": "500ms"}).started()
	awaitOtherHistory(a, name, 1)
	written := s.put("key", "v")
	clustertest.Await(t, func(ctx context.Context) error {
		spans, err := a.list(ctx)
		if !slices.ContainsFunc(spans, func(s span) bool { return s.History != name && s.FromRevision == written }) {
			return errors.Join(errors.New("nothing has been deleted"), err)
		}
		return nil
	})
	require.Subset(t, slices.Concat(a.fulls(), a.segments()), objects)
	require.Equal(t, live, a.restoredHash("--history="+name))
}

func awaitOtherHistory(a archive, known string, revision int64) string {
	a.t.Helper()
	isWanted := func(s span) bool { return s.History != known && s.ToRevision >= revision }
	spans := a.awaitSpan("is of another history", isWanted)
	return spans[slices.IndexFunc(spans, isWanted)].History
}

// requireSeparateHistories has both clusters make the same revisions, with different values.
func requireSeparateHistories(a archive, firstName string, first, second server) {
	t := a.t
	secondName := awaitOtherHistory(a, firstName, 1)
	moments := map[string][]hash{}
	for range 2 {
		for name, s := range map[string]server{firstName: first, secondName: second} {
			live := s.hashAt(s.put("key", name))
			moments[name] = append(moments[name], live)
			require.Len(t, a.awaitSpan("has the write", func(s span) bool { return s.History == name && s.ToRevision == live.HashRevision }), 2)
		}
	}

	for name, lives := range moments {
		require.Equal(t, lives[0], a.restoredHash("--history="+name, toRevision(lives[0].HashRevision)))
		require.Equal(t, lives[1], a.restoredHash("--history="+name))
		quorate(t, "backup", "verify", a.url, "--history="+name).succeeds()
	}
	for _, complaint := range []string{
		a.refusesRestore(),
		a.refusesRestore("--history=unknown"),
		quorate(t, "backup", "verify", a.url).fails(),
		first.undo("key", toRevision(1), "--from="+a.url, "--yes").fails(),
	} {
		require.Contains(t, complaint, "--history "+firstName)
		require.Contains(t, complaint, "--history "+secondName)
	}
}
