// Package move takes a cluster to Quorate and back with the commands that an operator would use.
//
//	err := move.StartStandby(ctx, standby, source)
//	_, err = move.Run(ctx, standby, "standby", "promote")
//	err = move.RestoreTarget(ctx, programs, target, standby, "")
//	feed, err := move.Feed(ctx, standby, target, "--hand-over")
package move

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"quorate/tests/compat/cluster"
	"quorate/tests/compat/migration/snapshot"
)

// The phases of a standby.
const (
	Seeding     = "seeding"
	Following   = "following"
	Fencing     = "fencing"
	Primary     = "primary"
	HandingOver = "handing-over"
)

// Configure gives a prepared cluster the settings of a standby. It reaches the source at the
// members' URLs, unless others are given.
func Configure(standby, source *cluster.Cluster, urls ...string) error {
	settings, err := rootSettings(source, "standby-")
	if urls == nil {
		urls = cluster.ClientURLs(source.Members...)
	}
	settings["standby-of"] = strings.Join(urls, ",")
	for _, m := range standby.Members {
		maps.Copy(m.Settings, settings)
	}
	return err
}

// StartStandby configures and starts a prepared cluster, and returns once it follows the source.
func StartStandby(ctx context.Context, standby, source *cluster.Cluster, urls ...string) error {
	if err := Configure(standby, source, urls...); err != nil {
		return err
	}
	if err := standby.Start(ctx); err != nil {
		return err
	}
	if err := AwaitPhase(ctx, standby, Following); err != nil || !source.HasAuth() {
		return err
	}
	return standby.LogInAsRoot(ctx)
}

// CheckPhase returns an error unless the metrics of all these members show the phase.
func CheckPhase(phase string, members ...*cluster.Member) error {
	for _, m := range members {
		if value, err := m.Metric("/metrics", "quorate_standby_phase", fmt.Sprintf("phase=%q", phase)); value != 1 {
			return fmt.Errorf("%s is not in the phase %s (error: %v)", m.Name, phase, err)
		}
	}
	return nil
}

// AwaitPhase waits until every running member is in the phase.
func AwaitPhase(ctx context.Context, c *cluster.Cluster, phase string) error {
	return cluster.Await(ctx, func(context.Context) error { return CheckPhase(phase, c.Running()...) })
}

// Command is one of Quorate's commands, aimed at the cluster as root, and not yet started.
func Command(ctx context.Context, c *cluster.Cluster, args ...string) (*exec.Cmd, error) {
	flags, err := rootFlags(c, c.Running()...)
	return snapshot.Command(ctx, c.Members[0].Program, slices.Concat(args, flags)...), err
}

// Run returns the standard output of a Command. Its standard error goes into the error.
func Run(ctx context.Context, c *cluster.Cluster, args ...string) (string, error) {
	cmd, err := Command(ctx, c, args...)
	if err != nil {
		return "", err
	}
	return snapshot.Run(cmd)
}

// A Status is what `quorate standby status` prints.
type Status struct {
	Phase                          string
	Revision, SourceRevision, Lag  int64
	Hashes, DirectClients, Problem string
}

// StatusOf takes seconds, since the command samples the source's metrics.
func StatusOf(ctx context.Context, c *cluster.Cluster) (status Status, err error) {
	output, err := Run(ctx, c, "standby", "status", "-w", "json")
	if err == nil {
		err = json.Unmarshal([]byte(output), &status)
	}
	return status, err
}

// RestoreTarget starts a prepared cluster of etcd from a backup of the primary. For an etcd before
// 3.7, olderVersion names its version, and programs.Etcd is that etcd.
func RestoreTarget(ctx context.Context, programs cluster.Programs, target, primary *cluster.Cluster, olderVersion string) error {
	file := filepath.Join(target.Members[0].Dir(), "back.db")
	flags, err := rootFlags(primary, primary.Running()[0])
	if err != nil {
		return err
	}
	program := programs.Etcdctl
	if olderVersion != "" {
		program, flags = programs.Quorate, append(flags, "--for-etcd="+olderVersion)
	}
	if _, err := snapshot.Run(snapshot.Command(ctx, program, append([]string{"snapshot", "save", file}, flags...)...)); err != nil {
		return err
	}
	if err := snapshot.Restore(ctx, programs, target, file); err != nil || !primary.HasAuth() {
		return err
	}
	return target.LogInAsRoot(ctx)
}

// Feed is `quorate standby feed`, not yet started. It reaches the target at the members' URLs,
// unless the flags have --to.
func Feed(ctx context.Context, primary, target *cluster.Cluster, flags ...string) (*exec.Cmd, error) {
	settings, err := rootSettings(target, "to-")
	if err != nil {
		return nil, err
	}
	if !slices.Contains(flags, "--to") {
		settings["to"] = cluster.Endpoints(target.Members...)
	}
	return Command(ctx, primary, slices.Concat([]string{"standby", "feed"}, settings.Flags(), flags)...)
}
