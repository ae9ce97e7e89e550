package main

import (
	"context"
	"fmt"

	"quorate/tests/compat/cluster"
)

// A row is one entry of the table.
type row struct {
	name       string
	experiment experiment
	// quorateOnly is for what etcd would take hours over.
	quorateOnly bool
	// against, if set, is run on Quorate in the place of etcd, and at the same time: the difference
	// is smaller than the machine's drift from one turn to the next.
	against experiment
}

// An experiment gets a fresh cluster for each round.
type experiment interface {
	// configure changes the servers' default settings.
	configure(*cluster.Config)
	run(context.Context, cluster.Programs, *cluster.Cluster) (measurement, error)
}

// sizes are what flags can change about the rows.
type sizes struct {
	scale                          float64
	permissions, cycles, megabytes int
}

func (s sizes) areValid() bool {
	return s.scale > 0 && min(s.permissions, s.cycles, s.megabytes) > 0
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
	busy := traffic{puts{}, unguarded{}, 100, 1000, scaled(50_000)}
	return []row{
		{name: "put, 1 client", experiment: traffic{puts{}, unguarded{}, 1, 1, scaled(1_500)}},
		{name: "put, 1,000 clients", experiment: traffic{puts{}, unguarded{}, 100, 1000, scaled(20_000)}},
		{name: "linearizable get, 1 client", experiment: traffic{gets{}, unguarded{}, 1, 1, scaled(3_000)}},
		{name: "linearizable get, 1,000 clients", experiment: traffic{gets{}, unguarded{}, 100, 1000, scaled(35_000)}},
		{name: "put with TLS and a token, 1 client", experiment: traffic{puts{}, tlsAndToken{}, 1, 1, scaled(1_500)}},
		{name: "put with TLS and a token, 1,000 clients", experiment: traffic{puts{}, tlsAndToken{}, 100, 1000, scaled(20_000)}},
		{name: "put with tracing at 1%, 1,000 clients (left: Quorate without)", experiment: traced{busy}, against: busy},
		checked(fewPermissions),
		checked(s.permissions),
		// After each change, etcd refuses the next until its members have been in touch for seconds.
		{name: fmt.Sprintf("%d cycles of add, promote and remove", s.cycles), experiment: cycles(s.cycles), quorateOnly: true},
		{name: fmt.Sprintf("a new member catches up on %d MB", s.megabytes), experiment: catchUp(s.megabytes)},
		{name: fmt.Sprintf("maintenance of %d MB under write load", s.megabytes), experiment: upkeep(s.megabytes)},
		{name: fmt.Sprintf("restore and backup of %d MB", s.megabytes), experiment: heap(s.megabytes)},
	}
}
