package backup

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"quorate/tests/compat/cluster/clustertest"
	"quorate/tests/compat/migration/snapshot"
)

// A debug build needs minutes for a million keys.
const commandTimeout = 15 * time.Minute

// A command is one run of Quorate's program, with a temporary directory of its own.
type command struct {
	*exec.Cmd
	t            *testing.T
	dir, scratch string
}

// An outcome is how a command ended.
type outcome struct {
	stdout, stderr string
	code           int
}

func quorate(t *testing.T, args ...string) command {
	ctx, cancel := context.WithTimeout(t.Context(), commandTimeout)
	t.Cleanup(cancel)
	c := command{snapshot.Command(ctx, clustertest.Programs(t).Quorate, args...), t, t.TempDir(), t.TempDir()}
	c.Dir, c.Env = c.dir, append(c.Env, "TMPDIR="+c.scratch)
	return c
}

// start sends the output to files, which can be read while the command runs.
func (c command) start() command {
	c.t.Helper()
	stdout, err := os.Create(filepath.Join(c.dir, "stdout"))
	require.NoError(c.t, err)
	defer stdout.Close()
	stderr, err := os.Create(filepath.Join(c.dir, "stderr"))
	require.NoError(c.t, err)
	defer stderr.Close()
	c.Stdout, c.Stderr = stdout, stderr
	require.NoError(c.t, c.Start())
	return c
}

func (c command) printed(stream string) string {
	c.t.Helper()
	text, err := os.ReadFile(filepath.Join(c.dir, stream))
	require.NoError(c.t, err)
	return string(text)
}

func (c command) awaitStderr(part string) {
	c.t.Helper()
	clustertest.Await(c.t, func(context.Context) error {
		if text := c.printed("stderr"); !strings.Contains(text, part) {
			return fmt.Errorf("no %q in %q", part, text)
		}
		return nil
	})
}

// wait also checks that the command has left no temporary file.
func (c command) wait() outcome {
	c.t.Helper()
	_ = c.Wait() // ProcessState holds the same result.
	requireEmptyDir(c.t, c.scratch)
	return outcome{c.printed("stdout"), c.printed("stderr"), c.ProcessState.ExitCode()}
}

// succeeds returns the standard output.
func (c command) succeeds() string {
	c.t.Helper()
	ended := c.start().wait()
	require.Zero(c.t, ended.code, "%v\n%s", c.Args, ended.stderr)
	return ended.stdout
}

// fails returns the standard error.
func (c command) fails() string {
	c.t.Helper()
	ended := c.start().wait()
	require.Equal(c.t, 1, ended.code, "%v\n%s%s", c.Args, ended.stdout, ended.stderr)
	return ended.stderr
}

func requireEmptyDir(t *testing.T, dir string) {
	t.Helper()
	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	require.Empty(t, entries)
}

func toRevision(revision int64) string { return fmt.Sprint("--to-revision=", revision) }

func toTime(at time.Time) string { return "--to-time=" + at.Format(time.RFC3339Nano) }

// connection leaves a busy machine time to answer.
func connection(endpoints string) []string {
	return []string{"--endpoints=" + endpoints, "--dial-timeout=60s", "--command-timeout=60s", "--keepalive-timeout=60s"}
}
