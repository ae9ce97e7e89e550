//go:build slow

package standby

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"quorate/tests/compat/cluster"
	"quorate/tests/compat/cluster/clustertest"
	"quorate/tests/compat/cluster/move"
)

func TestAFirstStartRefusesEtcd34AsItsSource(t *testing.T) {
	t.Parallel()
	programs := clustertest.Programs(t)
	source := clustertest.Start(t, cluster.Config{Program: filepath.Join(programs.Installed, "etcd-3.4/usr/bin/etcd"), Size: 1})
	standby := clustertest.Prepare(t, cluster.Config{Program: programs.Quorate, Size: 1})
	require.NoError(t, move.Configure(standby, source))
	expectRefusal(t, standby.Members[0], "3.4", "3.5")
}
