//go:build slow

package membership

// A DNS server on port 53, in namespaces that leave the machine's network and files alone.

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"quorate/tests/compat/cluster"
	"quorate/tests/compat/cluster/clustertest"
)

const (
	domain = "cluster.test"
	// outerMounts names the mount namespace that the test came from. It is set only inside.
	outerMounts = "COMPAT_OUTER_MOUNTS"
)

// inNamespaces runs a top-level test again in a process with its own network and mounts. Threads of
// a Go process cannot be moved there together.
func inNamespaces(t *testing.T, test func()) {
	mounts, err := os.Readlink("/proc/self/ns/mnt")
	require.NoError(t, err)
	if outer, inside := os.LookupEnv(outerMounts); inside {
		require.True(t, strings.HasPrefix(outer, "mnt:") && outer != mounts, "%s is for this test's own use", outerMounts)
		furnishNamespaces(t)
		test()
		return
	}
	t.Parallel()
	cmd := cluster.Confine(exec.CommandContext(clustertest.Context(t), os.Args[0], "-test.v", "-test.run=^"+t.Name()+"$"))
	cmd.Env = append(cmd.Env, outerMounts+"="+mounts)
	cmd.SysProcAttr.Cloneflags = unix.CLONE_NEWUSER | unix.CLONE_NEWNET | unix.CLONE_NEWNS
	cmd.SysProcAttr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}}
	cmd.SysProcAttr.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}}
	output, err := cmd.CombinedOutput()
	require.NoError(t, err, "in new user, network and mount namespaces:\n%s", output)
	require.Contains(t, string(output), "--- PASS: "+t.Name())
}

func furnishNamespaces(t *testing.T) {
	require.NoError(t, unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""))
	for name, contents := range map[string]string{"resolv.conf": "nameserver 127.0.0.1\n", "nsswitch.conf": "hosts: files dns\n"} {
		path := filepath.Join(t.TempDir(), name)
		require.NoError(t, os.WriteFile(path, []byte(contents), 0o600))
		require.NoError(t, unix.Mount(path, filepath.Join("/etc", name), "", unix.MS_BIND, ""))
	}

	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	require.NoError(t, err)
	defer unix.Close(socket)
	loopback, err := unix.NewIfreq("lo")
	require.NoError(t, err)
	loopback.SetUint16(unix.IFF_UP)
	require.NoError(t, unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, loopback))
}

// A zone is dnsmasq's options for the domain's records.
type zone []string

func hostOf(m *cluster.Member) string { return m.Name + "." + domain }

func addressRecord(m *cluster.Member, address string) string {
	return fmt.Sprintf("--host-record=%s,%s", hostOf(m), address)
}

func peerPort(m *cluster.Member) string {
	_, port, _ := strings.Cut(m.PeerAddress(), ":")
	return port
}

// records lists the members under a service, each with its host's address.
func records(service string, members ...*cluster.Member) (z zone) {
	for _, m := range members {
		z = append(z, addressRecord(m, "127.0.0.1"), fmt.Sprintf("--srv-host=_%s._tcp.%s,%s,%s", service, domain, hostOf(m), peerPort(m)))
	}
	return z
}

// serve answers for the domain until the test ends, or the process is killed.
func (z zone) serve(t *testing.T) *clustertest.Process {
	t.Helper()
	program, err := exec.LookPath("dnsmasq")
	if err != nil {
		// Only root has this directory on its PATH.
		program, err = exec.LookPath("/usr/sbin/dnsmasq")
	}
	require.NoError(t, err, "install Debian's dnsmasq-base")
	const sentinel = "ready." + domain
	options := []string{
		"--no-daemon", "--conf-file=/dev/null", "--no-resolv", "--no-hosts", "--bind-interfaces", "--listen-address=127.0.0.1",
		"--local=/" + domain + "/", "--host-record=" + sentinel + ",127.0.0.53",
	}
	process := clustertest.StartProcess(t, cluster.Confine(exec.Command(program, slices.Concat(options, z)...)))
	clustertest.Await(t, func(ctx context.Context) error {
		_, err := net.DefaultResolver.LookupHost(ctx, sentinel)
		return err
	})
	return process
}
