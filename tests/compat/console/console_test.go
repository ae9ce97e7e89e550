// Package console tests `quorate console`: its pages in Chromium, and its server over HTTP.
package console

import (
	"testing"

	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/authpb"

	"quorate/tests/compat/cluster"
	"quorate/tests/compat/cluster/clustertest"
	"quorate/tests/compat/console/browser"
)

var pages = []string{"cluster", "keys", "space", "activity", "leases", "access"}

func startWithAuth(t *testing.T, config cluster.Config) *cluster.Cluster {
	config.Size, config.Settings["bcrypt-cost"] = 3, 4
	// Chromium takes all the processors while it starts, and no job expects an election.
	config.Settings["election-timeout"] = 2500
	c := clustertest.Start(t, config)
	require.NoError(t, c.AddUser(t.Context(), "shop", cluster.Prefix(authpb.Permission_READ, "/shop/")))
	require.NoError(t, c.EnableAuth(t.Context()))
	return c
}

func TestEveryPageDoesItsJobsOverMutualTLS(t *testing.T) {
	c := startWithAuth(t, cluster.Config{Program: clustertest.Programs(t).Quorate, ClientPort: cluster.MutualTLS, Settings: cluster.Settings{
		"enable-distributed-tracing": true, "distributed-tracing-sampling-rate": 1_000_000, "distributed-tracing-address": clustertest.Loopback(t),
	}})
	for _, m := range c.Members {
		clustertest.AwaitLog(t, m, "raised the cluster's feature level")
	}
	root := browser.Start(t, c, browser.Command(t, c, "--jaeger-url=http://jaeger.invalid/"))
	root.Run(pages...)

	shop, err := c.IssueClient("shop")
	require.NoError(t, err)
	own, err := c.Authority.Issue(c.Members[0].Profile()).Write(t.TempDir(), "console")
	require.NoError(t, err)
	restricted := browser.Command(t, c, "--read-only", "--cert="+shop.Cert, "--key="+shop.Key, "--listen-cert="+own.Cert, "--listen-key="+own.Key)
	restricted.Env = append(restricted.Env, "ETCDCTL_USER=")
	browser.Start(t, c, restricted).Run("restricted")

	root.Run("outage")
}

func TestEveryPageShowsWhatEtcdAllows(t *testing.T) {
	c := startWithAuth(t, cluster.Config{Program: clustertest.Programs(t).Etcd, Settings: cluster.Settings{}})
	browser.Start(t, c, browser.Command(t, c)).Run(pages...)
	browser.Start(t, c, browser.Command(t, c, "--read-only", "--user=shop:"+cluster.Password("shop"))).Run("restricted")
}

func TestAStandbyAndARefusalAreShownAsSuch(t *testing.T) {
	source := startOne(t)
	standby := clustertest.Start(t, cluster.Config{Program: clustertest.Programs(t).Quorate, Size: 1, Settings: cluster.Settings{"standby-of": source.Members[0].ClientURL()}})
	browser.Start(t, standby, browser.Command(t, standby)).Run("standby")
	browser.Start(t, source, browser.Command(t, source)).Run("refused")
}
