//go:build explore

package differential

import (
	"context"
	"fmt"
	"google.golang.org/grpc"
	"google.golang.org/grpc/status"
	"maps"
	"slices"
	"sync"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"quorate/tests/compat/cluster/clustertest"
)

func TestExplore(t *testing.T) {
	programs := clustertest.Programs(t)
	m := match{reference: programs.Etcd, candidate: programs.Quorate}
	var mu sync.Mutex
	counts, times := map[string]int{}, map[string]time.Duration{}
	m.candidateDialOptions = []grpc.DialOption{grpc.WithChainUnaryInterceptor(func(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
		t0 := time.Now()
		err := invoke(ctx, method, request, reply, conn, options...)
		mu.Lock()
		defer mu.Unlock()
		k := method + " " + status.Code(err).String()
		counts[k]++
		times[k] += time.Since(t0)
		return err
	})}
	t.Cleanup(func() {
		for _, k := range slices.Sorted(maps.Keys(counts)) {
			fmt.Println("STAT", k, counts[k], times[k]/time.Duration(counts[k]))
		}
	})
	seed := numberFromEnvironment(t, "COMPAT_SEED", defaultSeed)
	for index := range int(numberFromEnvironment(t, "N", 40)) {
		e := generateEpisode(seed, index, episodeLength)
		if numberFromEnvironment(t, "AUTH", 0) == 1 && !e.auth {
			continue
		}
		if e.auth && numberFromEnvironment(t, "BIG", 0) == 0 {
			for i, st := range e.steps {
				if c, ok := st.action.(call); ok && proto.Size(c.request) > maxRequestBytes {
					e.steps[i].caller = "root"
				}
			}
		}
		t.Run(fmt.Sprintf("e%04d_m%d_a%v_%s", index, e.members, e.auth, e.gateway), func(t *testing.T) {
			t.Parallel()
			found, err := m.play(t.Context(), e)
			if err != nil {
				t.Fatal(err)
			}
			if found != nil {
				t.Errorf("step %d: %.700s\n%v", len(found.episode.steps), found.transcript[len(found.transcript)-1], found.difference)
			}
		})
	}
}
