package etcdctl

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"quorate/tests/compat/cluster"
)

func TestNoAcknowledgedPutIsLostWhenTheLeaderIsKilled(t *testing.T) {
	const putsPerPhase = 20
	c, ctl := startCluster(t)
	leader, err := c.Leader(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	puts := startPuts(ctl)
	defer puts.stop()

	puts.awaitMore(t, putsPerPhase)
	if err := leader.Stop(syscall.SIGKILL); err != nil {
		t.Fatal(err)
	}
	puts.awaitMore(t, putsPerPhase)
	puts.stop()

	if err := leader.Start(); err != nil {
		t.Fatal(err)
	}
	if err := leader.AwaitHealthy(t.Context()); err != nil {
		t.Fatal(err)
	}
	ctl.catchUp()
	for _, m := range c.Members {
		// A serializable read shows the member's own copy.
		stored := strings.Fields(ctl.on(m).run("get put/ --prefix --print-value-only --consistency=s"))
		for _, value := range puts.acknowledged {
			if !slices.Contains(stored, value) {
				t.Errorf("%s lost the acknowledged put/%s", m.Name, value)
			}
		}
	}
	ctl.expectEqualHashes()
}

// A putStream keeps one etcdctl put in flight on each member, so that the kill meets both the
// leader's own writes and forwarded ones.
type putStream struct {
	cancel  context.CancelFunc
	writers sync.WaitGroup

	mutex        sync.Mutex
	acknowledged []string
}

func startPuts(ctl etcdctl) *putStream {
	ctx, cancel := context.WithCancel(ctl.t.Context())
	p := &putStream{cancel: cancel}
	for _, m := range ctl.members {
		p.writers.Go(func() {
			for n := 0; ctx.Err() == nil; n++ {
				value := fmt.Sprintf("%s-%d", m.Name, n)
				// A put that fails may or may not have been applied, and either is right.
				if _, err := ctl.on(m).try(fmt.Sprintf("put put/%s %s --command-timeout=2s", value, value)); err == nil {
					p.mutex.Lock()
					p.acknowledged = append(p.acknowledged, value)
					p.mutex.Unlock()
				}
			}
		})
	}
	return p
}

func (p *putStream) count() int {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	return len(p.acknowledged)
}

func (p *putStream) awaitMore(t *testing.T, more int) {
	t.Helper()
	goal := p.count() + more
	if err := cluster.Await(t.Context(), func(context.Context) error {
		if count := p.count(); count < goal {
			return fmt.Errorf("%d puts were acknowledged, want %d", count, goal)
		}
		return nil
	}); err != nil {
		t.Fatal(err)
	}
}

func (p *putStream) stop() {
	p.cancel()
	p.writers.Wait()
}
