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
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"quorate/tests/compat/cluster"
	"quorate/tests/compat/cluster/clustertest"
)

const domain = "cluster.test"

func inNamespaces(t *testing.T, test func()) {
	clustertest.InNamespaces(t, func() {
		for name, contents := range map[string]string{"resolv.conf": "nameserver 127.0.0.1\n", "nsswitch.conf": "hosts: files dns\n"} {
			path := filepath.Join(t.TempDir(), name)
			require.NoError(t, os.WriteFile(path, []byte(contents), 0o600))
			require.NoError(t, unix.Mount(path, filepath.Join("/etc", name), "", unix.MS_BIND, ""))
		}
		test()
	})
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
