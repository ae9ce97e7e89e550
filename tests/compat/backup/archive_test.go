package backup

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"quorate/tests/compat/cluster"
	"quorate/tests/compat/cluster/clustertest"
	"quorate/tests/compat/migration/snapshot"
)

// An archive is what a --backup-url names.
type archive struct {
	t   *testing.T
	url string
	// dir is empty for a bucket.
	dir string
}

func newDirectory(t *testing.T) archive { return inDirectory(t, t.TempDir()) }

func inDirectory(t *testing.T, dir string) archive { return archive{t, "file://" + dir, dir} }

// copyFor needs the cluster to be stopped.
func (a archive) copyFor(t *testing.T) archive {
	t.Helper()
	copied := newDirectory(t)
	require.NoError(t, os.CopyFS(copied.dir, os.DirFS(a.dir)))
	return copied
}

// A span is one row of `quorate backup list`.
type span struct {
	History                  string
	FromTime, ToTime         time.Time
	FromRevision, ToRevision int64
	FullBackups              int
}

func (a archive) list(ctx context.Context) (spans []span, err error) {
	output, err := snapshot.Run(snapshot.Command(ctx, clustertest.Programs(a.t).Quorate, "backup", "list", a.url, "-w", "json"))
	if err == nil {
		err = json.Unmarshal([]byte(output), &spans)
	}
	return spans, err
}

// awaitSpan returns all the spans, once one of them is as wanted.
func (a archive) awaitSpan(what string, isWanted func(span) bool) (spans []span) {
	a.t.Helper()
	clustertest.Await(a.t, func(ctx context.Context) (err error) {
		if spans, err = a.list(ctx); err == nil && !slices.ContainsFunc(spans, isWanted) {
			err = fmt.Errorf("no span %s: %+v", what, spans)
		}
		return err
	})
	return spans
}

func (a archive) awaitSaved(revision int64) []span {
	a.t.Helper()
	return a.awaitSpan(fmt.Sprint("reaches revision ", revision), func(s span) bool { return s.ToRevision >= revision })
}

// awaitOneSpan waits for the segments too, since a full backup that is ahead of them is listed apart.
func (a archive) awaitOneSpan(revision int64) span {
	a.t.Helper()
	var spans []span
	clustertest.Await(a.t, func(ctx context.Context) (err error) {
		if spans, err = a.list(ctx); err == nil && (len(spans) != 1 || spans[0].ToRevision < revision) {
			err = fmt.Errorf("not one span up to revision %d: %+v", revision, spans)
		}
		return err
	})
	return spans[0]
}

func (a archive) restoreFile(flags ...string) string {
	a.t.Helper()
	file := filepath.Join(a.t.TempDir(), "moment.db")
	quorate(a.t, append([]string{"snapshot", "restore", a.url, "--to-file", file}, flags...)...).succeeds()
	return file
}

func hashOfFile(t *testing.T, file string) (found hash) {
	t.Helper()
	require.NoError(t, json.Unmarshal([]byte(quorate(t, "hashkv", file, "-w", "json").succeeds()), &found))
	return found
}

func (a archive) restoredHash(flags ...string) hash {
	a.t.Helper()
	file := a.restoreFile(flags...)
	defer os.Remove(file)
	return hashOfFile(a.t, file)
}

func (a archive) requireRestores(moments ...hash) {
	a.t.Helper()
	require.NotEmpty(a.t, moments)
	for _, live := range moments {
		require.Equal(a.t, live, a.restoredHash(toRevision(live.HashRevision)))
	}
}

// restoreInto makes the data directories of a prepared cluster, and starts it.
func (a archive) restoreInto(s server, flags ...string) server {
	a.t.Helper()
	require.NoError(a.t, snapshot.Restore(a.t.Context(), clustertest.Programs(a.t), s.Cluster, a.url, flags...))
	return s
}

// refusesRestore returns the complaint, having checked that neither a directory nor a file is left.
func (a archive) refusesRestore(flags ...string) (complaint string) {
	a.t.Helper()
	for _, destination := range []string{"--to-file", "--data-dir"} {
		parent := a.t.TempDir()
		complaint = quorate(a.t, append([]string{"snapshot", "restore", a.url, destination, filepath.Join(parent, "restored")}, flags...)...).fails()
		requireEmptyDir(a.t, parent)
	}
	return complaint
}

// An object is the path of a full backup or of a segment.
type object string

func (a archive) fulls() []object { return a.objects("full") }

func (a archive) segments() []object { return a.objects("log") }

// objects are oldest first.
func (a archive) objects(folder string) (objects []object) {
	a.t.Helper()
	paths, err := filepath.Glob(filepath.Join(a.dir, "*", folder, "*.zst"))
	require.NoError(a.t, err)
	for _, path := range paths {
		objects = append(objects, object(path))
	}
	return objects
}

func (o object) name() string { return filepath.Base(string(o)) }

// revision is the last one that the object holds.
func (o object) revision(t *testing.T) int64 {
	t.Helper()
	fields := strings.Split(o.name(), "-")
	revision, err := strconv.ParseInt(fields[len(fields)-2], 10, 64)
	require.NoError(t, err)
	return revision
}

// oftenFull makes a full backup due at every fifth segment.
var oftenFull = cluster.Settings{"backup-full-interval": "500ms"}
