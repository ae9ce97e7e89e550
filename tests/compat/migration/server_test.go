// Package migration moves data between etcd and Quorate with their own tools, and tests the upkeep
// of a member: backups, compaction, defragmentation and the quota.
package migration

import (
	"context"
	"errors"
	"maps"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"quorate/tests/compat/cluster"
	"quorate/tests/compat/cluster/clustertest"
	"quorate/tests/compat/migration/snapshot"
)

// A server is a member of etcd or of Quorate, and the test that it fails.
type server struct {
	*cluster.Member
	t       *testing.T
	cluster *cluster.Cluster
}

func etcd(t *testing.T) string    { return clustertest.Programs(t).Etcd }
func quorate(t *testing.T) string { return clustertest.Programs(t).Quorate }

// prepare makes a cluster of one, which has nobody to lose an election to and so can hold it soon.
func prepare(t *testing.T, program string, more ...cluster.Settings) server {
	t.Helper()
	settings := cluster.Settings{"bcrypt-cost": 4, "heartbeat-interval": 10, "election-timeout": 100}
	for _, extra := range more {
		maps.Copy(settings, extra)
	}
	return firstOf(t, clustertest.Prepare(t, cluster.Config{Program: program, Size: 1, Settings: settings}))
}

func firstOf(t *testing.T, c *cluster.Cluster) server { return server{c.Members[0], t, c} }

func (s server) start() server {
	s.t.Helper()
	require.NoError(s.t, s.cluster.Start(s.t.Context()))
	return s
}

func (s server) startFrom(file string, flags ...string) server {
	s.t.Helper()
	require.NoError(s.t, snapshot.Restore(clustertest.Context(s.t), clustertest.Programs(s.t), s.cluster, file, flags...))
	return s
}

func (s server) save() string {
	s.t.Helper()
	file := filepath.Join(s.t.TempDir(), "backup.db")
	require.NoError(s.t, snapshot.Save(clustertest.Context(s.t), clustertest.Programs(s.t), s.Member, file))
	return file
}

// moveTo leaves s running.
func (s server) moveTo(program string) server {
	s.t.Helper()
	return prepare(s.t, program).startFrom(s.save())
}

func (s server) kv() pb.KVClient                   { return pb.NewKVClient(s.Conn()) }
func (s server) maintenance() pb.MaintenanceClient { return pb.NewMaintenanceClient(s.Conn()) }
func (s server) database() string                  { return filepath.Join(s.DataDir(), "member", "snap", "db") }

// asRoot is a context for calls that may do anything, whether authentication is on or not.
func (s server) asRoot() context.Context {
	s.t.Helper()
	ctx := clustertest.Context(s.t)
	token, err := cluster.LogIn(ctx, s.Conn(), cluster.Root, cluster.Password(cluster.Root))
	if !errors.Is(err, rpctypes.ErrGRPCAuthNotEnabled) {
		require.NoError(s.t, err)
	}
	return cluster.WithToken(ctx, token)
}

func (s server) status() *pb.StatusResponse {
	s.t.Helper()
	status, err := s.maintenance().Status(s.asRoot(), &pb.StatusRequest{})
	require.NoError(s.t, err)
	return status
}

func (s server) revision() int64 {
	s.t.Helper()
	reply, err := s.kv().Range(s.asRoot(), &pb.RangeRequest{Key: []byte("absent")})
	require.NoError(s.t, err)
	return reply.Header.Revision
}

func (s server) etcdctlCommand(args ...string) *exec.Cmd {
	target := []string{"--endpoints=" + s.ClientURL(), "--command-timeout=" + cluster.Patience.String(), "--dial-timeout=" + cluster.Patience.String()}
	login := "--user=" + cluster.Root + ":" + cluster.Password(cluster.Root)
	return snapshot.Command(clustertest.Context(s.t), clustertest.Programs(s.t).Etcdctl, append(append(target, login), args...)...)
}

func (s server) etcdctl(args ...string) string {
	s.t.Helper()
	output, err := snapshot.Run(s.etcdctlCommand(args...))
	require.NoError(s.t, err)
	return output
}
