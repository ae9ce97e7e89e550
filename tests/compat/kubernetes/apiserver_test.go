package kubernetes

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"quorate/tests/compat/certs"
	"quorate/tests/compat/cluster"
	"quorate/tests/compat/cluster/clustertest"
)

// An apiserver is a kube-apiserver on loopback, with the means to reach it through kubectl.
type apiserver struct {
	store      *cluster.Cluster
	storeFlags []string
	// owner is the test that the process lasts as long as, even if a subtest restarts it.
	owner             *testing.T
	bin, dir, address string
	token             string
	authority         *certs.Certificate
	process           *clustertest.Process
}

func newAPIServer(t *testing.T, store *cluster.Cluster, storeFlags ...string) *apiserver {
	t.Helper()
	port, err := cluster.ReservePort()
	require.NoError(t, err)
	t.Cleanup(port.Release)
	bin := filepath.Join(clustertest.Programs(t).Installed, "kubernetes", "bin")
	a := &apiserver{store: store, storeFlags: storeFlags, owner: t, bin: bin, dir: t.TempDir(), address: port.Address()}

	// Left to itself, the apiserver would spend seconds on making RSA keys.
	serving := store.Authority.Issue(certs.Profile{Hosts: []string{"127.0.0.1"}})
	_, err = serving.Write(a.dir, "apiserver")
	require.NoError(t, err)
	a.token, a.authority = rand.Text(), store.Authority
	for name, content := range map[string][]byte{
		"tokens.csv": []byte(a.token + ",admin,admin,system:masters\n"),
		"kubeconfig": fmt.Appendf(nil, kubeconfig, a.address, a.token),
	} {
		require.NoError(t, os.WriteFile(filepath.Join(a.dir, name), content, 0o600))
	}
	return a
}

const kubeconfig = `
apiVersion: v1
kind: Config
current-context: test
contexts: [{name: test, context: {cluster: test, user: admin}}]
clusters: [{name: test, cluster: {server: "https://%s", certificate-authority: apiserver-ca.crt}}]
users: [{name: admin, user: {token: %q}}]
`

// certificateFlags let an apiserver into a store with mutual TLS.
func certificateFlags(t *testing.T, store *cluster.Cluster) []string {
	files, err := store.IssueClient("kube-apiserver-etcd-client")
	require.NoError(t, err)
	return []string{"--etcd-cafile=" + files.CA, "--etcd-certfile=" + files.Cert, "--etcd-keyfile=" + files.Key}
}

// start kills any earlier run, and returns once the new one is ready.
func (a *apiserver) start(t *testing.T, flags ...string) {
	t.Helper()
	if a.process != nil {
		a.process.Kill()
	}
	host, port, err := net.SplitHostPort(a.address)
	require.NoError(t, err)
	cmd := cluster.Confine(exec.Command(filepath.Join(a.bin, "kube-apiserver"), append(slices.Concat(a.storeFlags, flags),
		"--etcd-servers="+cluster.Endpoints(a.store.Members...),
		"--bind-address="+host,
		"--advertise-address="+host,
		"--secure-port="+port,
		// The reconciler refuses to publish a loopback address.
		"--endpoint-reconciler-type=none",
		"--tls-cert-file=apiserver.crt",
		"--tls-private-key-file=apiserver.key",
		"--token-auth-file=tokens.csv",
		"--authorization-mode=RBAC",
		"--service-account-issuer=https://"+a.address,
		"--service-account-key-file=apiserver.crt",
		"--service-account-signing-key-file=apiserver.key",
		"--service-cluster-ip-range=192.0.2.0/24",
	)...))
	// Inside a pod, the environment would lead to that pod's own cluster.
	cmd.Dir, cmd.Env = a.dir, []string{}
	a.process = clustertest.StartProcess(a.owner, cmd)
	a.awaitSuccess(t, "get --raw /livez/ping")
	a.awaitSuccess(t, "get --raw /readyz")
	a.awaitSuccess(t, "get namespace default")
}

// kubectl splits the line at spaces; there is no quoting.
func (a *apiserver) kubectl(ctx context.Context, line string) *exec.Cmd {
	args := append([]string{"--kubeconfig=kubeconfig", "--cache-dir=cache"}, strings.Fields(line)...)
	cmd := cluster.Confine(exec.CommandContext(ctx, filepath.Join(a.bin, "kubectl"), args...))
	cmd.Dir, cmd.Env = a.dir, []string{"HOME=" + a.dir}
	return cmd
}

func (a *apiserver) try(t *testing.T, line, stdin string) (string, error) {
	ctx, cancel := context.WithTimeout(t.Context(), cluster.Patience)
	defer cancel()
	var stderr bytes.Buffer
	cmd := a.kubectl(ctx, line)
	cmd.Stdin, cmd.Stderr = strings.NewReader(stdin), &stderr
	stdout, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("kubectl %s: %w\n%s", line, err, &stderr)
	}
	return strings.TrimSpace(string(stdout)), nil
}

func (a *apiserver) run(t *testing.T, line string) string {
	t.Helper()
	output, err := a.try(t, line, "")
	require.NoError(t, err)
	return output
}

func (a *apiserver) create(t *testing.T, manifest string) {
	t.Helper()
	_, err := a.try(t, "create --validate=false --filename=-", manifest)
	require.NoError(t, err)
}

func (a *apiserver) awaitSuccess(t *testing.T, line string) {
	t.Helper()
	clustertest.Await(t, func(context.Context) error {
		_, err := a.try(t, line, "")
		return err
	})
}

func (a *apiserver) awaitError(t *testing.T, line, want string) {
	t.Helper()
	clustertest.Await(t, func(context.Context) error {
		if _, err := a.try(t, line, ""); err == nil || !strings.Contains(err.Error(), want) {
			return fmt.Errorf("kubectl %s: got error %v, want %q", line, err, want)
		}
		return nil
	})
}

// A page is one reply to a list request.
type page struct {
	Metadata struct{ ResourceVersion, Continue string }
	Items    []struct{ Metadata struct{ Name string } }
}

func (p page) names() []string {
	var names []string
	for _, item := range p.Items {
		names = append(names, item.Metadata.Name)
	}
	return names
}

func (a *apiserver) list(t *testing.T, path string) page {
	t.Helper()
	var p page
	require.NoError(t, json.Unmarshal([]byte(a.run(t, "get --raw "+path)), &p))
	return p
}
