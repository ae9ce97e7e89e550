// Package operations tests what an operator's tools see: settings, metrics, probes, profiles and
// traces.
package operations

import (
	"io"
	"net/http"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"quorate/tests/compat/cluster"
	"quorate/tests/compat/cluster/clustertest"
)

func get(t *testing.T, m *cluster.Member, path string) (int, string) {
	t.Helper()
	request, err := http.NewRequestWithContext(clustertest.Context(t), http.MethodGet, m.ClientURL()+path, nil)
	require.NoError(t, err)
	response, err := cluster.HTTPClient(m.TLS).Do(request)
	require.NoError(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	return response.StatusCode, string(body)
}

// run returns all that a program prints, and whether it succeeded.
func run(t *testing.T, program string, args ...string) (string, bool) {
	t.Helper()
	output, err := cluster.Confine(exec.CommandContext(clustertest.Context(t), program, args...)).CombinedOutput()
	if err != nil {
		require.IsType(t, &exec.ExitError{}, err)
	}
	return string(output), err == nil
}

func put(t *testing.T, m *cluster.Member) {
	t.Helper()
	_, err := pb.NewKVClient(m.Conn()).Put(clustertest.Context(t), &pb.PutRequest{Key: []byte("k"), Value: []byte("v")})
	require.NoError(t, err)
}

func raiseAlarm(t *testing.T, m *cluster.Member, alarm pb.AlarmType) {
	t.Helper()
	request := &pb.AlarmRequest{Action: pb.AlarmRequest_ACTIVATE, MemberID: 1, Alarm: alarm}
	_, err := pb.NewMaintenanceClient(m.Conn()).Alarm(clustertest.Context(t), request)
	require.NoError(t, err)
}
