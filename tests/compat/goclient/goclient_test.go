// Package goclient tests Quorate with etcd's Go client and the packages that are built on it.
package goclient

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/concurrency"
	"go.uber.org/zap"
	"google.golang.org/grpc"

	"quorate/tests/compat/cluster"
	"quorate/tests/compat/cluster/clustertest"
)

// Leases with this TTL outlast any test.
const lastingTTL = 600

// start returns three members and a client of them all.
func start(t *testing.T) (context.Context, *cluster.Cluster, *clientv3.Client) {
	t.Helper()
	c := clustertest.StartThree(t)
	return clustertest.Context(t), c, connect(t, c.Members)
}

func connect(t *testing.T, members []*cluster.Member, options ...grpc.DialOption) *clientv3.Client {
	t.Helper()
	client, err := clientv3.New(clientv3.Config{Endpoints: cluster.ClientURLs(members...), DialOptions: options, Logger: zap.NewNop()})
	require.NoError(t, err)
	t.Cleanup(func() { client.Close() })
	return client
}

func followers(t *testing.T, c *cluster.Cluster) []*cluster.Member {
	t.Helper()
	leader := clustertest.Leader(t, c)
	var others []*cluster.Member
	for _, m := range c.Members {
		if m != leader {
			others = append(others, m)
		}
	}
	return others
}

func newSession(t *testing.T, client *clientv3.Client) *concurrency.Session {
	t.Helper()
	session, err := concurrency.NewSession(client, concurrency.WithTTL(lastingTTL))
	require.NoError(t, err)
	return session
}

func put(t *testing.T, kv clientv3.KV, key, value string, options ...clientv3.OpOption) {
	t.Helper()
	_, err := kv.Put(clustertest.Context(t), key, value, options...)
	require.NoError(t, err)
}

func contents(t *testing.T, kv clientv3.KV, prefix string) map[string]string {
	t.Helper()
	reply, err := kv.Get(clustertest.Context(t), prefix, clientv3.WithPrefix())
	require.NoError(t, err)
	values := map[string]string{}
	for _, entry := range reply.Kvs {
		values[string(entry.Key)] = string(entry.Value)
	}
	return values
}

func awaitKeys(t *testing.T, kv clientv3.KV, prefix string, count int) {
	t.Helper()
	clustertest.Await(t, func(context.Context) error {
		if found := contents(t, kv, prefix); len(found) != count {
			return fmt.Errorf("found %v, want %d keys", found, count)
		}
		return nil
	})
}

// inBackground delivers the result of a call that blocks.
func inBackground(call func() error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- call() }()
	return result
}

func receive[T any](t *testing.T, channel <-chan T) T {
	t.Helper()
	select {
	case item, open := <-channel:
		require.True(t, open, "the channel was closed")
		return item
	case <-time.After(cluster.Patience):
		require.FailNow(t, "nothing arrived")
		panic("unreachable")
	}
}

// receiveEvents ignores how the events are grouped into responses.
func receiveEvents(t *testing.T, watch clientv3.WatchChan, count int) []string {
	t.Helper()
	var events []string
	for len(events) < count {
		response := receive(t, watch)
		require.NoError(t, response.Err())
		for _, event := range response.Events {
			events = append(events, fmt.Sprintf("%v %s=%s", event.Type, event.Kv.Key, event.Kv.Value))
		}
	}
	return events
}
