// Package standby moves live clusters to Quorate and back, and tests the standby in between.
package standby

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/authpb"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"

	"quorate/tests/compat/cluster"
	"quorate/tests/compat/cluster/clustertest"
	"quorate/tests/compat/cluster/history"
	"quorate/tests/compat/cluster/move"
	"quorate/tests/compat/migration/snapshot"
)

// app is the user who may read and write under history.Prefix.
const app = "app"

// A setup describes the clusters of one test. By default each has one member, and the source is etcd 3.7.
type setup struct {
	size int
	// olderEtcd is the version of the source and of the target.
	olderEtcd   string
	fromQuorate bool
	hasAuth     bool
	protection  cluster.Protection
}

func (s setup) String() string {
	source := "etcd " + cmp.Or(s.olderEtcd, "3.7")
	if s.fromQuorate {
		source = "Quorate"
	}
	return fmt.Sprintf("%s,auth=%v,tls=%v", source, s.hasAuth, s.protection != cluster.Plain)
}

// A fixture is a source, its standby, and later the target that the standby goes back to.
type fixture struct {
	setup
	t                       *testing.T
	ctx                     context.Context
	programs                cluster.Programs
	source, standby, target *cluster.Cluster
	// fed is a connection to the target, for writers that run beside the test.
	fed atomic.Pointer[grpc.ClientConn]
}

// prepare starts the source, and only prepares the standby.
func prepare(t *testing.T, s setup) *fixture {
	t.Helper()
	// A move has many steps, each of which may take its own patience.
	ctx, cancel := context.WithTimeout(t.Context(), 10*cluster.Patience)
	t.Cleanup(cancel)
	f := &fixture{setup: s, t: t, ctx: ctx, programs: clustertest.Programs(t)}
	if s.olderEtcd != "" {
		f.programs.Etcd = filepath.Join(filepath.Dir(f.programs.Etcd), "etcd-"+s.olderEtcd, "etcd")
	}
	program := f.programs.Etcd
	if s.fromQuorate {
		program = f.programs.Quorate
	}
	f.source, f.standby = clustertest.Start(t, f.config(program)), clustertest.Prepare(t, f.config(f.programs.Quorate))
	if s.hasAuth {
		require.NoError(t, f.source.AddUser(f.ctx, app, cluster.Prefix(authpb.Permission_READWRITE, history.Prefix)))
		require.NoError(t, f.source.EnableAuth(f.ctx))
	}
	return f
}

func (f *fixture) config(program string) cluster.Config {
	return cluster.Config{
		Program: program, Size: max(1, f.size), ClientPort: f.protection, PeerPort: f.protection, Settings: cluster.Settings{"bcrypt-cost": 4},
	}
}

// follow starts the standby, which reaches the source at these URLs if there are any.
func (f *fixture) follow(urls ...string) *fixture {
	f.t.Helper()
	require.NoError(f.t, move.StartStandby(f.ctx, f.standby, f.source, urls...))
	return f
}

// restoreTarget gives the target the source's authority, which the standby's members trust.
func (f *fixture) restoreTarget() {
	f.t.Helper()
	config := f.config(f.programs.Etcd)
	config.Authority = f.source.Authority
	f.target = clustertest.Prepare(f.t, config)
	require.NoError(f.t, move.RestoreTarget(f.ctx, f.programs, f.target, f.standby, f.olderEtcd))
	f.fed.Store(f.target.Members[0].Conn())
}

// restoreSource replaces the source's data with a backup, and keeps its addresses and ids.
func (f *fixture) restoreSource(file string) {
	f.t.Helper()
	for _, m := range f.source.Members {
		clustertest.Kill(f.t, m)
		require.NoError(f.t, os.RemoveAll(m.DataDir()))
	}
	require.NoError(f.t, snapshot.Restore(f.ctx, f.programs, f.source, file))
}

func kv(c *cluster.Cluster) pb.KVClient        { return pb.NewKVClient(c.Running()[0].Conn()) }
func leases(c *cluster.Cluster) pb.LeaseClient { return pb.NewLeaseClient(c.Running()[0].Conn()) }
func auth(c *cluster.Cluster) pb.AuthClient    { return pb.NewAuthClient(c.Running()[0].Conn()) }
func maintenance(c *cluster.Cluster) pb.MaintenanceClient {
	return pb.NewMaintenanceClient(c.Running()[0].Conn())
}

// put returns the revision of the write.
func (f *fixture) put(c *cluster.Cluster, key, value string, lease int64) int64 {
	f.t.Helper()
	reply, err := kv(c).Put(f.ctx, &pb.PutRequest{Key: []byte(key), Value: []byte(value), Lease: lease})
	require.NoError(f.t, err)
	return reply.Header.Revision
}

// get returns "" for a key that is absent.
func (f *fixture) get(c *cluster.Cluster, key string) string {
	f.t.Helper()
	reply, err := kv(c).Range(f.ctx, &pb.RangeRequest{Key: []byte(key)})
	require.NoError(f.t, err)
	if len(reply.Kvs) == 0 {
		return ""
	}
	return string(reply.Kvs[0].Value)
}

func (f *fixture) deletePrefix(c *cluster.Cluster, prefix string) *pb.DeleteRangeResponse {
	f.t.Helper()
	keys := cluster.Prefix(authpb.Permission_WRITE, prefix)
	reply, err := kv(c).DeleteRange(f.ctx, &pb.DeleteRangeRequest{Key: keys.Key, RangeEnd: keys.RangeEnd})
	require.NoError(f.t, err)
	return reply
}

// putMany writes numbered keys, a hundred to a revision.
func (f *fixture) putMany(c *cluster.Cluster, prefix string, count, valueBytes int, lease int64) {
	f.t.Helper()
	for first := 0; first < count; first += 100 {
		txn := &pb.TxnRequest{}
		for n := first; n < min(count, first+100); n++ {
			put := &pb.PutRequest{Key: fmt.Appendf(nil, "%s%06d", prefix, n), Value: make([]byte, valueBytes), Lease: lease}
			txn.Success = append(txn.Success, &pb.RequestOp{Request: &pb.RequestOp_RequestPut{RequestPut: put}})
		}
		_, err := kv(c).Txn(f.ctx, txn)
		require.NoError(f.t, err)
	}
}

func (f *fixture) grant(c *cluster.Cluster, seconds int64) int64 {
	f.t.Helper()
	reply, err := leases(c).LeaseGrant(f.ctx, &pb.LeaseGrantRequest{TTL: seconds})
	require.NoError(f.t, err)
	return reply.ID
}

func (f *fixture) revoke(c *cluster.Cluster, lease int64) {
	f.t.Helper()
	_, err := leases(c).LeaseRevoke(f.ctx, &pb.LeaseRevokeRequest{ID: lease})
	require.NoError(f.t, err)
}

func (f *fixture) compact(c *cluster.Cluster, revision int64) {
	f.t.Helper()
	_, err := kv(c).Compact(f.ctx, &pb.CompactionRequest{Revision: revision, Physical: true})
	require.NoError(f.t, err)
}

// isFenced tells whether a cluster has the CORRUPT alarm.
func isFenced(ctx context.Context, c *cluster.Cluster) (bool, error) {
	reply, err := maintenance(c).Alarm(ctx, &pb.AlarmRequest{Action: pb.AlarmRequest_GET})
	for _, alarm := range reply.GetAlarms() {
		if alarm.Alarm == pb.AlarmType_CORRUPT {
			return true, nil
		}
	}
	return false, err
}

func (f *fixture) requireFenced(c *cluster.Cluster, want bool) {
	f.t.Helper()
	fenced, err := isFenced(f.ctx, c)
	require.NoError(f.t, err)
	require.Equal(f.t, want, fenced, "whether there is a CORRUPT alarm")
}

func (f *fixture) status() move.Status {
	f.t.Helper()
	status, err := move.StatusOf(f.ctx, f.standby)
	require.NoError(f.t, err)
	return status
}
