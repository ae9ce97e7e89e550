//go:build slow

package kubernetes

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"quorate/tests/compat/cluster"
	"quorate/tests/compat/cluster/clustertest"
	"quorate/tests/compat/migration/snapshot"
)

func TestAnAPIServerMovedToQuorateAndBackKeepsEveryObject(t *testing.T) {
	programs := clustertest.Programs(t)
	a := newAPIServer(t, clustertest.Start(t, cluster.Config{Program: programs.Etcd, Size: 3}))
	a.start(t)
	customResourcesAreServed(t, a)
	// The apiserver rewrites its own leases, addresses and events at each start.
	const everything = "get --all-namespaces --output=json namespaces,configmaps,secrets,clusterroles,clusterrolebindings,roles,customresourcedefinitions"

	for _, program := range []string{programs.Quorate, programs.Etcd} {
		a.run(t, "create secret generic before-"+filepath.Base(program)+" --from-literal=word=swordfish")
		want := a.run(t, everything)
		a.process.Kill()

		file := filepath.Join(t.TempDir(), "move.db")
		require.NoError(t, snapshot.Save(t.Context(), programs, a.store.Members[0], file))
		a.store = clustertest.Prepare(t, cluster.Config{Program: program, Size: 3})
		require.NoError(t, snapshot.Restore(t.Context(), programs, a.store, file))
		a.start(t)
		require.JSONEq(t, want, a.run(t, everything), "on %s", program)
		objectsChange(t, a)
	}
}
