package kubeload

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"quorate/tests/compat/cluster/clustertest"
)

func TestAPeriodMakesItsShareOfTheCallsAndEveryCacheSeesEachWrite(t *testing.T) {
	store, ctx := clustertest.StartThree(t), clustertest.Context(t)
	var load Cluster
	for _, m := range store.Members {
		load.Servers = append(load.Servers, NewAPIServer(m.Conn()))
	}
	require.NoError(t, load.Grow(ctx, 600))
	outcome, err := load.Run(ctx, time.Second)
	require.NoError(t, err)
	const renewals, statuses, podEvents = 60, 2, 5
	require.Len(t, outcome.Writes, renewals+statuses+podWrites+podEvents)
	all, err := pb.NewKVClient(store.Members[0].Conn()).Range(ctx, &pb.RangeRequest{Key: []byte(pods), RangeEnd: prefixEnd(pods), CountOnly: true})
	require.NoError(t, err)
	require.EqualValues(t, 600*podsPerNode, all.Count)
}
