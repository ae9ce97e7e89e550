package main

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"quorate/tests/compat/cluster"
	"quorate/tests/compat/cluster/watchload"
)

// A row is one entry of the table.
type row struct {
	name       string
	experiment experiment
	hasFloor   bool
	// quorateOnly is for what etcd would take hours over.
	quorateOnly bool
	// against, if set, is run on Quorate in the place of etcd, and at the same time: the difference
	// is smaller than the machine's drift from one turn to the next.
	against experiment
	// forEtcd, if set, is what etcd runs instead.
	forEtcd experiment
}

// isLong is for a row that runs only when it is asked for, once, and on etcd only if it has a forEtcd.
func (r row) isLong() bool { return strings.HasPrefix(r.name, "long: ") }

// This row needs a cgroup, so it too runs only when it is asked for.
const scarceMemoryRow = "scarce memory: gets among 1 GB, with 250 MB"

// An experiment gets a fresh cluster for each round.
type experiment interface {
	// configure changes the servers' default settings.
	configure(*cluster.Config)
	run(context.Context, cluster.Programs, *cluster.Cluster) (measurement, error)
}

// sizes are what flags can change about the rows.
type sizes struct {
	scale                                   float64
	permissions, cycles, megabytes, minutes int
	cgroup                                  string
}

func (s sizes) areValid() bool {
	return s.scale > 0 && min(s.permissions, s.cycles, s.megabytes, s.minutes) > 0
}

const fewPermissions = 10

// The numbers of requests keep etcd busy for a few seconds on two cores.
func (s sizes) rows() []row {
	// With fewer requests, the load generator reports no 99th percentile.
	scaled := func(requests float64) int { return max(200, int(requests*s.scale)) }
	checked := func(permissions int) row {
		return row{
			name:       fmt.Sprintf("serializable get by a user with %d permissions, 100 clients", permissions),
			experiment: traffic{gets{serializable: true}, manyPermissions(permissions), 10, 100, scaled(50_000)},
		}
	}
	resuming := func(name string, subject watchload.Subject, watches, streams, changesPerSecond int, isProxied bool) row {
		load := watchload.Resumption{Subject: subject, Watches: watches, Streams: streams, Changes: 100_000, ChangesPerSecond: changesPerSecond}
		return row{name: "resume: " + name, experiment: resumption{load, isProxied}}
	}
	// These rows are held against a bound, and not against etcd.
	deleting := func(name string, late, isProxied bool) row {
		load := watchload.Deletion{Keys: 100_000, Watchers: 200, Late: late, Varied: true}
		return row{name: "delete 100,000 keys: " + name, experiment: deletion{load, isProxied}, quorateOnly: true}
	}
	busy := traffic{puts{}, unguarded{}, 100, 1000, scaled(50_000)}
	longBusy := traffic{puts{}, unguarded{}, 100, 1000, scaled(200_000)}
	return slices.Concat([]row{
		{name: "put, 1,000 clients", experiment: traffic{puts{}, unguarded{}, 100, 1000, scaled(40_000)}, hasFloor: true},
		{name: "linearizable get, 1,000 clients", experiment: traffic{gets{}, unguarded{}, 100, 1000, scaled(40_000)}, hasFloor: true},
		{name: "serializable get, 1,000 clients", experiment: traffic{gets{serializable: true}, unguarded{}, 100, 1000, scaled(40_000)}, hasFloor: true},
		{name: "put, 1 client", experiment: traffic{puts{}, unguarded{}, 1, 1, scaled(2_000)}, hasFloor: true},
		{name: "put, 1 client with all endpoints", experiment: toEveryMember{traffic{puts{}, unguarded{}, 1, 1, scaled(2_000)}}, hasFloor: true},
		{name: "compare-and-put of 2 KB, 300 clients", experiment: clientLoad{members, 30, 300, scaled(20_000), compareAndPut}, hasFloor: true},
		{name: "page of 500 from 100,000 keys of 1 KB, one member", experiment: clientLoad{1, 1, 1, scaled(400), pagedList}, hasFloor: true},
		{name: "1,000 watchers on one key", experiment: clientLoad{members, 10, 1, scaled(300), watched{1, 1000, false}.begin}, hasFloor: true},
		{name: "put under 10,000 watchers on distinct keys", experiment: clientLoad{members, 100, 1000, 20_000, watched{10_000, 1, false}.begin}, hasFloor: true},
		{name: "keep-alive on 1,000 streams", experiment: clientLoad{members, 100, 1000, scaled(60_000), keepAlives}, hasFloor: true},
		{name: "Kubernetes between compactions, from 10,000 nodes up", experiment: largestKubernetes{kubernetes{10_000, false}}},
		{name: "Kubernetes with a compaction every 10 s, from 10,000 nodes up", experiment: largestKubernetes{kubernetes{10_000, true}}},
		{name: "restart with a million keys, one member", experiment: restart{Keys: 1_000_000, Versions: 1, ValueBytes: valueBytes}},
		{name: "first start, one member", experiment: firstStart{}},
		{name: "proxy: 10,000 watchers on one key, one member", experiment: proxied{clientLoad{1, 100, 1, scaled(200), watched{1, 10_000, true}.begin}}},
		resuming("1,000 streams, one key", watchload.OneKey, 1000, 1000, 0, false),
		resuming("1,000 streams, distinct keys and starts", watchload.DistinctKeys, 1000, 1000, 0, false),
		resuming("1,000 streams, a prefix of 5,000 keys, distinct starts", watchload.LargePrefix, 1000, 1000, 0, false),
		resuming("1,000 watches of that prefix on one stream", watchload.LargePrefix, 1000, 1, 0, false),
		resuming("3,000 streams, one key, under 3,000 changes/s", watchload.OneKey, 3000, 3000, 3000, false),
		resuming("3,000 streams, the prefix, under 3,000 changes/s", watchload.LargePrefix, 3000, 3000, 3000, false),
		resuming("1,000 streams, one key, through the proxy", watchload.OneKey, 1000, 1000, 0, true),
		deleting("200 watchers", false, false),
		deleting("200 watchers that catch up", true, false),
		deleting("200 watchers on the proxy", false, true),
		deleting("200 watchers that catch up on the proxy", true, true),
		{name: "linearizable get, 1 client", experiment: traffic{gets{}, unguarded{}, 1, 1, scaled(3_000)}},
		{name: "put with TLS and a token, 1 client", experiment: traffic{puts{}, tlsAndToken{}, 1, 1, scaled(1_500)}},
		{name: "put with TLS and a token, 1,000 clients", experiment: traffic{puts{}, tlsAndToken{}, 100, 1000, scaled(20_000)}},
		{name: "put with tracing at 1%, 1,000 clients (left: Quorate without)", experiment: traced{busy}, against: busy},
		{name: "put with the audit log, 1,000 clients (left: Quorate without)", experiment: audited{busy}, against: busy},
		{name: "put with a continuous backup, 1,000 clients (left: Quorate without)", experiment: backedUp{longBusy}, against: longBusy},
		{name: "put with encryption, 1,000 clients (left: Quorate without)", experiment: encrypted{longBusy}, against: longBusy},
		{name: "light client beside busy processors", experiment: besideFlood{busyProcessors, false}},
		{name: "light client beside 1,000 writers", experiment: besideFlood{"1,000 writers", false}},
		{name: "light client beside 1,000 writers on another member", experiment: besideFlood{"1,000 writers", true}},
		{name: "light client beside 1,000 readers", experiment: besideFlood{"1,000 readers", false}},
		{name: "light client beside lists of 100 MB", experiment: besideFlood{"lists of 100 MB", false}},
		{name: "light client beside sorts of a million keys", experiment: besideFlood{"sorts of a million keys", false}},
		checked(fewPermissions),
		checked(s.permissions),
		// After each change, etcd refuses the next until its members have been in touch for seconds.
		{name: fmt.Sprintf("%d cycles of add, promote and remove", s.cycles), experiment: cycles(s.cycles), quorateOnly: true},
		{name: fmt.Sprintf("a new member catches up on %d MB", s.megabytes), experiment: catchUp(s.megabytes)},
		{name: fmt.Sprintf("maintenance of %d MB under write load", s.megabytes), experiment: maintenance(s.megabytes)},
		{name: fmt.Sprintf("restore and backup of %d MB", s.megabytes), experiment: heap(s.megabytes)},
		{name: fmt.Sprintf("standby: cut-over from etcd with %d MB, under 1,000 writes/s", s.megabytes), experiment: cutOver(s.megabytes), quorateOnly: true},
		{name: "standby: lag while etcd takes puts from 1,000 clients", experiment: standbyLag{traffic{puts{}, unguarded{}, 100, 1000, scaled(200_000)}}, quorateOnly: true},
		{name: "standby: feed to etcd", experiment: feedRate(scaled(10_000)), quorateOnly: true},
		{name: scarceMemoryRow, experiment: withScarceMemory(s.cgroup)},
		{name: "long: a million keys of 1 KB, one member", experiment: growth{restart{Keys: 1_000_000, Versions: 1, ValueBytes: 1000}}},
		{name: "long: ten million keys of 1 KB, one member", experiment: growth{restart{Keys: 10_000_000, Versions: 1, ValueBytes: 1000}}},
		{name: "long: 100,000 leases over 10,000 connections, one member", experiment: clientLoad{1, 10_000, 10_000, 100_000, manyLeases}},
		{name: fmt.Sprintf("long: restore of %d puts from a continuous backup", scaled(3_600_000)), experiment: restoredChanges(scaled(3_600_000))},
		{
			name:       fmt.Sprintf("long: Kubernetes of %d nodes (left: etcd with a third of them)", scaled(50_000)),
			experiment: kubernetes{scaled(50_000), true}, forEtcd: kubernetes{scaled(50_000) / 3, true},
		},
		{name: "long: etcdctl check perf at size m", experiment: checkPerf("m")},
		{name: fmt.Sprintf("long: %d minutes of steady writes", s.minutes), experiment: steady(s.minutes)},
	}, storageRows(), unusualRows(scaled))
}
