//go:build slow

package kubernetes

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/require"

	"quorate/tests/compat/cluster"
	"quorate/tests/compat/cluster/clustertest"
	"quorate/tests/compat/migration/snapshot"
)

func TestUndoBringsBackANamespacesDeletedConfigMaps(t *testing.T) {
	a := newAPIServer(t, clustertest.StartThree(t))
	a.start(t, "--etcd-compaction-interval=0")
	a.run(t, "create namespace shop")
	names := []string{"prices", "theme"}
	for _, name := range names {
		a.run(t, "create --namespace=shop configmap "+name+" --from-literal=of="+name)
	}
	a.run(t, "create configmap elsewhere")
	const show = "get --namespace=shop configmaps --output=jsonpath={.items[*].metadata.uid}{.items[*].data}"
	want, moment := a.run(t, show), a.list(t, configMapsIn("shop")).Metadata.ResourceVersion

	a.run(t, "delete --namespace=shop configmaps --all")
	a.run(t, "delete configmap elsewhere")
	emptied := a.list(t, configMapsIn("shop"))
	require.Empty(t, emptied.Items)
	watch := clustertest.StartProcess(t, a.kubectl(t.Context(), "get --raw "+configMapsIn("shop")+"?watch=true&resourceVersion="+emptied.Metadata.ResourceVersion))

	_, err := snapshot.Run(snapshot.Command(clustertest.Context(t), clustertest.Programs(t).Quorate, "undo", "--yes", "--prefix=/registry/configmaps/shop/",
		"--to-revision="+moment, "--endpoints="+cluster.Endpoints(a.store.Members...), "--dial-timeout=60s"))
	require.NoError(t, err)
	for _, name := range names {
		var event struct {
			Type   string
			Object struct{ Metadata struct{ Name string } }
		}
		require.NoError(t, json.Unmarshal([]byte(watch.Line()), &event))
		require.Equal(t, "ADDED "+name, event.Type+" "+event.Object.Metadata.Name)
	}
	require.Equal(t, want, a.run(t, show))
	require.Empty(t, a.list(t, configMapsIn("default")).Items)
	a.run(t, `patch --namespace=shop configmap theme --patch={"data":{"of":"night"}}`)
}
