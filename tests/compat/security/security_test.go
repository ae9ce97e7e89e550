// Package security tests authentication, roles and TLS against real processes.
//
// Who may call what is in rpc_rows_test.go, and is compared with etcd. The other files take one
// subject each. This one starts their members.
package security

import (
	"maps"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/authpb"

	"quorate/tests/compat/certs"
	"quorate/tests/compat/cluster"
	"quorate/tests/compat/cluster/clustertest"
)

// A server is a member, with its cluster and its test.
type server struct {
	*cluster.Member
	*testing.T
	cluster *cluster.Cluster
}

// prepare returns the first member, not yet started. By default it is Quorate, and alone.
func prepare(t *testing.T, config cluster.Config) server {
	t.Helper()
	if config.Program == "" {
		config.Program = clustertest.Programs(t).Quorate
	}
	settings := cluster.Settings{"bcrypt-cost": 4}
	if config.Size = max(config.Size, 1); config.Size == 1 {
		// A sole member starts sooner with a short timeout, and nobody can depose it.
		settings["heartbeat-interval"], settings["election-timeout"] = 10, 100
	}
	maps.Copy(settings, config.Settings)
	config.Settings = settings
	c := clustertest.Prepare(t, config)
	return server{c.Members[0], t, c}
}

// start runs every member of the cluster.
func (s server) start() server {
	s.Helper()
	require.NoError(s, s.cluster.Start(s.Context()))
	return s
}

// alice may read and write ownKey, and not foreignKey.
const (
	alice      = "alice"
	ownKey     = "own/key"
	foreignKey = "foreign/key"
)

var ownPrefix = cluster.Prefix(authpb.Permission_READWRITE, "own/")

// startWithAuth runs the cluster with root and alice.
func (s server) startWithAuth() server {
	s.Helper()
	s.start()
	require.NoError(s, s.cluster.AddUser(s.Context(), alice, ownPrefix))
	require.NoError(s, s.cluster.EnableAuth(s.Context()))
	return s
}

// all lists the cluster's members.
func (s server) all() []server {
	var all []server
	for _, m := range s.cluster.Members {
		all = append(all, server{m, s.T, s.cluster})
	}
	return all
}

// in is the same member in a subtest.
func (s server) in(t *testing.T) server { return server{s.Member, t, s.cluster} }

func (s server) leaderAndFollower() (leader, follower server) {
	s.Helper()
	all, m := s.all(), clustertest.Leader(s.T, s.cluster)
	i := slices.Index(s.cluster.Members, m)
	return all[i], all[(i+1)%len(all)]
}

// write puts a file in the member's directory, and returns its path.
func (s server) write(name string, contents []byte) string {
	s.Helper()
	path := filepath.Join(s.Dir(), name)
	s.replace(path, contents)
	return path
}

func (s server) replace(path string, contents []byte) {
	s.Helper()
	require.NoError(s, certs.Replace(path, contents))
}

// onBoth runs a test on etcd too, which shows that what it expects is what etcd does.
func onBoth(t *testing.T, test func(t *testing.T, program string)) {
	t.Parallel()
	programs := clustertest.Programs(t)
	t.Run("etcd", func(t *testing.T) { test(t, programs.Etcd) })
	t.Run("Quorate", func(t *testing.T) { test(t, programs.Quorate) })
}

// awaitLog checks nothing on etcd, whose wording is its own.
func (s server) awaitLog(parts ...string) {
	s.Helper()
	if !s.cluster.IsEtcd() {
		clustertest.AwaitLog(s.T, s.Member, parts...)
	}
}

func (s server) expectNoStart(parts ...string) {
	s.Helper()
	require.NoError(s, s.Start())
	clustertest.ExpectFailure(s.T, s.Member, parts...)
}
