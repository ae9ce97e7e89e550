//go:build slow

package standby

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"quorate/tests/compat/cluster/clustertest"
	"quorate/tests/compat/cluster/inventory"
	"quorate/tests/compat/migration/snapshot"
)

// It runs alone, since it keeps a processor busy for seconds.
func TestOneDeletionOfAHundredThousandKeysReachesTheStandby(t *testing.T) {
	keys := snapshot.Synthetic{Keys: 100_000, Versions: 1, ValueBytes: 10}
	f, file := prepare(t, setup{}), filepath.Join(t.TempDir(), "many.db")
	require.NoError(t, keys.Write(f.ctx, file))
	f.restoreSource(file)
	f.follow()
	deletion := f.deletePrefix(f.source, "synthetic/")
	require.EqualValues(t, keys.Keys, deletion.Deleted)
	clustertest.Await(t, f.standby.CatchUp)
	left, err := kv(f.standby).Range(f.ctx, &pb.RangeRequest{Key: inventory.AllKeys, RangeEnd: inventory.AllKeys, CountOnly: true})
	require.NoError(t, err)
	require.Equal(t, deletion.Header.Revision, left.Header.Revision)
	require.Zero(t, left.Count)
}
