// Package curl tests the JSON gateway with curl, as a shell script would use it.
package curl

import (
	"encoding/json"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"quorate/tests/compat/cluster"
	"quorate/tests/compat/cluster/clustertest"
)

// In base64, Zm9v is foo, YmFy is bar and YmF6 is baz.

func TestKeysLeasesAndAWatchWorkAcrossALeaderChange(t *testing.T) {
	t.Parallel()
	c := clustertest.StartThree(t)
	m := c.Members[0]
	if m == clustertest.Leader(t, c) {
		m = c.Members[1]
	}
	watch := clustertest.StartProcess(t, curl(t, m, "/v3/watch", "--no-buffer", "--data", `{"create_request":{"key":"Zm9v"}}`))
	expectResult(t, watch, `{"created":true}`)

	expectReply(t, m, "/v3/lease/grant", `{"ID":7,"TTL":600}`, `{"ID":"7","TTL":"600"}`)
	expectReply(t, m, "/v3/kv/put", `{"key":"Zm9v","value":"YmFy","lease":7}`, `{}`)
	const stored = `{"key":"Zm9v","value":"YmFy","create_revision":"2","mod_revision":"2","version":"1","lease":"7"}`
	expectResult(t, watch, `{"events":[{"kv":`+stored+`}]}`)

	clustertest.KillLeader(t, c)
	for _, survivor := range c.Running() {
		expectReply(t, survivor, "/v3beta/kv/range", `{"key":"Zm9v"}`, `{"count":"1","kvs":[`+stored+`]}`)
	}
	keepAlive := clustertest.StartProcess(t, curl(t, m, "/v3/lease/keepalive", "--data", `{"ID":7}`))
	expectResult(t, keepAlive, `{"ID":"7","TTL":"600"}`)
	keepAlive.ExpectSuccess()
	expectReply(t, m, "/v3/kv/txn", `{"compare":[{"key":"Zm9v","target":"VALUE","value":"YmFy"}]}`, `{"succeeded":true}`)
	expectReply(t, m, "/v3/lease/revoke", `{"ID":7}`, `{}`)
	expectResult(t, watch, `{"events":[{"type":"DELETE","kv":{"key":"Zm9v","mod_revision":"3"}}]}`)
}

func TestARefusalHasAnHTTPStatusAndAReason(t *testing.T) {
	t.Parallel()
	m := clustertest.StartThree(t).Members[0]
	request := curl(t, m, "/v3/kv/put", "--data", `{"key":"Zm9v","value":"YmF6","lease":7}`, "--write-out", "%{stderr}%{http_code}")
	var status strings.Builder
	request.Stderr = &status
	body, err := request.Output()
	require.NoError(t, err)
	require.Equal(t, "404", status.String())
	require.JSONEq(t, `{"code":5,"message":"etcdserver: requested lease not found"}`, string(body))
}

// curl ignores the caller's configuration file and proxies.
func curl(t *testing.T, m *cluster.Member, path string, args ...string) *exec.Cmd {
	args = append([]string{"--disable", "--noproxy", "*", "--silent", "--show-error", m.ClientURL() + path}, args...)
	return cluster.Confine(exec.CommandContext(clustertest.Context(t), "curl", args...))
}

func expectReply(t *testing.T, m *cluster.Member, path, request, want string) {
	t.Helper()
	reply, err := curl(t, m, path, "--data", request).CombinedOutput()
	require.NoError(t, err, "%s", reply)
	expectBesidesHeader(t, reply, want)
}

func expectResult(t *testing.T, stream *clustertest.Process, want string) {
	t.Helper()
	var chunk struct{ Result json.RawMessage }
	require.NoError(t, json.Unmarshal([]byte(stream.Line()), &chunk))
	expectBesidesHeader(t, chunk.Result, want)
}

func expectBesidesHeader(t *testing.T, reply []byte, want string) {
	t.Helper()
	var fields map[string]any
	require.NoError(t, json.Unmarshal(reply, &fields), "%s", reply)
	require.Contains(t, fields, "header")
	delete(fields, "header")
	rest, err := json.Marshal(fields)
	require.NoError(t, err)
	require.JSONEq(t, want, string(rest))
}
