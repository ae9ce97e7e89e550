// Package limits tests `quorate limit` with stock clients: directly, and through the gateways and the proxy.
package limits

import (
	"encoding/json"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/authpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"

	"quorate/tests/compat/cluster"
	"quorate/tests/compat/cluster/clustertest"
	"quorate/tests/compat/migration/snapshot"
)

// tenants is a cluster with two users, each of which may write under its own name.
type tenants struct {
	*cluster.Cluster
	t *testing.T
}

func prepare(t *testing.T, program string, size int, settings cluster.Settings) tenants {
	t.Helper()
	settings["bcrypt-cost"] = 4
	return tenants{clustertest.Prepare(t, cluster.Config{Program: program, Size: size, Settings: settings}), t}
}

func start(t *testing.T, size int, settings cluster.Settings) tenants {
	t.Helper()
	c, ctx := prepare(t, clustertest.Programs(t).Quorate, size, settings), clustertest.Context(t)
	require.NoError(t, c.Start(ctx))
	for _, user := range []string{"shop", "blog"} {
		require.NoError(t, c.AddUser(ctx, user, cluster.Prefix(authpb.Permission_READWRITE, "/"+user+"/")))
	}
	require.NoError(t, c.EnableAuth(ctx))
	for _, m := range c.Members {
		clustertest.AwaitLog(t, m, "raised the cluster's feature level")
	}
	return c
}

func (c tenants) client(m *cluster.Member, user string) *clientv3.Client {
	c.t.Helper()
	client, err := clientv3.New(clientv3.Config{
		Endpoints: []string{m.ClientURL()}, Username: user, Password: cluster.Password(user),
		Logger: zap.NewNop(), DialOptions: []grpc.DialOption{grpc.WithNoProxy()},
	})
	require.NoError(c.t, err)
	c.t.Cleanup(func() { client.Close() })
	return client
}

// command is one of Quorate's, given as words with spaces between.
func (c tenants) command(user, words string) *exec.Cmd {
	connection := []string{
		"--endpoints=" + cluster.Endpoints(c.Running()...), "--user=" + user + ":" + cluster.Password(user),
		"--dial-timeout=60s", "--command-timeout=60s", "--keepalive-timeout=60s",
	}
	return snapshot.Command(c.t.Context(), clustertest.Programs(c.t).Quorate, slices.Concat(strings.Fields(words), connection)...)
}

func (c tenants) tryAs(user, words string) (string, error) {
	return snapshot.Run(c.command(user, words))
}

func (c tenants) run(words string) string {
	c.t.Helper()
	output, err := c.tryAs(cluster.Root, words)
	require.NoError(c.t, err)
	return output
}

// used is by "NAME MEASURE". A prefix that is being counted has no entries.
func (c tenants) used() map[string]uint64 {
	c.t.Helper()
	var rows []struct {
		Name, Measure string
		Used          *uint64
	}
	require.NoError(c.t, json.Unmarshal([]byte(c.run("limit list -w json")), &rows))
	used := map[string]uint64{}
	for _, row := range rows {
		if row.Used != nil {
			used[row.Name+" "+row.Measure] = *row.Used
		}
	}
	return used
}

// ways are the first member, and each kind of proxy in front of it.
func (c tenants) ways() []*cluster.Member {
	c.t.Helper()
	ways := []*cluster.Member{c.Members[0]}
	for _, kind := range []string{"gateway", "grpc-proxy"} {
		proxy, err := c.StartProxy(c.t.Context(), c.Members[0].Program, kind, nil, nil, c.Members[0])
		require.NoError(c.t, err)
		ways = append(ways, proxy)
	}
	return ways
}

func (c tenants) metric(m *cluster.Member, name, label string) float64 {
	c.t.Helper()
	value, err := m.Metric("/metrics", name, label)
	require.NoError(c.t, err)
	return value
}

func TestOnlyRootSetsLimitsAndNoneCanLockItOut(t *testing.T) {
	t.Parallel()
	c := start(t, 1, cluster.Settings{})
	for _, words := range []string{"limit list", "limit set --prefix /shop/ --keys 1", "limit remove --prefix /shop/"} {
		_, err := c.tryAs("shop", words)
		require.ErrorContains(t, err, "permission denied")
	}
	for words, cause := range map[string]string{
		"limit set --for-user root --writes-per-second 0": "cannot be limited",
		"limit set --for-role root --reads-per-second 0":  "cannot be limited",
		"limit set --for-user shoq --leases 1":            "user name not found",
		"limit set --for-user shop --keys 1":              "--keys is not for a user",
		"limit set --prefix /shop/":                       "at least one maximum",
		"limit set --prefix= --keys 1":                    "--prefix is empty",
		"limit set --prefix /shop/ --keys 1e3":            "expected a whole number",
		"limit set --prefix /shop/ --bytes 0.5":           "needs a unit",
		"limit set --prefix /shop/ --bytes unlimited":     "`none` lifts",
		"limit remove --for-role shop":                    "no such limit",
	} {
		_, err := c.tryAs(cluster.Root, words)
		require.ErrorContains(t, err, cause, words)
	}
	require.Empty(t, c.used())

	c.run("limit set --for-role shop --writes-per-second 0")
	root := c.client(c.Members[0], cluster.Root)
	_, err := root.UserGrantRole(t.Context(), cluster.Root, "shop")
	require.NoError(t, err)
	_, err = root.Put(t.Context(), "k", "v")
	require.NoError(t, err)
}

func TestACommandThatMayNotDoWhatWasMeantSaysSo(t *testing.T) {
	t.Parallel()
	c := start(t, 1, cluster.Settings{})
	for _, step := range [][2]string{
		{"limit set --prefix /blog/* --keys 5", "a prefix is no pattern"},
		{"limit set --prefix /blog --keys 5 --warn-only", "also covers keys such as /blog2/"},
		{"limit set --prefix /blog --keys 6", "only warned, and now refuses"},
		{"limit set --prefix /blog --keys NONE", "`quorate limit remove` ends a limit"},
		{"limit remove --prefix /blog/", "but one on prefix /blog"},
		{"limit set --prefix /blog --bytes 1MB --history-bytes none", "the history of /blog has no bound"},
		{"limit set --prefix /blog --history-bytes default", "2.0 MB"},
	} {
		output, _ := c.command(cluster.Root, step[0]).CombinedOutput()
		require.Contains(t, string(output), step[1], step[0])
	}
}
