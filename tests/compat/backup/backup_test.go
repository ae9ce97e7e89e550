// Package backup tests the continuous backup, the restore of any moment of it, and undo.
package backup

import (
	"context"
	"maps"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"

	"quorate/tests/compat/cluster"
	"quorate/tests/compat/cluster/clustertest"
)

// A server is a cluster as one test calls it. Each call must succeed.
type server struct {
	*cluster.Cluster
	t *testing.T
}

// prepare starts no member. The URL may be empty.
func prepare(t *testing.T, size int, url string, more cluster.Settings) server {
	t.Helper()
	settings := cluster.Settings{"bcrypt-cost": 4}
	if url != "" {
		settings["backup-url"], settings["backup-interval"] = url, "100ms"
	}
	maps.Copy(settings, more)
	return server{clustertest.Prepare(t, cluster.Config{Program: clustertest.Programs(t).Quorate, Size: size, Settings: settings}), t}
}

// start runs one member, which has no continuous backup.
func start(t *testing.T) server {
	t.Helper()
	return prepare(t, 1, "", nil).started()
}

// startSaving runs one member, and returns once its first full backup is saved.
func startSaving(t *testing.T, more cluster.Settings) (server, archive) {
	t.Helper()
	a := newDirectory(t)
	s := prepare(t, 1, a.url, more).started()
	a.awaitSaved(1)
	return s, a
}

func startEtcd(t *testing.T) server {
	t.Helper()
	return server{clustertest.Start(t, cluster.Config{Program: clustertest.Programs(t).Etcd, Size: 1}), t}
}

func (s server) started() server {
	s.t.Helper()
	require.NoError(s.t, s.Start(s.t.Context()))
	return s
}

func (s server) kv() pb.KVClient { return pb.NewKVClient(s.Running()[0].Conn()) }

func (s server) put(key, value string) int64 {
	s.t.Helper()
	return s.putLeased(key, value, 0)
}

func (s server) putLeased(key, value string, lease int64) int64 {
	s.t.Helper()
	reply, err := s.kv().Put(s.t.Context(), &pb.PutRequest{Key: []byte(key), Value: []byte(value), Lease: lease})
	require.NoError(s.t, err)
	return reply.Header.Revision
}

func endOf(prefix string) []byte { return cluster.Prefix(0, prefix).RangeEnd }

func (s server) deletePrefix(prefix string) int64 {
	s.t.Helper()
	reply, err := s.kv().DeleteRange(s.t.Context(), &pb.DeleteRangeRequest{Key: []byte(prefix), RangeEnd: endOf(prefix)})
	require.NoError(s.t, err)
	return reply.Header.Revision
}

func (s server) compact(revision int64) {
	s.t.Helper()
	_, err := s.kv().Compact(s.t.Context(), &pb.CompactionRequest{Revision: revision, Physical: true})
	require.NoError(s.t, err)
}

func (s server) list(prefix string) []*mvccpb.KeyValue {
	s.t.Helper()
	reply, err := s.kv().Range(s.t.Context(), &pb.RangeRequest{Key: []byte(prefix), RangeEnd: endOf(prefix)})
	require.NoError(s.t, err)
	return reply.Kvs
}

func (s server) values(prefix string) map[string]string {
	s.t.Helper()
	values := map[string]string{}
	for _, kv := range s.list(prefix) {
		values[string(kv.Key)] = string(kv.Value)
	}
	return values
}

func (s server) leasesOfKeys(prefix string) map[string]int64 {
	s.t.Helper()
	leases := map[string]int64{}
	for _, kv := range s.list(prefix) {
		leases[string(kv.Key)] = kv.Lease
	}
	return leases
}

func (s server) revision() int64 {
	s.t.Helper()
	reply, err := s.kv().Range(s.t.Context(), &pb.RangeRequest{Key: []byte("absent")})
	require.NoError(s.t, err)
	return reply.Header.Revision
}

// No test lasts as long as this lease.
const longTTL = 3600

func (s server) grant() int64 {
	s.t.Helper()
	reply, err := pb.NewLeaseClient(s.Running()[0].Conn()).LeaseGrant(s.t.Context(), &pb.LeaseGrantRequest{TTL: longTTL})
	require.NoError(s.t, err)
	return reply.ID
}

func (s server) revoke(lease int64) {
	s.t.Helper()
	_, err := pb.NewLeaseClient(s.Running()[0].Conn()).LeaseRevoke(s.t.Context(), &pb.LeaseRevokeRequest{ID: lease})
	require.NoError(s.t, err)
}

// A hash is HashKV's answer, as `quorate hashkv` prints it.
type hash struct {
	Hash                          uint32
	HashRevision, CompactRevision int64
}

// hashAt is the hash of that moment only if there has been no compaction since.
func (s server) hashAt(revision int64) hash {
	s.t.Helper()
	var reply *pb.HashKVResponse
	clustertest.Await(s.t, func(ctx context.Context) (err error) {
		reply, err = pb.NewMaintenanceClient(s.Running()[0].Conn()).HashKV(ctx, &pb.HashKVRequest{Revision: revision})
		return err
	})
	return hash{reply.Hash, reply.HashRevision, reply.CompactRevision}
}

func (s server) metric(name string) float64 {
	s.t.Helper()
	value, err := s.Running()[0].Metric("/metrics", name, "")
	require.NoError(s.t, err)
	return value
}

// timeBetweenWrites is later than every write so far, and earlier than the next, in whole milliseconds.
func timeBetweenWrites() time.Time {
	between := time.Now().Truncate(time.Millisecond).Add(time.Millisecond)
	time.Sleep(time.Until(between.Add(time.Millisecond)))
	return between
}
