package console

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"quorate/tests/compat/cluster"
	"quorate/tests/compat/cluster/clustertest"
	"quorate/tests/compat/console/browser"
)

const putTxn = `{"success": [{"request_put": {"key": "aw==", "value": "dg=="}}]}`

func startOne(t *testing.T) *cluster.Cluster {
	return clustertest.Start(t, cluster.Config{Program: clustertest.Programs(t).Quorate, Size: 1, Settings: cluster.Settings{"bcrypt-cost": 4}})
}

// post returns the status and the body, as "200 {...}".
func post(t *testing.T, console browser.Console, route, body string, changes ...func(*http.Request)) string {
	t.Helper()
	base, token, _ := strings.Cut(console.Address, "#token=")
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, base+"api/"+route, strings.NewReader(body))
	require.NoError(t, err)
	request.Header.Set("Authorization", "Bearer "+token)
	for _, change := range changes {
		change(request)
	}
	response, err := cluster.HTTPClient(nil).Do(request)
	require.NoError(t, err)
	defer response.Body.Close()
	require.Contains(t, response.Header.Get("Content-Security-Policy"), "default-src 'none'")
	answer, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	return fmt.Sprint(response.StatusCode, " ", string(answer))
}

func TestNothingIsChangedByAnotherSiteOrThroughAReadOnlyConsole(t *testing.T) {
	t.Parallel()
	c := startOne(t)
	console, readOnly := browser.Start(t, c, browser.Command(t, c)), browser.Start(t, c, browser.Command(t, c, "--read-only"))
	for status, change := range map[string]func(*http.Request){
		"^401": func(r *http.Request) { r.Header.Del("Authorization") },
		"^403": func(r *http.Request) { r.Header.Set("Origin", "http://site.invalid") },
		"^405": func(r *http.Request) { r.Method = http.MethodGet },
		"^421": func(r *http.Request) { r.Host = "site.invalid" },
	} {
		require.Regexp(t, status, post(t, console, "etcdserverpb.KV/Txn", putTxn, change))
	}
	for _, route := range []string{"KV/Txn", "KV/Range/../Txn", "Lease/LeaseRevoke", "Auth/UserAdd", "Auth/RoleGrantPermission"} {
		require.Regexp(t, "^403.*--read-only", post(t, readOnly, "etcdserverpb."+route, putTxn))
	}
	for _, route := range []string{"KV/Put", "KV/Compact", "KV/txn", "Cluster/MemberRemove", "Auth/Authenticate"} {
		require.Regexp(t, "^404", post(t, readOnly, "etcdserverpb."+route, `{"key": "aw=="}`))
	}
	for _, route := range []string{"tree", "counts", "diff", "leases", "top", "etcdserverpb.KV/Range"} {
		require.Regexp(t, "^400", post(t, console, route, `{"prefix": "?", "id": "?", "key": "?"}`))
	}
	found, err := pb.NewKVClient(c.Members[0].Conn()).Range(t.Context(), &pb.RangeRequest{Key: []byte("k")})
	require.NoError(t, err)
	require.EqualValues(t, 1, found.Header.Revision)
	require.Regexp(t, "^200.*succeeded", post(t, console, "etcdserverpb.KV/Txn", putTxn))
}

func TestItLogsInAgainAfterAMemberHasForgottenItsToken(t *testing.T) {
	t.Parallel()
	c := startOne(t)
	require.NoError(t, c.EnableAuth(t.Context()))
	console := browser.Start(t, c, browser.Command(t, c))
	require.NoError(t, c.Restart(t.Context(), syscall.SIGTERM))
	clustertest.Await(t, func(context.Context) error {
		if answer := post(t, console, "etcdserverpb.KV/Txn", putTxn); !strings.HasPrefix(answer, "200") {
			return fmt.Errorf("%s", answer)
		}
		return nil
	})
}

func TestAStartThatCannotWorkNamesItsCause(t *testing.T) {
	t.Parallel()
	c := startOne(t)
	require.NoError(t, c.EnableAuth(t.Context()))
	for flags, cause := range map[string]string{
		"--listen=0.0.0.0:0":                       "needs TLS",
		"--listen=" + c.Members[0].ClientAddress(): "cannot listen",
		"--listen-cert=none --listen-key=none":     "No such file",
		"--jaeger-url=javascript:1":                "begins with http",
		"--user=root:wrong":                        "invalid user ID or password",
	} {
		output, err := browser.Command(t, c, strings.Fields(flags)...).CombinedOutput()
		require.Error(t, err, flags)
		require.Contains(t, string(output), cause)
	}
}
