package limits

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"quorate/tests/compat/cluster"
	"quorate/tests/compat/cluster/clustertest"
)

func TestPastARateOnlyThatUserAndThatKindOfCallAreRefused(t *testing.T) {
	t.Parallel()
	c, ctx := start(t, 1, cluster.Settings{}), clustertest.Context(t)
	lease, err := c.client(c.Members[0], "shop").Grant(ctx, 600)
	require.NoError(t, err)
	c.run("limit set --for-role shop --writes-per-second 0")
	for _, way := range c.ways() {
		shop := c.client(way, "shop")
		require.ErrorIs(t, put(t, shop, "/shop/k", "v"), rpctypes.ErrTooManyRequests)
		_, err := shop.Txn(ctx).Else(clientv3.OpDelete("/shop/k")).Commit()
		require.ErrorIs(t, err, rpctypes.ErrTooManyRequests)
		_, readErr := shop.Txn(ctx).Then(clientv3.OpGet("/shop/k")).Commit()
		_, renewalErr := shop.KeepAliveOnce(ctx, lease.ID)
		require.NoError(t, errors.Join(readErr, renewalErr, put(t, c.client(way, "blog"), "/blog/k", "v")))
	}

	shop := c.client(c.Members[0], "shop")
	c.run("limit set --for-role shop --writes-per-second none --reads-per-second 5")
	require.NoError(t, put(t, shop, "/shop/k", strings.Repeat("v", 1_000_000)))
	get := func(ctx context.Context) error {
		_, err := shop.Get(ctx, "/shop/k", clientv3.WithKeysOnly())
		return err
	}
	began, passed := time.Now(), 0.0
	for range 200 {
		if get(ctx) == nil {
			passed++
		}
	}
	require.GreaterOrEqual(t, passed, 5.0)
	require.LessOrEqual(t, passed, 5+5*time.Since(began).Seconds())
	clustertest.Await(t, get)

	// The response puts the user a thousand seconds into debt.
	c.run("limit set --for-role shop --reads-per-second none --bytes-per-second 1kB")
	_, err = shop.Get(ctx, "/shop/k")
	require.NoError(t, err)
	clustertest.Await(t, func(ctx context.Context) error {
		if err := get(ctx); !errors.Is(err, rpctypes.ErrTooManyRequests) {
			return fmt.Errorf("a get ends in %v", err)
		}
		return nil
	})
	c.run("limit set --for-role shop --warn-only")
	require.NoError(t, get(ctx))
}

func TestAUsersLeasesCountAcrossMembersAndFromBeforeTheLimit(t *testing.T) {
	t.Parallel()
	c, ctx := start(t, 3, cluster.Settings{}), clustertest.Context(t)
	shop := c.client(c.Members[0], "shop")
	first, err := shop.Grant(ctx, 600)
	require.NoError(t, err)
	c.run("limit set --for-user shop --leases 2")
	_, err = c.client(c.Members[1], "shop").Grant(ctx, 600)
	require.NoError(t, err)
	_, err = c.client(c.Members[2], "shop").Grant(ctx, 600)
	requireOverLimit(t, err, `user "shop" is limited to 2 leases`)
	require.Equal(t, map[string]uint64{"shop leases": 2}, c.used())

	_, revokeErr := shop.Revoke(ctx, first.ID)
	_, err = shop.Grant(ctx, 600)
	require.NoError(t, errors.Join(revokeErr, err))
}

func TestAWatcherPastTheLimitIsRefusedAndTheOthersGoOn(t *testing.T) {
	t.Parallel()
	c := start(t, 1, cluster.Settings{})
	c.run("limit set --for-user shop --watchers 2")
	awaitWatchers := func(count uint64) {
		clustertest.Await(t, func(context.Context) error {
			if used := c.used()["shop watchers"]; used != count {
				return fmt.Errorf("%d watchers", used)
			}
			return nil
		})
	}
	for _, way := range c.ways() {
		ctx, cancel := context.WithCancel(clustertest.Context(t))
		shop, other := c.client(way, "shop"), c.client(way, "shop")
		watches := []clientv3.WatchChan{shop.Watch(ctx, "/shop/a"), other.Watch(ctx, "/shop/b")}
		for n, key := range []string{"/shop/a", "/shop/b"} {
			require.NoError(t, put(t, shop, key, "v"))
			require.Len(t, (<-watches[n]).Events, 1)
		}
		awaitWatchers(2)
		refusal := <-shop.Watch(ctx, "/shop/c")
		require.ErrorContains(t, refusal.Err(), `user "shop" is limited to 2 watchers`)
		require.NoError(t, put(t, shop, "/shop/a", "w"))
		require.Len(t, (<-watches[0]).Events, 1)
		cancel()
		awaitWatchers(0)
	}
	require.EqualValues(t, 3, c.metric(c.Members[0], "quorate_limit_refusals_total", `measure="watchers"`))
}
