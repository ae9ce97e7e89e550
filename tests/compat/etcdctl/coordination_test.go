package etcdctl

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"quorate/tests/compat/cluster/clustertest"
)

func TestLockPassesToTheNextInLineAfterTheLeaderIsKilled(t *testing.T) {
	t.Parallel()
	c, ctl := startCluster(t)
	holder := ctl.start("lock door --ttl=60")
	key := holder.Line()
	waiter := ctl.start("lock door --ttl=60 echo entered")
	ctl.awaitKeys("door/", 2)

	clustertest.KillLeader(t, c)
	ctl = ctl.on(c.Running()...)
	ctl.expect("get door/ --prefix --keys-only --sort-by=CREATE --order=ASCEND --limit=1", key)
	holder.Interrupt()
	waiter.Expect("entered")
	waiter.ExpectSuccess()
	ctl.expect("get door/ --prefix", "")
}

func TestElectAnnouncesEachWinnerToAListener(t *testing.T) {
	t.Parallel()
	c, ctl := startCluster(t)
	first := ctl.start("elect chair ann")
	firstKey := first.Line()
	first.Expect("ann")
	listener := ctl.start("elect chair --listen")
	listener.Expect(firstKey, "ann")
	second := ctl.start("elect chair bob")
	ctl.awaitKeys("chair/", 2)

	clustertest.KillLeader(t, c)
	first.Interrupt()
	listener.Expect(second.Line(), "bob")
}

func (e etcdctl) awaitKeys(prefix string, count int) {
	e.t.Helper()
	clustertest.Await(e.t, func(context.Context) error {
		if keys := strings.Fields(e.run("get --prefix --keys-only " + prefix)); len(keys) != count {
			return fmt.Errorf("found %q, want %d keys", keys, count)
		}
		return nil
	})
}
