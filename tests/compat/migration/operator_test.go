package migration

// Runs the commands of docs/migrating.md as they are written there.

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"quorate/tests/compat/cluster/clustertest"
	"quorate/tests/compat/migration/snapshot"
)

var shellBlock = regexp.MustCompile("(?ms)^ *```sh\n(.*?)^ *```")

// blocksUnder lists the shell blocks of one section.
func blocksUnder(t *testing.T, heading string) (blocks []string) {
	_, section, found := strings.Cut(contentsOf(t, "../../../docs/migrating.md"), "\n## "+heading+"\n")
	require.True(t, found, heading)
	section, _, _ = strings.Cut(section, "\n## ")
	for _, match := range shellBlock.FindAllStringSubmatch(section, -1) {
		blocks = append(blocks, match[1])
	}
	return blocks
}

// An operator has a shell on the machine of a cluster's only member.
type operator struct {
	t           *testing.T
	dir         string
	environment []string
}

// newOperator has Quorate on its path, and the etcd in that directory.
func newOperator(t *testing.T, release, etcdDir string) operator {
	bin := t.TempDir()
	require.NoError(t, os.Symlink(quorate(t), bin+"/quorate"))
	return operator{t, t.TempDir(), []string{"PATH=" + bin + ":" + etcdDir + ":" + os.Getenv("PATH"), "ETCDCTL_COMMAND_TIMEOUT=30s", "release=" + release}}
}

func (o operator) with(variables ...string) operator {
	o.environment = slices.Concat(o.environment, variables)
	return o
}

// onNewMember writes a member's file, which ends in these lines, and sets the variables that describe it.
func (o operator) onNewMember(lines string) (_ operator, clientURL string) {
	machine := o.t.TempDir()
	client, peer := "http://"+clustertest.Loopback(o.t), "http://"+clustertest.Loopback(o.t)
	require.NoError(o.t, os.WriteFile(machine+"/member.yaml", fmt.Appendf(nil, `name: a
data-dir: %s/data
listen-client-urls: %s
advertise-client-urls: %[2]s
listen-peer-urls: %s
initial-advertise-peer-urls: %[3]s
initial-cluster: a=%[3]s
initial-cluster-token: production
heartbeat-interval: 10
election-timeout: 100
%s`, machine, client, peer, lines), 0o600))
	return o.with("config="+machine+"/member.yaml", "data_dir="+machine+"/data", "name=a", "peer_urls="+peer, "members=a="+peer), client
}

// aimedAt sets etcdctl's default endpoint.
func (o operator) aimedAt(url string) operator { return o.with("ETCDCTL_ENDPOINTS=" + url) }

func (o operator) shell(script string) *exec.Cmd {
	cmd := snapshot.Command(clustertest.Context(o.t), "bash", "-euc", script)
	cmd.Dir, cmd.Env = o.dir, append(cmd.Env, o.environment...)
	return cmd
}

func (o operator) run(script string) string {
	o.t.Helper()
	output, err := snapshot.Run(o.shell(script))
	require.NoError(o.t, err)
	return output
}

// serve stands for the service manager. It returns once the server is healthy.
func (o operator) serve(command string) (stop func()) {
	o.t.Helper()
	cmd := o.shell("exec " + command)
	// A service does not start where the operator happens to be.
	cmd.Dir = o.t.TempDir()
	log, err := os.Create(filepath.Join(cmd.Dir, "log"))
	require.NoError(o.t, err)
	defer log.Close()
	cmd.Stdout, cmd.Stderr = log, log
	require.NoError(o.t, cmd.Start())
	stop = func() {
		// Neither error matters: the process has ended already, or ends by this signal.
		_ = cmd.Process.Signal(syscall.SIGTERM)
		_ = cmd.Wait()
	}
	o.t.Cleanup(stop)
	clustertest.Await(o.t, func(context.Context) error {
		if _, err := snapshot.Run(o.shell("etcdctl endpoint health")); err != nil {
			return fmt.Errorf("%w\n%s", err, contentsOf(o.t, log.Name()))
		}
		return nil
	})
	return stop
}
