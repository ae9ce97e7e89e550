package main

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"os"
	"path/filepath"
	"syscall"

	"quorate/tests/compat/cluster"
)

// encrypted is traffic that the members store under a key.
type encrypted struct{ traffic }

func (e encrypted) run(ctx context.Context, programs cluster.Programs, c *cluster.Cluster) (measurement, error) {
	key, file := make([]byte, 32), filepath.Join(c.Members[0].Dir(), "keys")
	rand.Read(key)
	for _, m := range c.Members {
		m.Settings["encryption-key-file"] = file
	}
	if err := errors.Join(os.WriteFile(file, base64.StdEncoding.AppendEncode(nil, key), 0o600), c.Restart(ctx, syscall.SIGTERM)); err != nil {
		return nil, err
	}
	for _, m := range c.Members {
		if err := cluster.Await(ctx, func(context.Context) error { return isEncrypted(m) }); err != nil {
			return nil, err
		}
	}
	return e.traffic.run(ctx, programs, c)
}

func isEncrypted(m *cluster.Member) error {
	stale, err := m.Metric("/metrics", "quorate_encryption_stale_files", `place="database"`)
	if err == nil && stale > 0 {
		err = errors.New("the database is still in the clear")
	}
	return err
}
