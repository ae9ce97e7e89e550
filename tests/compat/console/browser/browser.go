// Package browser starts `quorate console`, and runs the jobs of tests/console on it in Chromium.
package browser

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"quorate/tests/compat/cluster"
	"quorate/tests/compat/cluster/clustertest"
)

// A Console is one that runs until its test ends.
type Console struct {
	// Address is the one that it printed, with the token.
	Address string
	t       *testing.T
	store   *cluster.Cluster
}

// variables make etcdctl and Quorate's commands reach the store as root.
func variables(store *cluster.Cluster) []string {
	files := store.Members[0].ClientFiles
	all := []string{
		"ETCDCTL_ENDPOINTS=" + cluster.Endpoints(store.Running()...),
		"ETCDCTL_DIAL_TIMEOUT=60s", "ETCDCTL_COMMAND_TIMEOUT=60s", "ETCDCTL_KEEPALIVE_TIMEOUT=60s",
		"ETCDCTL_CACERT=" + files.CA, "ETCDCTL_CERT=" + files.Cert, "ETCDCTL_KEY=" + files.Key,
	}
	if store.HasAuth() {
		all = append(all, "ETCDCTL_USER="+cluster.Root+":"+cluster.Password(cluster.Root))
	}
	return all
}

// Command is root's console, unless its variables are changed. It is given one member, and finds the others.
func Command(t *testing.T, store *cluster.Cluster, flags ...string) *exec.Cmd {
	flags = append([]string{"console", "--endpoints=" + store.Running()[0].ClientURL(), "--command-timeout=15s"}, flags...)
	command := cluster.Confine(exec.CommandContext(t.Context(), clustertest.Programs(t).Quorate, flags...))
	command.Env = append(command.Env, variables(store)...)
	return command
}

// Start waits until the console has printed its address.
func Start(t *testing.T, store *cluster.Cluster, command *exec.Cmd) Console {
	t.Helper()
	return Console{clustertest.StartProcess(t, command).Line(), t, store}
}

// Run takes the names of files in tests/console/jobs.
func (c Console) Run(jobs ...string) {
	c.t.Helper()
	_, here, _, _ := runtime.Caller(0)
	script := filepath.Join(filepath.Dir(here), "../../../console/run.js")
	command := cluster.Confine(exec.CommandContext(c.t.Context(), "node", append([]string{"--test-reporter=spec", script}, jobs...)...))
	var pids []string
	for _, m := range c.store.Running() {
		pids = append(pids, fmt.Sprint(m.PID()))
	}
	command.Env = append(command.Env, "CONSOLE_ADDRESS="+c.Address, "CONSOLE_MEMBER_PIDS="+strings.Join(pids, ","))
	command.Env = append(command.Env, variables(c.store)...)
	if c.store.IsEtcd() {
		command.Env = append(command.Env, "CONSOLE_STORE=etcd")
	}
	output, err := command.CombinedOutput()
	c.t.Logf("%s", output)
	require.NoError(c.t, err)
	require.Regexp(c.t, `pass [1-9]`, string(output))
}
