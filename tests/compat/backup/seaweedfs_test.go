//go:build slow

package backup

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"quorate/tests/compat/cluster"
	"quorate/tests/compat/cluster/clustertest"
)

const (
	accessKey = "made-up-access-key"
	secretKey = "made-up-secret-key"
	identity  = `{"identities": [{"name": "test", "actions": ["Admin"], "credentials": [{"accessKey": %q, "secretKey": %q}]}]}`
)

// A bucket is on a real S3 server of its own.
type bucket struct {
	archive
	server *os.Process
}

// startBucket points the environment of members and commands at a new SeaweedFS on loopback.
func startBucket(t *testing.T) bucket {
	t.Helper()
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "s3.json"), fmt.Appendf(nil, identity, accessKey, secretKey), 0o600))
	args := []string{
		"-logtostderr", "server", "-dir=" + dir, "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false",
		"-master.volumeSizeLimitMB=256", "-volume.max=32", "-volume.minFreeSpace=0",
		"-filer", "-filer.localSocket=filer.sock",
		"-s3", "-s3.config=s3.json", "-s3.localSocket=s3.sock", "-s3.port.iceberg=0",
	}
	addresses := map[string]string{}
	for _, part := range []string{"master", "volume", "filer", "s3"} {
		for _, flag := range []string{part + ".port", part + ".port.grpc"} {
			addresses[flag] = clustertest.Loopback(t)
			_, port, err := net.SplitHostPort(addresses[flag])
			require.NoError(t, err)
			args = append(args, "-"+flag+"="+port)
		}
	}
	cmd := cluster.Confine(exec.Command(filepath.Join(clustertest.Programs(t).Installed, "seaweedfs", "bin", "weed"), args...))
	cmd.Dir, cmd.Env = dir, []string{"HOME=" + dir, "TMPDIR=" + dir}
	clustertest.StartProcess(t, cmd)

	// A bucket is a folder of the filer. A file in it shows that volumes can be written.
	clustertest.Await(t, func(ctx context.Context) error {
		return send(ctx, http.MethodPut, "http://"+addresses["filer.port"]+"/buckets/backups/ready", "yes")
	})
	clustertest.Await(t, func(ctx context.Context) error {
		return send(ctx, http.MethodGet, "http://"+addresses["s3.port"]+"/healthz", "")
	})
	useOnly(t, "http://"+addresses["s3.port"])
	return bucket{archive{t: t, url: "s3://backups/quorate/test"}, cmd.Process}
}

func send(ctx context.Context, method, url, body string) error {
	request, err := http.NewRequestWithContext(ctx, method, url, strings.NewReader(body))
	if err != nil {
		return err
	}
	response, err := cluster.HTTPClient(nil).Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if response.StatusCode/100 != 2 {
		return fmt.Errorf("%s %s: %s: %s", method, url, response.Status, text)
	}
	return err
}

// useOnly hides the caller's own account and proxies, so that no request can leave the machine.
func useOnly(t *testing.T, endpoint string) {
	for _, variable := range os.Environ() {
		name, _, _ := strings.Cut(variable, "=")
		if upper := strings.ToUpper(name); strings.HasPrefix(upper, "AWS_") || strings.HasSuffix(upper, "_PROXY") {
			t.Setenv(name, "") // This brings it back after the test.
			require.NoError(t, os.Unsetenv(name))
		}
	}
	t.Setenv("AWS_ENDPOINT", endpoint)
	t.Setenv("AWS_ALLOW_HTTP", "true")
	t.Setenv("AWS_REGION", "us-east-1")
	t.Setenv("AWS_ACCESS_KEY_ID", accessKey)
	t.Setenv("AWS_SECRET_ACCESS_KEY", secretKey)
}

func (b bucket) pause() { require.NoError(b.t, b.server.Signal(syscall.SIGSTOP)) }

func (b bucket) resume() { require.NoError(b.t, b.server.Signal(syscall.SIGCONT)) }
