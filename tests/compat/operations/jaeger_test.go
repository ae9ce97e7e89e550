//go:build slow

package operations

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc/metadata"

	"quorate/tests/compat/cluster"
	"quorate/tests/compat/cluster/clustertest"
)

type tag struct {
	Key   string
	Value any
}

type trace struct {
	Spans []struct {
		SpanID, OperationName, ProcessID string
		References                       []struct{ RefType, SpanID string }
	}
	Processes map[string]struct{ Tags []tag }
}

// steps are "member span" for each span. It is an error if one does not hang under the client's.
func (tr trace) steps(clientSpan string) (map[string]bool, error) {
	steps, known := map[string]bool{}, map[string]bool{clientSpan: true}
	for _, span := range tr.Spans {
		known[span.SpanID] = true
	}
	for _, span := range tr.Spans {
		if len(span.References) == 0 || !known[span.References[0].SpanID] {
			return nil, fmt.Errorf("%s is an orphan", span.OperationName)
		}
		for _, tag := range tr.Processes[span.ProcessID].Tags {
			if tag.Key == "service.instance.id" {
				steps[fmt.Sprint(tag.Value, " ", span.OperationName)] = true
			}
		}
	}
	return steps, nil
}

func TestJaegerShowsAPutFromSocketToDiskOnEveryMember(t *testing.T) {
	otlp, query := clustertest.StartJaeger(t)
	c := clustertest.Start(t, cluster.Config{Program: clustertest.Programs(t).Quorate, Size: 3, Settings: cluster.Settings{
		"enable-distributed-tracing": true, "distributed-tracing-address": otlp,
	}})
	leader, follower := clustertest.Leader(t, c), c.Members[0]
	if follower == leader {
		follower = c.Members[1]
	}
	traceID, clientSpan := strings.Repeat("ab", 16), strings.Repeat("cd", 8)
	ctx := metadata.AppendToOutgoingContext(t.Context(), "traceparent", "00-"+traceID+"-"+clientSpan+"-01")
	_, err := pb.NewKVClient(follower.Conn()).Put(ctx, &pb.PutRequest{Key: []byte("k")})
	require.NoError(t, err)

	want := []string{follower.Name + " etcdserverpb.KV/Put", follower.Name + " peer.forward", leader.Name + " raft.append"}
	for _, m := range c.Members {
		want = append(want, m.Name+" log.sync", m.Name+" store.mailbox", m.Name+" store.apply")
	}
	clustertest.Await(t, func(ctx context.Context) error {
		var reply struct{ Data []trace }
		if err := fetchJSON(ctx, "http://"+query+"/api/traces/"+traceID, &reply); err != nil || len(reply.Data) != 1 {
			return fmt.Errorf("no trace: %v", err)
		}
		steps, err := reply.Data[0].steps(clientSpan)
		for _, step := range want {
			if err == nil && !steps[step] {
				err = fmt.Errorf("%s is not among %v", step, steps)
			}
		}
		return err
	})
}
