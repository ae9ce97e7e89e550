package migration

// Follows "Moving offline" in docs/migrating.md, with its commands as they are written there.

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"quorate/tests/compat/cluster/clustertest"
	"quorate/tests/compat/migration/snapshot"
)

var shellBlock = regexp.MustCompile("(?ms)^ *```sh\n(.*?)^ *```")

// An operator has a shell on the machine of a cluster's only member.
type operator struct {
	t           *testing.T
	dir         string
	environment []string
}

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

// move runs the blocks of one direction, and stops the old server where the text says to.
func (o operator) move(blocks [][]string, stopOld func()) (stopNew func()) {
	o.t.Helper()
	save, restore, start, compare := blocks[0][1], blocks[1][1], blocks[2][1], blocks[3][1]
	_, hash, _ := strings.Cut(o.run(save), "\n")
	require.Regexp(o.t, `^http://\S+, \d+`, hash)
	stopOld()
	o.run(restore)
	stopNew = o.serve(start)
	require.Equal(o.t, hash, o.run(compare))
	return stopNew
}

// followTheOfflineMove starts from the etcd in that directory, and goes there, back and there again.
func followTheOfflineMove(t *testing.T, release, etcdDir string) {
	_, section, found := strings.Cut(contentsOf(t, "../../../docs/migrating.md"), "\n## Moving offline\n")
	require.True(t, found)
	section, _, _ = strings.Cut(section, "\n## ")
	blocks := shellBlock.FindAllStringSubmatch(section, -1)
	require.Len(t, blocks, 8)

	machine, bin := t.TempDir(), t.TempDir()
	require.NoError(t, os.Symlink(quorate(t), bin+"/quorate"))
	client, peer := "http://"+clustertest.Loopback(t), "http://"+clustertest.Loopback(t)
	require.NoError(t, os.WriteFile(machine+"/etcd.yaml", fmt.Appendf(nil, `name: a
data-dir: %s/data
listen-client-urls: %s
advertise-client-urls: %[2]s
listen-peer-urls: %s
initial-advertise-peer-urls: %[3]s
initial-cluster: a=%[3]s
initial-cluster-token: production
heartbeat-interval: 10
election-timeout: 100
`, machine, client, peer), 0o600))
	o := operator{t, t.TempDir(), []string{
		"PATH=" + bin + ":" + etcdDir + ":" + os.Getenv("PATH"), "ETCDCTL_ENDPOINTS=" + client, "ETCDCTL_COMMAND_TIMEOUT=30s",
		"config=" + machine + "/etcd.yaml", "data_dir=" + machine + "/data",
		"release=" + release, "name=a", "peer_urls=" + peer, "members=a=" + peer,
	}}
	const read = "etcdctl get --prefix from/ --print-value-only"

	stop := o.serve(`etcd --config-file "$config"`)
	o.run("etcdctl put from/1 etcd")
	stop = o.move(blocks[:4], stop)
	require.Equal(t, "etcd\n", o.run(read))
	o.run("etcdctl put from/2 quorate")

	stop = o.move(blocks[4:], stop)
	require.Contains(t, o.run("etcdctl endpoint status -w json"), `"version":"`+release+".")
	require.Equal(t, "etcd\nquorate\n", o.run(read))

	o.run(`etcdctl put from/3 again; rm -r "$data_dir.etcd-member"`)
	o.move(blocks[:4], stop)
	// Only Quorate has this call.
	require.Contains(t, o.run("quorate history from/3"), "from/3")
	require.Equal(t, "etcd\nquorate\nagain\n", o.run(read))
}

func TestTheOfflineMoveWorksAsTheDocsHaveIt(t *testing.T) {
	t.Parallel()
	followTheOfflineMove(t, "3.7", filepath.Dir(etcd(t)))
}
