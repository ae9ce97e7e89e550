package kubestorage

import (
	"context"
	"strconv"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/kubernetes"
	"go.uber.org/zap"
	"k8s.io/apimachinery/pkg/api/apitesting"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apiserver/pkg/apis/example"
	examplev1 "k8s.io/apiserver/pkg/apis/example/v1"
	"k8s.io/apiserver/pkg/storage"
	"k8s.io/apiserver/pkg/storage/etcd3"
	"k8s.io/apiserver/pkg/storage/feature"
	contract "k8s.io/apiserver/pkg/storage/testing"
	"k8s.io/utils/clock"

	"quorate/tests/compat/cluster"
	"quorate/tests/compat/cluster/clustertest"
)

const (
	podsPrefix = "/pods/"
	// The contract's own transformers assume this prefix on stored values.
	valuePrefix = "test!"
)

// A store is Kubernetes' etcd3 store on a new cluster, with the hooks that the contract asks for.
type store struct {
	storage.Interface
	cluster     *cluster.Cluster
	client      *kubernetes.Client
	codec       *breakableCodec
	transformer *swappableTransformer
	reads       *contract.KVRecorder
	lists       *contract.KubernetesRecorder
}

func newStore(t *testing.T) *store {
	t.Helper()
	s := &store{
		cluster: clustertest.Start(t, cluster.Config{
			Program:  clustertest.Programs(t).Quorate,
			Size:     3,
			Settings: cluster.Settings{"watch-progress-notify-interval": "1s"},
		}),
		codec:       &breakableCodec{Codec: podCodec(t)},
		transformer: newSwappableTransformer(),
	}
	var err error
	s.client, err = kubernetes.New(clientv3.Config{Endpoints: cluster.ClientURLs(s.cluster.Members...), Logger: zap.NewNop()})
	require.NoError(t, err)
	t.Cleanup(func() { s.client.Close() })
	s.lists = contract.NewKubernetesRecorder(s.client.Kubernetes)
	s.reads = contract.NewKVRecorder(s.client.KV, s.lists)
	s.client.Kubernetes, s.client.KV = s.lists, s.reads

	// It would remember what earlier clusters supported.
	feature.DefaultFeatureSupportChecker = feature.NewDefaultFeatureSupportChecker()
	compactor := etcd3.NewCompactor(s.client.Client, 0, clock.RealClock{}, nil)
	t.Cleanup(compactor.Stop)
	leases := etcd3.NewDefaultLeaseManagerConfig()
	// A shared lease outlives its objects' TTL by this much, and the contract waits only so long.
	leases.ReuseDurationSeconds = 1
	versioner := storage.APIObjectVersioner{}
	pods, err := etcd3.New(s.client, compactor, s.codec,
		func() runtime.Object { return &example.Pod{} }, func() runtime.Object { return &example.PodList{} },
		"", podsPrefix, schema.GroupResource{Resource: "pods"},
		s.transformer, leases, etcd3.NewDefaultDecoder(s.codec, versioner), versioner)
	require.NoError(t, err)
	t.Cleanup(pods.Close)
	s.Interface = pods
	return s
}

func podCodec(t *testing.T) runtime.Codec {
	scheme := runtime.NewScheme()
	metav1.AddToGroupVersion(scheme, metav1.SchemeGroupVersion)
	require.NoError(t, example.AddToScheme(scheme))
	require.NoError(t, examplev1.AddToScheme(scheme))
	return apitesting.TestCodec(serializer.NewCodecFactory(scheme), examplev1.SchemeGroupVersion)
}

func (s *store) advanceRevision(ctx context.Context, t *testing.T) int64 {
	reply, err := s.client.Put(ctx, "unrelated", "")
	require.NoError(t, err)
	return reply.Header.Revision
}

// compact returns once the store has heard of the compaction through its watch.
func (s *store) compact(ctx context.Context, t *testing.T, resourceVersion string) {
	revision, err := strconv.ParseInt(resourceVersion, 10, 64)
	require.NoError(t, err)
	// A wrong guess at how many compactions came before returns the right number.
	for guess, compacted := int64(0), int64(0); compacted != revision; {
		guess, _, compacted, err = etcd3.Compact(ctx, s.client.Client, guess, revision)
		require.NoError(t, err)
	}
	require.Eventually(t, func() bool { return s.CompactRevision() == revision }, cluster.Patience, cluster.PollInterval)
}

func (s *store) expectStoredPod(ctx context.Context, t *testing.T, key string) {
	reply, err := s.client.KV.Get(ctx, key)
	require.NoError(t, err)
	require.Len(t, reply.Kvs, 1)
	var pod example.Pod
	require.NoError(t, runtime.DecodeInto(s.codec, reply.Kvs[0].Value[len(valuePrefix):], &pod))
	require.Empty(t, pod.ResourceVersion, "the version belongs to the key, not the value")
}

// expectReads shows that the server honoured the limit: a page with extra keys would be decoded.
func (s *store) expectReads(t *testing.T, _, objects uint64) {
	require.Equal(t, objects, s.transformer.original.GetReadsAndReset())
}

func (s *store) listKeys(ctx context.Context) ([]string, error) {
	reply, err := s.client.KV.Get(ctx, podsPrefix, clientv3.WithPrefix(), clientv3.WithKeysOnly())
	if err != nil {
		return nil, err
	}
	var keys []string
	for _, entry := range reply.Kvs {
		keys = append(keys, string(entry.Key))
	}
	return keys, nil
}

// loseLeaderAfterFirstCreate puts a failover in the middle of whichever case uses the store next.
func (s *store) loseLeaderAfterFirstCreate(t *testing.T) {
	s.Interface = afterCreate{s.Interface, sync.OnceFunc(func() { clustertest.KillLeader(t, s.cluster) })}
}

type afterCreate struct {
	storage.Interface
	hook func()
}

func (a afterCreate) Create(ctx context.Context, key string, object, out runtime.Object, ttl uint64) error {
	defer a.hook()
	return a.Interface.Create(ctx, key, object, out, ttl)
}
