//go:build slow

package operations

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"quorate/tests/compat/cluster"
	"quorate/tests/compat/cluster/clustertest"
	"quorate/tests/compat/cluster/writeload"
)

const monitoring = "../../../config/monitoring/"

func debians(t *testing.T, program string) string {
	return filepath.Join(clustertest.Programs(t).Installed, "prometheus", "usr", "bin", program)
}

func fetchJSON(ctx context.Context, address string, into any) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return err
	}
	response, err := cluster.HTTPClient(nil).Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	return json.NewDecoder(response.Body).Decode(into)
}

func TestPromtoolPassesTheAlertRules(t *testing.T) {
	output, passed := run(t, debians(t, "promtool"), "test", "rules", monitoring+"alerts_test.yaml")
	require.True(t, passed, output)
}

func refuseOnePut(t *testing.T, program string, m *cluster.Member) {
	clustertest.AwaitLog(t, m, "raised the cluster's feature level")
	output, passed := run(t, program, "limit", "set", "--prefix=/full/", "--bytes=1", "--endpoints", m.ClientURL(),
		"--cacert", m.ClientFiles.CA, "--cert", m.ClientFiles.Cert, "--key", m.ClientFiles.Key)
	require.True(t, passed, output)
	_, err := pb.NewKVClient(m.Conn()).Put(t.Context(), &pb.PutRequest{Key: []byte("/full/key")})
	require.ErrorContains(t, err, "limit exceeded")
}

func TestEveryPanelHasDataWhenPrometheusScrapesOverMutualTLS(t *testing.T) {
	program, key := clustertest.Programs(t).Quorate, filepath.Join(t.TempDir(), "key")
	require.NoError(t, os.WriteFile(key, []byte(strings.Repeat("key0", 10)+"ke0="), 0o600))
	settings := cluster.Settings{"backup-url": "file://" + t.TempDir(), "encryption-key-file": key}
	c := clustertest.Start(t, cluster.Config{Program: program, Size: 3, ClientPort: cluster.MutualTLS, PeerPort: cluster.MutualTLS, Settings: settings})
	writeload.Start(t, writeload.Through(c.Members[0].Conn()))
	refuseOnePut(t, program, c.Members[0])
	sample, err := os.ReadFile(monitoring + "prometheus.yaml")
	require.NoError(t, err)
	rules, err := filepath.Abs(monitoring + "alerts.yaml")
	require.NoError(t, err)
	files, dir, address := c.Members[0].ClientFiles, t.TempDir(), clustertest.Loopback(t)
	changes := []string{
		"15s", "1s", "alerts.yaml", rules, "/etc/prometheus/quorate/ca.crt", files.CA,
		"/etc/prometheus/quorate/client.crt", files.Cert, "/etc/prometheus/quorate/client.key", files.Key,
	}
	for n, m := range c.Members {
		changes = append(changes, fmt.Sprintf("10.0.0.%d:2379", n+1), m.ClientAddress())
	}
	config := strings.NewReplacer(changes...).Replace(string(sample))
	require.NotContains(t, config, "10.0.0.")
	require.NoError(t, os.WriteFile(filepath.Join(dir, "config.yaml"), []byte(config), 0o600))
	clustertest.StartProcess(t, cluster.Confine(exec.Command(debians(t, "prometheus"),
		"--config.file="+filepath.Join(dir, "config.yaml"), "--storage.tsdb.path="+dir, "--web.listen-address="+address)))

	var dashboard struct {
		Panels []struct {
			Title   string
			Targets []struct{ Expr string }
		}
	}
	text, err := os.ReadFile(monitoring + "dashboard.json")
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal([]byte(strings.NewReplacer("$job", "quorate", "$__rate_interval", "1m").Replace(string(text))), &dashboard))
	require.NotEmpty(t, dashboard.Panels)
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			clustertest.Await(t, func(ctx context.Context) error {
				var reply struct {
					Error string
					Data  struct{ Result []struct{ Value [2]any } }
				}
				err := fetchJSON(ctx, "http://"+address+"/api/v1/query?query="+url.QueryEscape(target.Expr), &reply)
				for _, series := range reply.Data.Result {
					if series.Value[1] != "NaN" {
						return nil
					}
				}
				return fmt.Errorf("%s has no data for %s: %v %s", panel.Title, target.Expr, err, reply.Error)
			})
		}
	}
}
