//go:build slow

package kubernetes

import (
	"regexp"
	"testing"

	"github.com/stretchr/testify/require"

	"quorate/tests/compat/cluster"
	"quorate/tests/compat/cluster/clustertest"
	"quorate/tests/compat/cluster/lockload"
	"quorate/tests/compat/cluster/move"
	"quorate/tests/compat/cluster/move/movetest"
)

// A site is all the clients of one store.
type site struct {
	t       *testing.T
	servers []*apiserver
	traffic *configMapTraffic
	patroni []*patroniNode
	lockers []*lockUser
}

func TestKubernetesPatroniAndALockMoveToQuorateAndBackWithNoOutage(t *testing.T) {
	programs := clustertest.Programs(t)
	config := cluster.Config{Program: programs.Etcd, Size: 3, ClientPort: cluster.MutualTLS, PeerPort: cluster.MutualTLS}
	source := clustertest.Start(t, config)
	config.Authority = source.Authority
	target := clustertest.Prepare(t, config)
	config.Program = programs.Quorate
	standby := clustertest.Prepare(t, config)
	s := startSite(t, source)

	require.NoError(t, move.StartStandby(t.Context(), standby, source))
	s.moveTo(standby)
	s.expectNoOutage(func() {
		movetest.Promote(t, standby)
		for _, m := range source.Members {
			clustertest.Kill(t, m)
		}
	})

	require.NoError(t, move.RestoreTarget(t.Context(), programs, target, standby, ""))
	s.expectNoOutage(func() { movetest.HandOver(t, standby, target) })
	s.moveTo(target)
	s.expectNoOutage(func() {
		for _, m := range standby.Members {
			clustertest.Kill(t, m)
		}
	})
	s.traffic.finish(s.servers[0])
}

func startSite(t *testing.T, store *cluster.Cluster) *site {
	s := &site{t: t, patroni: []*patroniNode{{t: t, name: "ann"}, {t: t, name: "bob"}}}
	lock := &lockload.Lock{Name: "/lock", LeaseSeconds: 30, IsKept: true}
	for range 2 {
		a, locker := newAPIServer(t, store, certificateFlags(t, store)...), &lockUser{t: t, Contender: lockload.Contender{Lock: lock}}
		a.start(t)
		locker.moveTo(store)
		s.servers, s.lockers = append(s.servers, a), append(s.lockers, locker)
	}
	s.patroni[0].moveTo(store, "nobody ann")
	s.patroni[1].moveTo(store, "ann")
	s.traffic = startConfigMapTraffic(t, s.servers...)
	return s
}

// moveTo moves one client at a time. An apiserver gets no traffic while it restarts.
func (s *site) moveTo(store *cluster.Cluster) {
	for n, a := range s.servers {
		other := s.servers[1-n]
		s.traffic.routeTo(other)
		a.store = store
		a.start(s.t)
		s.traffic.routeTo(other, a)
		s.patroni[n].moveTo(store, "ann")
		s.lockers[n].moveTo(store)
	}
}

// An apiserver fills a resource's cache again whenever its own watch of the store cannot go on.
var cacheFills = regexp.MustCompile(`(?m)^apiserver_watch_cache_initializations_total.*$`)

func (s *site) expectNoOutage(change func()) {
	fills := func() (lines []string) {
		for _, a := range s.servers {
			lines = append(lines, cacheFills.FindAllString(a.run(s.t, "get --raw /metrics"), -1)...)
		}
		return lines
	}
	before := fills()
	require.NotEmpty(s.t, before)
	change()
	s.traffic.awaitProgress()
	s.lockers[0].check()
	for _, node := range s.patroni {
		node.check()
	}
	require.Equal(s.t, before, fills(), "an apiserver has listed a resource again")
}
