package main

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	"quorate/tests/compat/cluster"
)

// audited is traffic of which the members write an audit log.
type audited struct{ traffic }

func (a audited) configure(config *cluster.Config) {
	a.traffic.configure(config)
	config.Settings["audit-log-path"] = "audit.log"
}

func (a audited) run(ctx context.Context, programs cluster.Programs, c *cluster.Cluster) (measurement, error) {
	m, err := a.traffic.run(ctx, programs, c)
	log, statErr := os.Stat(filepath.Join(c.Members[0].Dir(), "audit.log"))
	if statErr == nil && log.Size() == 0 {
		statErr = errors.New("the audit log is empty")
	}
	return m, errors.Join(err, statErr)
}
