package clustertest

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"quorate/tests/compat/cluster"
)

const jaegerConfig = `
service:
  extensions: [jaeger_storage, jaeger_query]
  pipelines:
    traces: {receivers: [otlp], exporters: [jaeger_storage_exporter]}
  telemetry:
    metrics: {level: none}
extensions:
  jaeger_storage:
    backends:
      store: {memory: {max_traces: 1000}}
  jaeger_query:
    storage: {traces: store}
    http: {endpoint: %q}
    grpc: {endpoint: %q}
receivers:
  otlp:
    protocols:
      grpc: {endpoint: %q}
exporters:
  jaeger_storage_exporter: {trace_storage: store}
`

// StartJaeger returns the addresses for spans and for queries. Only `tests/compat/run --all` installs it.
func StartJaeger(t *testing.T) (otlp, query string) {
	otlp, query, file := Loopback(t), Loopback(t), filepath.Join(t.TempDir(), "jaeger.yaml")
	require.NoError(t, os.WriteFile(file, fmt.Appendf(nil, jaegerConfig, query, Loopback(t), otlp), 0o600))
	cmd := cluster.Confine(exec.Command(filepath.Join(Programs(t).Installed, "jaeger", "jaeger"), "--config="+file))
	// Otherwise it sends traces of its own to the default port.
	cmd.Env = append(cmd.Env, "OTEL_TRACES_SAMPLER=always_off")
	StartProcess(t, cmd)
	Await(t, func(context.Context) error {
		connection, err := net.Dial("tcp", otlp)
		if err != nil {
			return err
		}
		return connection.Close()
	})
	return otlp, query
}
