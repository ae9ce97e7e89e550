package datadir

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"quorate/tests/compat/cluster"
	"quorate/tests/compat/cluster/clustertest"
)

// Each archive is what `make-fixture` left with the first release of its format. None is ever remade.
func TestADataDirectoryOfEveryReleasedFormatOpensWhole(t *testing.T) {
	archives, err := filepath.Glob("testdata/format-*.tar.gz")
	require.NoError(t, err)
	require.NotEmpty(t, archives)
	for _, archive := range archives {
		c := clustertest.Prepare(t, cluster.Config{Program: clustertest.Programs(t).Quorate, Size: 1})
		m, ctx := c.Members[0], clustertest.Context(t)
		require.NoError(t, exec.Command("tar", "--extract", "--no-same-owner", "--file", archive, "--directory", m.Dir()).Run())
		require.NoError(t, c.Start(ctx))
		token, err := cluster.LogIn(ctx, m.Conn(), "app", "secret")
		require.NoError(t, err)
		ctx, kv := cluster.WithToken(ctx, token), pb.NewKVClient(m.Conn())
		at := func(revision int64) (found []string, err error) {
			all, err := kv.Range(ctx, &pb.RangeRequest{Key: []byte("app/"), RangeEnd: []byte("app0"), Revision: revision})
			for _, kv := range all.GetKvs() {
				found = append(found, fmt.Sprintf("%s=%s@%d/%x", kv.Key, kv.Value, kv.ModRevision, kv.Lease))
			}
			return found, err
		}
		long := "app/" + strings.Repeat("0", 1000) + "=long@5/0"
		latest, err := at(0)
		require.NoError(t, err)
		require.Equal(t, []string{long, "app/leased=held@7/2a", "app/logged=only@8/0", "app/twice=2@3/0"}, latest)
		earlier, err := at(5)
		require.NoError(t, err)
		require.Equal(t, []string{long, "app/gone=soon@4/0", "app/twice=2@3/0"}, earlier)
		_, err = at(2)
		require.ErrorIs(t, err, rpctypes.ErrGRPCCompacted)

		lease, err := pb.NewLeaseClient(m.Conn()).LeaseTimeToLive(ctx, &pb.LeaseTimeToLiveRequest{ID: 0x2a, Keys: true})
		require.NoError(t, err)
		require.Equal(t, `86400 ["app/leased"]`, fmt.Sprintf("%d %q", lease.GrantedTTL, lease.Keys))
		_, err = kv.Put(ctx, &pb.PutRequest{Key: []byte("other")})
		require.ErrorIs(t, err, rpctypes.ErrGRPCPermissionDenied)
		put, err := kv.Put(ctx, &pb.PutRequest{Key: []byte("app/new")})
		require.NoError(t, err)
		require.EqualValues(t, 9, put.Header.Revision)
	}
}
