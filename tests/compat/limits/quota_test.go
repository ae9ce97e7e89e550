package limits

import (
	"context"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"quorate/tests/compat/cluster"
	"quorate/tests/compat/cluster/clustertest"
	"quorate/tests/compat/migration/snapshot"
)

func requireOverLimit(t *testing.T, err error, limit string) {
	t.Helper()
	require.Equal(t, codes.ResourceExhausted, status.Code(err), "%v", err)
	require.Equal(t, "etcdserver: limit exceeded: "+limit, status.Convert(err).Message())
}

func put(t *testing.T, client *clientv3.Client, key, value string) error {
	_, err := client.Put(t.Context(), key, value)
	return err
}

func TestAFullPrefixIsRefusedAlikeEverywhereAndOthersGoOn(t *testing.T) {
	t.Parallel()
	const refusal = `prefix "/shop/" is limited to 2 keys`
	c, ctx := start(t, 3, cluster.Settings{}), clustertest.Context(t)
	first, audit := c.Members[0], filepath.Join(t.TempDir(), "audit.log")
	require.NoError(t, put(t, c.client(first, "shop"), "/shop/before", "1234"))
	require.Contains(t, c.run("limit set --prefix /shop/ --keys 2 --bytes 1kB"), "50%")
	first.Settings["audit-log-path"] = audit
	require.NoError(t, c.Restart(ctx, syscall.SIGKILL))
	shop := c.client(first, "shop")
	require.NoError(t, put(t, shop, "/shop/a", "1234"))

	for _, way := range append(c.ways(), c.Members[1:]...) {
		client := c.client(way, "shop")
		requireOverLimit(t, put(t, client, "/shop/b", ""), refusal)
		nested := clientv3.OpTxn(nil, []clientv3.Op{clientv3.OpPut("/shop/b", "")}, nil)
		_, err := client.Txn(ctx).Then(clientv3.OpPut("/shop/a", ""), nested).Commit()
		requireOverLimit(t, err, refusal)
		require.NoError(t, put(t, c.client(way, "blog"), "/blog/a", "v"))
	}
	token, err := cluster.LogIn(ctx, first.Conn(), "shop", cluster.Password("shop"))
	require.NoError(t, err)
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, first.ClientURL()+"/v3/kv/put", strings.NewReader(`{"key":"L3Nob3AvYg=="}`))
	require.NoError(t, err)
	request.Header.Set("Authorization", token)
	response, err := cluster.HTTPClient(nil).Do(request)
	require.NoError(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	require.Equal(t, http.StatusTooManyRequests, response.StatusCode)
	require.Contains(t, string(body), "is limited to 2 keys")

	require.Equal(t, map[string]uint64{"/shop/ keys": 2, "/shop/ bytes": 27, "/shop/ history-bytes": 0}, c.used())
	require.EqualValues(t, 7, c.metric(first, "quorate_limit_refusals_total", `name="/shop/"`))
	require.EqualValues(t, 2, c.metric(first, "quorate_prefix_quota_used", `measure="keys"`))
	clustertest.Await(t, func(context.Context) error {
		if lines, err := os.ReadFile(audit); strings.Count(string(lines), "is limited to 2 keys") != 7 {
			return fmt.Errorf("the audit log has %s (%v)", lines, err)
		}
		return nil
	})
	clustertest.Await(t, func(context.Context) error {
		requireOverLimit(t, put(t, shop, "/shop/b", ""), refusal)
		if top := c.run("top --once --by user --sort refusals"); !strings.HasPrefix(strings.Split(top, "\n")[1], "shop") {
			return fmt.Errorf("top shows %s", top)
		}
		return nil
	})
	alarms, err := shop.AlarmList(ctx)
	require.NoError(t, err)
	require.Empty(t, alarms.Alarms)

	_, err = shop.Delete(ctx, "/shop/before")
	require.NoError(t, err)
	require.NoError(t, put(t, shop, "/shop/b", ""))
	c.run("limit set --prefix /shop/ --warn-only")
	require.NoError(t, put(t, shop, "/shop/c", ""))
	require.EqualValues(t, 1, c.metric(first, "quorate_limit_warnings_total", `measure="keys"`))
	c.run("limit remove --prefix /shop/")
	require.Empty(t, c.used())
}

func TestRewritingOneKeyStopsUntilTheHistoryIsCompacted(t *testing.T) {
	t.Parallel()
	c, ctx := start(t, 1, cluster.Settings{}), clustertest.Context(t)
	c.run("limit set --prefix /shop/ --bytes 1MB")
	shop, value := c.client(c.Members[0], "shop"), strings.Repeat("v", 300_000)
	for range 7 {
		require.NoError(t, put(t, shop, "/shop/k", value))
	}
	requireOverLimit(t, put(t, shop, "/shop/k", value), `prefix "/shop/" is limited to 2000000 history-bytes; a compaction frees them`)
	smaller, err := shop.Put(ctx, "/shop/k", value[1:])
	require.NoError(t, err)
	_, err = c.client(c.Members[0], cluster.Root).Compact(ctx, smaller.Header.Revision)
	require.NoError(t, err)
	require.NoError(t, put(t, shop, "/shop/k", value))
}

func TestLimitsAreInBothKindsOfBackupAndEtcdStillRestoresThem(t *testing.T) {
	t.Parallel()
	programs, url, dir := clustertest.Programs(t), "file://"+t.TempDir(), t.TempDir()
	c, ctx := start(t, 1, cluster.Settings{"backup-url": url, "backup-interval": "100ms", "backup-full-interval": "500ms"}), clustertest.Context(t)
	c.run("limit set --prefix /shop/ --keys 1")
	c.run("limit set --for-user shop --leases 1")
	shop := c.client(c.Members[0], "shop")
	_, err := shop.Grant(ctx, 600)
	require.NoError(t, err)
	require.NoError(t, put(t, shop, "/shop/a", "v"))
	require.Error(t, put(t, shop, "/shop/b", "v"))
	last, err := shop.Put(ctx, "/shop/a", "w")
	require.NoError(t, err)

	saved, replayed := filepath.Join(dir, "saved.db"), filepath.Join(dir, "replayed.db")
	require.NoError(t, snapshot.Save(ctx, programs, c.Members[0], saved))
	clustertest.Await(t, func(ctx context.Context) error {
		_, err := snapshot.Run(snapshot.Command(ctx, programs.Quorate, "snapshot", "restore", url, "--to-file", replayed, fmt.Sprint("--to-revision=", last.Header.Revision)))
		return err
	})
	for _, program := range []string{programs.Etcd, programs.Quorate} {
		for _, file := range []string{saved, replayed} {
			restored := prepare(t, program, 1, cluster.Settings{})
			require.NoError(t, snapshot.Restore(ctx, programs, restored.Cluster, file))
			shop := restored.client(restored.Members[0], "shop")
			found, err := shop.Get(ctx, "/shop/", clientv3.WithPrefix())
			require.NoError(t, err)
			require.EqualValues(t, 1, found.Count)
			if program == programs.Etcd {
				require.NoError(t, put(t, shop, "/shop/b", "v"))
				continue
			}
			clustertest.Await(t, func(context.Context) error {
				if used := restored.used(); !maps.Equal(used, map[string]uint64{"/shop/ keys": 1, "shop leases": 1}) {
					return fmt.Errorf("the use is %v", used)
				}
				return nil
			})
			requireOverLimit(t, put(t, shop, "/shop/b", "v"), `prefix "/shop/" is limited to 1 keys`)
		}
	}
}
