package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"quorate/tests/compat/cluster"
)

const (
	members = 3
	// The load generator sets no deadlines, so a stuck server would hold it for ever.
	roundTimeout = 3 * time.Hour
)

// isFloor tells whether the server stores nothing, so that nothing can be read back.
func isFloor(c *cluster.Cluster) bool { return strings.HasSuffix(c.Members[0].Program, "floor") }

// A figure is one number that was measured.
type figure struct {
	name           string
	value          float64
	decimals       int
	higherIsBetter bool
}

func (f figure) String() string { return fmt.Sprintf("%.*f", f.decimals, f.value) }

// A measurement is one round of one row on one server. A row's figures are always in one order.
type measurement []figure

func (m measurement) String() string {
	var parts []string
	for _, f := range m {
		parts = append(parts, fmt.Sprintf("%s: %v", f.name, f))
	}
	return strings.Join(parts, "; ")
}

func (b bench) measure(ctx context.Context, program string, e experiment) (measurement, error) {
	ctx, cancel := context.WithTimeout(ctx, roundTimeout)
	defer cancel()
	config := cluster.Config{Program: program, Size: members, ParentDir: b.dir, Settings: cluster.Settings{}}
	e.configure(&config)
	// Floors share nothing, so a watcher and its writer need the same one. A clientLoad's client has one
	// connection however many there are.
	if _, isClientLoad := e.(clientLoad); isClientLoad && program == b.floor {
		config.Size = 1
	}
	c, err := cluster.Prepare(config)
	if err != nil {
		return nil, err
	}
	m, err := b.startAndRun(ctx, c, e)
	if err != nil {
		err = fmt.Errorf("%w\n%s", err, c.Logs())
	}
	return m, errors.Join(err, c.Close())
}

func (b bench) startAndRun(ctx context.Context, c *cluster.Cluster, e experiment) (measurement, error) {
	if p, isPreparer := e.(preparer); isPreparer {
		if err := p.prepare(ctx, c); err != nil {
			return nil, err
		}
	}
	if err := c.Start(ctx); err != nil {
		return nil, err
	}
	return e.run(ctx, b.programs, c)
}
