package standby

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"quorate/tests/compat/cluster/clustertest"
	"quorate/tests/compat/cluster/move"
	"quorate/tests/compat/cluster/move/movetest"
	"quorate/tests/compat/cluster/writeload"
)

func TestAHandOverThatIsInterruptedInTheHoldLosesNoWriteAndCanBeRunAgain(t *testing.T) {
	t.Parallel()
	for name, killsLeader := range map[string]bool{"the feed dies": false, "the leader dies": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := prepare(t, setup{size: 3}).follow()
			movetest.Promote(t, f.standby)
			writes := writeload.Start(t, f.writersTo(f.standby)...)
			writes.AwaitProgress()
			f.restoreTarget()
			relay, leader := startRelay(t, f.target.Members[0]), clustertest.Leader(t, f.standby)
			hold := relay.pauseAt(func(p passage) bool {
				return p.method == pb.Auth_AuthStatus_FullMethodName && move.CheckPhase(move.HandingOver, leader) == nil
			})
			cmd, err := move.Feed(f.ctx, f.standby, f.target, "--hand-over", "--to", relay.urls[0])
			require.NoError(t, err)
			feed := clustertest.StartProcess(t, cmd)

			hold.await()
			if killsLeader {
				clustertest.Kill(t, leader)
			} else {
				feed.Kill()
			}
			hold.release()
			hasHandedOver := feed.Succeeds()
			require.NoError(t, f.standby.Start(f.ctx))
			clustertest.Await(t, func(context.Context) error {
				following, primary := move.CheckPhase(move.Following, f.standby.Members...), move.CheckPhase(move.Primary, f.standby.Members...)
				if hasHandedOver && following == nil || !hasHandedOver && primary == nil {
					return nil
				}
				return errors.Join(errors.New("the phase does not match the feed's exit code"), following, primary)
			})
			writes.AwaitProgress()
			if !hasHandedOver {
				movetest.HandOver(t, f.standby, f.target)
				writes.AwaitProgress()
			}
			if failures := writes.Stop(); !killsLeader {
				require.Empty(t, failures)
			}
			writes.ExpectHeldBy(append(f.target.Running(), f.standby.Members...)...)
		})
	}
}
