package deployment

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"quorate/tests/compat/cluster"
	"quorate/tests/compat/cluster/clustertest"
)

func TestTheExampleClusterServesTheLineThatItPrintsAndLeavesNothing(t *testing.T) {
	clustertest.InNamespaces(t, func() {
		temporary := scratch(t)
		t.Setenv("TMPDIR", temporary)
		script := clustertest.StartProcess(t, cluster.Confine(exec.Command(inRepository(t, "examples/cluster"))))
		script.Line()
		table := run(t, clustertest.Programs(t).Etcdctl, strings.Fields(script.Line())[1:]...)
		require.Equal(t, 3, strings.Count(table, "https://127.0.0.1"))
		script.Interrupt()
		left, err := os.ReadDir(temporary)
		require.NoError(t, err)
		require.Empty(t, left)
		require.Error(t, exec.Command("bash", "-c", "</dev/tcp/127.0.0.1/12379").Run())
	})
}

var shellExample = regexp.MustCompile("(?ms)^ *```sh\n(.*?)^ *```")

// These sections need servers to be started and stopped between their steps, so tests/compat/migration runs them.
var moves = regexp.MustCompile(`(?ms)^## Moving with no outage$.*^## Moving offline$.*?(^## |\z)`)

// Each page's examples run in order, in an empty directory. Unless the page starts a first member
// itself, it finds one on the default ports.
func TestTheShellExamplesOfEveryPageRun(t *testing.T) {
	clustertest.InNamespaces(t, func() {
		programs, bin := clustertest.Programs(t), scratch(t)
		require.NoError(t, os.Symlink(programs.Quorate, bin+"/quorate"))
		t.Setenv("PATH", bin+":"+filepath.Dir(programs.Etcd)+":"+os.Getenv("PATH"))
		t.Setenv("no_proxy", "*")
		pages, err := filepath.Glob(inRepository(t, "docs/*.md"))
		require.NoError(t, err)
		examples := 0
		for _, page := range append(pages, inRepository(t, "README.md")) {
			script := ""
			for _, block := range shellExample.FindAllStringSubmatch(moves.ReplaceAllString(read(t, page), "$1"), -1) {
				script, examples = script+block[1], examples+1
			}
			if script == "" {
				continue
			}
			if first, found := map[string]string{"README.md": "", "migrating.md": "etcd"}[filepath.Base(page)]; !found || first != "" {
				script = fmt.Sprintln(cmp.Or(first, "quorate"), "&\nuntil etcdctl endpoint health; do sleep 0.1; done") + script
			}
			dir := scratch(t)
			require.NoError(t, os.Symlink(inRepository(t, "config"), dir+"/config"))
			log, err := os.Create(dir + "/log")
			require.NoError(t, err)
			shell := cluster.Confine(exec.CommandContext(clustertest.Context(t), "bash", "-exc", script))
			// Whatever the shell leaves running ends with it.
			shell.Dir, shell.Stdout, shell.Stderr, shell.SysProcAttr.Cloneflags = dir, log, log, syscall.CLONE_NEWPID
			require.NoError(t, errors.Join(shell.Run(), log.Close()), "%s:\n%s", page, read(t, log.Name()))
		}
		require.GreaterOrEqual(t, examples, 10)
	})
}
