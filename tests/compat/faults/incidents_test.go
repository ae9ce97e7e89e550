//go:build slow

package faults

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/authpb"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc/metadata"

	"quorate/tests/compat/cluster"
	"quorate/tests/compat/cluster/clustertest"
)

// A timelineRow is what Jaeger shows of a span.
type timelineRow struct {
	service, name string
	took          time.Duration
	tags          map[string]any
}

// askJaeger waits until the rows of the traces that a query finds satisfy the check.
func askJaeger(t *testing.T, address, query string, check func([]timelineRow) bool) {
	clustertest.Await(t, func(context.Context) error {
		response, err := cluster.HTTPClient(nil).Get("http://" + address + "/api/traces" + query)
		if err != nil {
			return err
		}
		var reply struct {
			Data []struct {
				Processes map[string]struct{ ServiceName string }
				Spans     []struct {
					OperationName, ProcessID string
					Duration                 time.Duration
					Tags                     []struct{ Key, Value any }
				}
			}
		}
		err = errors.Join(json.NewDecoder(response.Body).Decode(&reply), response.Body.Close())
		var rows []timelineRow
		for _, trace := range reply.Data {
			for _, span := range trace.Spans {
				row := timelineRow{trace.Processes[span.ProcessID].ServiceName, span.OperationName, span.Duration * time.Microsecond, map[string]any{}}
				for _, tag := range span.Tags {
					row.tags[fmt.Sprint(tag.Key)] = tag.Value
				}
				rows = append(rows, row)
			}
		}
		if err == nil && !check(rows) {
			err = fmt.Errorf("%s finds %v", query, rows)
		}
		return err
	})
}

func named(rows []timelineRow, name string) (longest timelineRow, count int) {
	for _, row := range rows {
		if strings.HasPrefix(row.name, name) {
			if count++; row.took >= longest.took {
				longest = row
			}
		}
	}
	return longest, count
}

// Each incident is found as docs/troubleshooting.md says.
func TestTheCauseOfEachOfFiveIncidentsIsFoundWithTheToolsAlone(t *testing.T) {
	otlp, jaeger := clustertest.StartJaeger(t)
	preloadDiskFaults(t)
	program, ctx := clustertest.Programs(t).Quorate, t.Context()
	c := clustertest.Prepare(t, cluster.Config{Program: program, Size: 3, Settings: cluster.Settings{
		"enable-distributed-tracing": true, "distributed-tracing-address": otlp, "bcrypt-cost": 4,
		"distributed-tracing-slow-threshold": "200ms", "quota-backend-bytes": 20_000_000,
	}})
	disks := map[*cluster.Member]*disk{}
	for _, m := range c.Members {
		disks[m] = newDisk(t, m)
	}
	require.NoError(t, c.Start(ctx))
	follower := c.Members[0]
	if follower == clustertest.Leader(t, c) {
		follower = c.Members[1]
	}
	for _, name := range []string{"app", "deploy", "reporter"} {
		require.NoError(t, c.AddUser(ctx, name, cluster.Prefix(authpb.Permission_READWRITE, "/app/")))
	}
	require.NoError(t, c.EnableAuth(ctx))
	kv := pb.NewKVClient(follower.Conn())
	as := func(user string) context.Context {
		token, err := cluster.LogIn(ctx, follower.Conn(), user, cluster.Password(user))
		require.NoError(t, err)
		return cluster.WithToken(ctx, token)
	}
	app, deploy, reporter := as("app"), as("deploy"), as("reporter")
	put := func(ctx context.Context, key string, bytes int) error {
		_, err := kv.Put(ctx, &pb.PutRequest{Key: []byte(key), Value: make([]byte, bytes)})
		return err
	}
	traced := func(traceID string) context.Context {
		return metadata.AppendToOutgoingContext(app, "traceparent", "00-"+traceID+"-0123456789abcdef-01")
	}
	quorate := func(t *testing.T, words ...string) (rows []map[string]any) {
		words = append(words, "-w=json", "--endpoints="+c.Members[2].ClientURL(), "--user=root:"+cluster.Password(cluster.Root))
		output, err := cluster.Confine(exec.Command(program, words...)).Output()
		require.NoError(t, errors.Join(err, json.Unmarshal(output, &rows)))
		require.NotEmpty(t, rows)
		return rows
	}

	t.Run("a slow follower disk", func(t *testing.T) {
		traceID := strings.Repeat("a1", 16)
		disks[follower].set(syncDelayMilliseconds, 400)
		require.NoError(t, errors.Join(put(app, "/app/slow", 1), put(traced(traceID), "/app/traced", 1)))
		disks[follower].heal()
		askJaeger(t, jaeger, "?service=etcd&minDuration=200ms&tags="+url.QueryEscape(`{"key":"/app/slow"}`), func(rows []timelineRow) bool {
			stage, _ := named(rows, "stage.")
			return stage.name == "stage.consensus" && stage.service == "etcd/"+follower.Name
		})
		askJaeger(t, jaeger, "/"+traceID, func(rows []timelineRow) bool {
			sync, count := named(rows, "log.sync")
			return count == 3 && sync.service == "etcd/"+follower.Name
		})
	})

	t.Run("a denied write", func(t *testing.T) {
		require.Error(t, put(traced(strings.Repeat("b2", 16)), "/billing/x", 1))
		askJaeger(t, jaeger, "?service=etcd&tags="+url.QueryEscape(`{"error.type":"PERMISSION_DENIED"}`), func(rows []timelineRow) bool {
			call, _ := named(rows, "etcdserverpb.KV/Put")
			step, _ := named(rows, "auth.authorize")
			return call.tags["user.name"] == "app" && call.tags["key"] == "/billing/x" && call.tags["client.address"] != nil &&
				step.tags["otel.status_description"] == "etcdserver: permission denied"
		})
	})

	t.Run("a deleted prefix", func(t *testing.T) {
		require.NoError(t, errors.Join(put(app, "/app/config/a", 1), put(app, "/app/config/b", 1)))
		_, err := kv.DeleteRange(deploy, &pb.DeleteRangeRequest{Key: []byte("/app/config/"), RangeEnd: []byte("/app/config0")})
		require.NoError(t, err)
		var seen []string
		for _, version := range quorate(t, "history", "/app/config/", "--prefix") {
			seen = append(seen, fmt.Sprint(version["user"], " ", version["type"], " ", version["key"]))
		}
		require.Equal(t, []string{"app put /app/config/a", "app put /app/config/b", "deploy delete /app/config/a", "deploy delete /app/config/b"}, seen)
	})

	t.Run("a client that lists too much", func(t *testing.T) {
		require.NoError(t, put(app, "/app/pods/web", 500_000))
		for range 20 {
			_, err := kv.Range(reporter, &pb.RangeRequest{Key: []byte("/app/pods/"), RangeEnd: []byte("/app/pods0")})
			require.NoError(t, err)
		}
		first := quorate(t, "top", "--once", "--sort=bytes")[0]
		require.Equal(t, []any{"reporter", "Range", "/app/pods/"}, []any{first["user"], first["method"], first["prefix"]})
	})

	t.Run("a prefix that fills the store", func(t *testing.T) {
		var err error
		for n := 0; err == nil; n++ {
			err = put(deploy, fmt.Sprint("/app/events/", n), 200_000)
		}
		require.ErrorContains(t, err, "database space exceeded")
		require.Equal(t, "/app/events/", quorate(t, "usage", "--depth=2")[0]["prefix"])
		require.Equal(t, "deploy", quorate(t, "history", "/app/events/", "--prefix", "--limit=1")[0]["user"])
	})
}
