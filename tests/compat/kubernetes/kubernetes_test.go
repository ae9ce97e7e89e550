// Package kubernetes runs a real kube-apiserver on Quorate and drives it with kubectl.
package kubernetes

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"quorate/tests/compat/cluster"
	"quorate/tests/compat/cluster/clustertest"
)

func TestKubeAPIServerRunsOverMutualTLS(t *testing.T) {
	store := clustertest.Start(t, cluster.Config{Program: clustertest.Programs(t).Quorate, Size: 3, ClientPort: cluster.MutualTLS, PeerPort: cluster.MutualTLS})
	runStages(t, newAPIServer(t, store, certificateFlags(t, store)...))
}

// An apiserver is slow to start, so the stages share one, and later ones build on earlier ones.
func runStages(t *testing.T, a *apiserver) {
	// Compaction is off until the restart, so that it cannot overtake a paged list.
	a.start(t, "--event-ttl=3s", "--etcd-compaction-interval=0")
	for _, stage := range []struct {
		name string
		run  func(*testing.T, *apiserver)
	}{
		{"objects are created, updated and deleted", objectsChange},
		{"Quorate's own manifest is accepted, under the restricted pod policy", ownManifestIsAccepted},
		{"a custom resource is served once it is defined", customResourcesAreServed},
		{"the console shows objects, and hides a Secret", consoleShowsObjects},
		{"the pages of a list show one revision", pagesShowOneRevision},
		{"consistent lists come from the watch cache", consistentListsComeFromTheCache},
		{"a watch misses nothing when the leader is killed", watchSurvivesTheLeader},
		{"consistent lists still come from the watch cache", consistentListsComeFromTheCache},
		{"an event expires", eventsExpire},
		{"a restarted apiserver finds its objects", restartKeepsObjects},
		{"a compacted revision is gone", compactedRevisionsAreGone},
	} {
		if !t.Run(stage.name, func(t *testing.T) { stage.run(t, a) }) {
			return
		}
	}
}

func configMapsIn(namespace string) string { return "/api/v1/namespaces/" + namespace + "/configmaps" }

func objectsChange(t *testing.T, a *apiserver) {
	a.run(t, "create configmap paint --from-literal=colour=red")
	stale := a.run(t, "get configmap paint --output=json")
	_, err := a.try(t, "create configmap paint", "")
	require.ErrorContains(t, err, "already exists")

	a.run(t, `patch configmap paint --patch={"data":{"colour":"blue"}}`)
	_, err = a.try(t, "replace --validate=false --filename=-", stale)
	require.ErrorContains(t, err, "the object has been modified")
	require.Equal(t, "blue", a.run(t, "get configmap paint --output=jsonpath={.data.colour}"))

	a.run(t, "delete configmap paint")
	_, err = a.try(t, "get configmap paint", "")
	require.ErrorContains(t, err, "NotFound")
}

const widgetDefinition = `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.quorate.test}
spec:
  group: quorate.test
  scope: Namespaced
  names: {kind: Widget, plural: widgets}
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema: {type: object, properties: {teeth: {type: integer}}}
`

func customResourcesAreServed(t *testing.T, a *apiserver) {
	a.create(t, widgetDefinition)
	a.awaitSuccess(t, "get widgets")
	a.create(t, "apiVersion: quorate.test/v1\nkind: Widget\nmetadata: {name: cog}\nteeth: 12")
	a.run(t, `patch widget cog --type=merge --patch={"teeth":13}`)
	require.Equal(t, "13", a.run(t, "get widgets --output=jsonpath={.items[*].teeth}"))
}

func pagesShowOneRevision(t *testing.T, a *apiserver) {
	a.run(t, "create namespace paged")
	var names, manifests []string
	for i := range 25 {
		names = append(names, fmt.Sprintf("item-%02d", i))
		manifests = append(manifests, "apiVersion: v1\nkind: ConfigMap\nmetadata: {namespace: paged, name: "+names[i]+"}")
	}
	a.create(t, strings.Join(manifests, "\n---\n"))

	path := configMapsIn("paged") + "?limit=10"
	p := a.list(t, path)
	listed := p.names()
	require.Len(t, listed, 10)
	a.run(t, "delete --namespace=paged configmap item-24")
	for p.Metadata.Continue != "" {
		p = a.list(t, path+"&continue="+p.Metadata.Continue)
		listed = append(listed, p.names()...)
	}
	require.Equal(t, names, listed)
	require.Equal(t, names[:24], strings.Fields(a.run(t, "get --namespace=paged configmaps --chunk-size=7 --output=jsonpath={.items[*].metadata.name}")))
}

var cachedReads = regexp.MustCompile(`apiserver_watch_cache_consistent_read_total\{fallback="false",[^}]*resource="configmaps",success="true"\} (\d+)`)

func consistentListsComeFromTheCache(t *testing.T, a *apiserver) {
	const lists = 3
	countCachedReads := func() int {
		match := cachedReads.FindStringSubmatch(a.run(t, "get --raw /metrics"))
		if match == nil {
			return 0
		}
		count, err := strconv.Atoi(match[1])
		require.NoError(t, err)
		return count
	}
	before := countCachedReads()
	for range lists {
		// After a write to another resource, only a progress reply can tell the cache that it is current.
		written := revision(t, a.run(t, fmt.Sprintf("annotate namespace paged --overwrite touched=%s --output=jsonpath={.metadata.resourceVersion}", rand.Text())))
		p := a.list(t, configMapsIn("paged"))
		require.Len(t, p.Items, 24)
		require.GreaterOrEqual(t, revision(t, p.Metadata.ResourceVersion), written)
	}
	require.GreaterOrEqual(t, countCachedReads()-before, lists)
}

func watchSurvivesTheLeader(t *testing.T, a *apiserver) {
	path := configMapsIn("default")
	from := a.list(t, path).Metadata.ResourceVersion
	watch := clustertest.StartProcess(t, a.kubectl(t.Context(), "get --raw "+path+"?watch=true&resourceVersion="+from))
	expectEvent := func(want string) {
		t.Helper()
		var event struct {
			Type   string
			Object struct{ Metadata struct{ Name string } }
		}
		require.NoError(t, json.Unmarshal([]byte(watch.Line()), &event))
		require.Equal(t, want, event.Type+" "+event.Object.Metadata.Name)
	}

	a.run(t, "create configmap watched")
	expectEvent("ADDED watched")
	clustertest.KillLeader(t, a.store)
	a.run(t, "label configmap watched seen=yes")
	a.run(t, "delete configmap watched")
	expectEvent("MODIFIED watched")
	expectEvent("DELETED watched")

	// The apiserver's /metrics asks a random member for its size, and waits 20 seconds for a dead one.
	for _, m := range a.store.Members {
		if !slices.Contains(a.store.Running(), m) {
			require.NoError(t, m.Start())
			require.NoError(t, m.AwaitHealthy(t.Context()))
		}
	}
}

func eventsExpire(t *testing.T, a *apiserver) {
	a.create(t, "apiVersion: v1\nkind: Event\nmetadata: {name: blip}\ninvolvedObject: {kind: Widget, name: cog, namespace: default}")
	a.awaitError(t, "get event blip", "NotFound")
}

func restartKeepsObjects(t *testing.T, a *apiserver) {
	const listAll = "get configmaps --namespace=paged --output=jsonpath={.items[*].metadata}"
	before := a.run(t, listAll)
	a.start(t, "--etcd-compaction-interval=1s")
	a.awaitSuccess(t, "get widgets")
	require.Equal(t, before, a.run(t, listAll))
	require.Equal(t, "13", a.run(t, "get widget cog --output=jsonpath={.teeth}"))
}

func compactedRevisionsAreGone(t *testing.T, a *apiserver) {
	path := configMapsIn("paged")
	first := a.list(t, path+"?limit=10")
	a.run(t, "delete --namespace=paged configmap item-23")

	past := &pb.RangeRequest{Key: []byte("/registry"), Revision: revision(t, first.Metadata.ResourceVersion)}
	clustertest.Await(t, func(ctx context.Context) error {
		if _, err := pb.NewKVClient(a.store.Running()[0].Conn()).Range(ctx, past); !errors.Is(err, rpctypes.ErrGRPCCompacted) {
			return fmt.Errorf("revision %d is not compacted: %v", past.Revision, err)
		}
		return nil
	})
	// kubectl names status 410 by its reason. The cache may serve the revision a little longer.
	a.awaitError(t, "get --raw "+path+"?limit=10&continue="+first.Metadata.Continue, "(Expired)")
	a.awaitError(t, "get --raw "+path+"?resourceVersionMatch=Exact&resourceVersion="+first.Metadata.ResourceVersion, "(Expired)")
	require.Contains(t, a.run(t, "get --raw "+path+"?watch=true&resourceVersion=2"), `"code":410`)
	require.Len(t, a.list(t, path).Items, 23)
}

func revision(t *testing.T, resourceVersion string) int64 {
	t.Helper()
	number, err := strconv.ParseInt(resourceVersion, 10, 64)
	require.NoError(t, err)
	return number
}
