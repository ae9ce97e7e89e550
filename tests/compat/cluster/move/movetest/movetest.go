// Package movetest has the steps of package move for tests, which fail if a step does.
package movetest

import (
	"context"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"quorate/tests/compat/cluster"
	"quorate/tests/compat/cluster/clustertest"
	"quorate/tests/compat/cluster/move"
	"quorate/tests/compat/migration/snapshot"
)

// AwaitPhase waits until every running member is in the phase.
func AwaitPhase(t *testing.T, c *cluster.Cluster, phase string) {
	t.Helper()
	require.NoError(t, move.AwaitPhase(t.Context(), c, phase))
}

// Promote returns once every running member is primary.
func Promote(t *testing.T, c *cluster.Cluster, flags ...string) {
	t.Helper()
	_, err := move.Run(clustertest.Context(t), c, append([]string{"standby", "promote"}, flags...)...)
	require.NoError(t, err)
	AwaitPhase(t, c, move.Primary)
}

// StartFeed returns once the target is in step.
func StartFeed(t *testing.T, primary, target *cluster.Cluster) *clustertest.Process {
	t.Helper()
	cmd, err := move.Feed(context.Background(), primary, target)
	require.NoError(t, err)
	feed := clustertest.StartProcess(t, cmd)
	for !strings.Contains(feed.Line(), "in step") {
	}
	return feed
}

// HandOver returns once every running member follows the target.
func HandOver(t *testing.T, primary, target *cluster.Cluster, flags ...string) {
	t.Helper()
	cmd, err := move.Feed(clustertest.Context(t), primary, target, append(flags, "--hand-over")...)
	require.NoError(t, err)
	_, err = snapshot.Run(cmd)
	require.NoError(t, err)
	AwaitPhase(t, primary, move.Following)
}
