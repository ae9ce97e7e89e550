// Package deployment runs what the packages, the container files and the docs tell a user to run.
// There is no container engine: a container here is a process with a root directory and a network
// namespace of its own.
package deployment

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

	"quorate/tests/compat/cluster"
	"quorate/tests/compat/cluster/clustertest"
	"quorate/tests/compat/migration/snapshot"
)

func inRepository(t *testing.T, path string) string {
	absolute, err := filepath.Abs(filepath.Join("../../..", path))
	require.NoError(t, err)
	return absolute
}

func read(t *testing.T, path string) string {
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(text)
}

func run(t *testing.T, program string, args ...string) string {
	t.Helper()
	output, err := snapshot.Run(snapshot.Command(t.Context(), program, args...))
	require.NoError(t, err)
	return output
}

// scratch is beside the programs, so that they can be linked into it.
func scratch(t *testing.T) string {
	dir, err := os.MkdirTemp(clustertest.Programs(t).Installed, "deployment-")
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, os.RemoveAll(dir)) })
	return dir
}

// A root is a container's file system.
type root string

func (r root) copy(t *testing.T, from, to string) {
	require.NoError(t, os.MkdirAll(filepath.Dir(string(r)+to), 0o755))
	if real, err := filepath.EvalSymlinks(from); err != nil || os.Link(real, string(r)+to) != nil {
		run(t, "cp", "--dereference", "--recursive", from, string(r)+to)
	}
}

func (r root) addLibrariesOf(t *testing.T, program string) {
	for _, library := range regexp.MustCompile(`/\S+`).FindAllString(run(t, "ldd", program), -1) {
		r.copy(t, library, library)
	}
}

func image(t *testing.T, program, path string) root {
	r := root(scratch(t))
	r.copy(t, program, path)
	r.addLibrariesOf(t, program)
	return r
}

func (r root) command(environment []string, line ...string) *exec.Cmd {
	cmd := cluster.Confine(&exec.Cmd{Path: line[0], Args: line, Dir: "/"})
	cmd.SysProcAttr.Chroot, cmd.Env = string(r), append([]string{}, environment...)
	return cmd
}

// A bridge joins the test and its containers, which know each other by these names.
type bridge []string

func newBridge(t *testing.T, hosts ...string) bridge {
	run(t, "sh", "-ec", "ip link add bridge0 type bridge; ip address add 10.9.0.1/24 dev bridge0; ip link set bridge0 up")
	return hosts
}

func (bridge) address(host int) string { return fmt.Sprint("10.9.0.", 10+host) }

func (b bridge) start(t *testing.T, host int, r root, environment []string, line ...string) {
	var hosts strings.Builder
	fmt.Fprintln(&hosts, "127.0.0.1 localhost")
	for n, name := range b {
		fmt.Fprintln(&hosts, b.address(n), name)
	}
	require.NoError(t, os.MkdirAll(string(r)+"/etc", 0o755))
	require.NoError(t, os.WriteFile(string(r)+"/etc/hosts", []byte(hosts.String()), 0o644))
	// As in a pod, an idle process holds the network, which is ready before the program starts.
	holder := cluster.Confine(exec.Command("sleep", "infinity"))
	holder.SysProcAttr.Cloneflags = syscall.CLONE_NEWNET
	clustertest.StartProcess(t, holder)
	pid := fmt.Sprint(holder.Process.Pid)
	run(t, "sh", "-ec", `ip link add "$1" type veth peer name eth0 netns "$2"; ip link set "$1" master bridge0 up
		nsenter --target "$2" --net sh -ec "ip address add $3/24 dev eth0; ip link set eth0 up; ip link set lo up"`,
		"sh", fmt.Sprint("veth", host), pid, b.address(host))
	enter := []string{"--target", pid, "--net", "--root=" + string(r), "--wd=" + string(r), "--"}
	cmd := cluster.Confine(exec.Command("nsenter", append(enter, line...)...))
	cmd.Env = append([]string{}, environment...)
	clustertest.StartProcess(t, cmd)
}

// expectService waits until a write goes through the endpoints, and reads it back.
func expectService(t *testing.T, flags ...string) {
	t.Helper()
	etcdctl := clustertest.Programs(t).Etcdctl
	clustertest.Await(t, func(ctx context.Context) error {
		_, err := snapshot.Run(snapshot.Command(ctx, etcdctl, append(flags, "put", "greeting", "hello")...))
		return err
	})
	require.Equal(t, "greeting\nhello\n", run(t, etcdctl, append(flags, "get", "greeting")...))
}

func awaitPage(t *testing.T, url, want string, times int) {
	t.Helper()
	clustertest.Await(t, func(ctx context.Context) error {
		page, err := snapshot.Run(snapshot.Command(ctx, "curl", "--fail", "--silent", "--noproxy", "*", url))
		if err == nil && strings.Count(page, want) < times {
			err = fmt.Errorf("%s has not %d of %q: %s", url, times, want, page)
		}
		return err
	})
}
