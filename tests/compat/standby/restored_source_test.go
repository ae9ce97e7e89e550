package standby

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"quorate/tests/compat/cluster/clustertest"
	"quorate/tests/compat/cluster/inventory"
	"quorate/tests/compat/cluster/move/movetest"
	"quorate/tests/compat/migration/snapshot"
)

func TestAStandbyStopsForGoodOnceItsSourceIsRestoredFromAnOlderBackup(t *testing.T) {
	t.Parallel()
	for name, isStopped := range map[string]bool{"the source is behind": false, "the source has moved past a stopped standby": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f, backup := prepare(t, setup{}), filepath.Join(t.TempDir(), "older.db")
			m := f.standby.Members[0]
			f.put(f.source, "key", "in the backup", 0)
			require.NoError(t, snapshot.Save(f.ctx, f.programs, f.source.Members[0], backup))
			f.follow().putMany(f.standby, "lost/", 300, 10, 0)
			want := f.stateOf(f.standby)
			movePast := func() { f.putMany(f.source, "other/", 500, 10, 0) }

			if isStopped {
				clustertest.Kill(t, m)
				f.restoreSource(backup)
				movePast()
				require.NoError(t, m.Start())
			} else {
				f.restoreSource(backup)
				f.awaitDataLoss()
				movePast()
			}
			f.awaitDataLoss()
			require.Contains(t, m.Log(), "another history")
			require.NoError(t, m.Stop(syscall.SIGKILL))
			require.NoError(t, m.Start())
			f.awaitDataLoss()
			f.requirePromotionRefused("another history", "--ignore-clients")
			keys, err := inventory.Contents(f.ctx, f.source.Members[0], 0)
			require.NoError(t, err)
			require.NotContains(t, strings.Join(keys, "\n"), "refused")

			movetest.Promote(t, f.standby, "--force")
			require.Equal(t, want, f.stateOf(f.standby))
		})
	}
}

// awaitDataLoss waits for a linearizable read to fail so and for the standby to stop, and then expects
// the same of a write. No read may succeed meanwhile.
func (f *fixture) awaitDataLoss() {
	f.t.Helper()
	clustertest.Await(f.t, func(ctx context.Context) error {
		err := f.standby.CatchUp(ctx)
		require.Error(f.t, err)
		if status.Code(err) != codes.DataLoss {
			return fmt.Errorf("want DataLoss: %w", err)
		}
		if !strings.Contains(f.status().Problem, "so the standby has stopped") {
			return errors.New("the standby has not stopped yet")
		}
		return nil
	})
	_, err := kv(f.standby).Put(f.ctx, &pb.PutRequest{Key: []byte("refused")})
	require.Equal(f.t, codes.DataLoss, status.Code(err), "%v", err)
}
