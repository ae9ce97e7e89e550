package main

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"quorate/tests/compat/cluster"
	"quorate/tests/compat/migration/snapshot"
)

// backedUp is traffic that the cluster saves to a directory. It does so every second, so that nearly
// all of that work falls within a run of a few seconds.
type backedUp struct{ traffic }

func (b backedUp) run(ctx context.Context, programs cluster.Programs, c *cluster.Cluster) (measurement, error) {
	url, err := startBackup(ctx, programs, c, "1s")
	if err != nil {
		return nil, err
	}
	m, err := b.traffic.run(ctx, programs, c)
	if err != nil {
		return nil, err
	}
	return m, awaitBackup(ctx, programs, url, int64(b.writes(b.requests))+1)
}

// restoredChanges is how many puts follow the only full backup, and so are applied by a restore.
type restoredChanges int

const (
	changedKeys = 100_000
	// Kubernetes compacts every five minutes, and keeps the last five.
	periodsPerHour = 12
)

func (restoredChanges) configure(config *cluster.Config) { config.Size = 1 }

func (changes restoredChanges) run(ctx context.Context, programs cluster.Programs, c *cluster.Cluster) (measurement, error) {
	url, err := startBackup(ctx, programs, c, "10s")
	if err != nil {
		return nil, err
	}
	m, last := c.Members[0], int64(changes)+1
	if err := changes.write(ctx, pb.NewKVClient(m.Conn())); err != nil {
		return nil, err
	}
	live, err := pb.NewMaintenanceClient(m.Conn()).HashKV(ctx, &pb.HashKVRequest{})
	if err := errors.Join(err, awaitBackup(ctx, programs, url, last), m.Stop(syscall.SIGTERM), os.RemoveAll(m.DataDir())); err != nil {
		return nil, err
	}

	var complaint bytes.Buffer
	restore := snapshot.RestoreCommand(ctx, programs, m, url)
	restore.Stderr, restore.Env = &complaint, append(restore.Env, "TMPDIR="+m.Dir())
	if err := restore.Start(); err != nil {
		return nil, err
	}
	figures, err := watchHeap("restore", restore.Process.Pid, restore.Wait)
	if err != nil {
		return nil, fmt.Errorf("%w\n%s", err, &complaint)
	}
	if err := errors.Join(m.Start(), awaitHealthyAtLength(ctx, m)); err != nil {
		return nil, err
	}
	restored, err := pb.NewMaintenanceClient(m.Conn()).HashKV(ctx, &pb.HashKVRequest{})
	if err == nil && (restored.Hash != live.Hash || restored.HashRevision != last) {
		err = fmt.Errorf("the restored member has %v, and the live one had %v", restored, live)
	}
	return figures, err
}

func (changes restoredChanges) write(ctx context.Context, kv pb.KVClient) error {
	putsPerCompaction := int(changes) / periodsPerHour
	for done := 0; done < int(changes); done += putsPerCompaction {
		if done > putsPerCompaction {
			if _, err := kv.Compact(ctx, &pb.CompactionRequest{Revision: int64(done - putsPerCompaction), Physical: true}); err != nil {
				return err
			}
		}
		_, err := inParallel(500, min(putsPerCompaction, int(changes)-done), func(_, n int) error {
			value := make([]byte, valueBytes)
			rand.Read(value)
			_, err := kv.Put(ctx, &pb.PutRequest{Key: snapshot.Key((done + n) % changedKeys), Value: value})
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// startBackup restarts the members with a directory of the cluster's own, and waits for the full backup.
func startBackup(ctx context.Context, programs cluster.Programs, c *cluster.Cluster, interval string) (url string, err error) {
	dir := filepath.Join(c.Members[0].Dir(), "backups")
	url = "file://" + dir
	for _, m := range c.Members {
		m.Settings["backup-url"], m.Settings["backup-interval"] = url, interval
	}
	if err := errors.Join(os.Mkdir(dir, 0o700), c.Restart(ctx, syscall.SIGTERM)); err != nil {
		return "", err
	}
	return url, awaitBackup(ctx, programs, url, 1)
}

// awaitBackup waits until one span reaches from the first revision to this one.
func awaitBackup(ctx context.Context, programs cluster.Programs, url string, revision int64) error {
	return cluster.Await(ctx, func(ctx context.Context) error {
		output, err := snapshot.Run(snapshot.Command(ctx, programs.Quorate, "backup", "list", url, "-w", "json"))
		var spans []struct{ ToRevision int64 }
		if err == nil {
			err = json.Unmarshal([]byte(output), &spans)
		}
		if err == nil && (len(spans) != 1 || spans[0].ToRevision < revision) {
			err = fmt.Errorf("the backup is not one span up to revision %d: %s", revision, output)
		}
		return err
	})
}
