// Package snapshot takes and restores backups with the commands that an operator would use.
package snapshot

import (
	"bytes"
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"

	"quorate/tests/compat/cluster"
)

// Etcdutl is etcd's program for files. Quorate has the same commands built in.
func Etcdutl(programs cluster.Programs) string {
	return filepath.Join(filepath.Dir(programs.Etcd), "etcdutl")
}

// Command is a tool's command line, not yet started.
func Command(ctx context.Context, program string, args ...string) *exec.Cmd {
	return cluster.Confine(exec.CommandContext(ctx, program, args...))
}

// Run returns a command's standard output. Its standard error goes into the error.
func Run(cmd *exec.Cmd) (string, error) {
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	stdout, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%s: %w\n%s", strings.Join(cmd.Args, " "), err, &stderr)
	}
	return string(stdout), err
}

// Save backs a member up into a file. It logs in as root if authentication is on.
func Save(ctx context.Context, programs cluster.Programs, m *cluster.Member, file string) error {
	login := "--user=" + cluster.Root + ":" + cluster.Password(cluster.Root)
	_, err := Run(Command(ctx, programs.Etcdctl, "--endpoints="+m.ClientURL(), login, "snapshot", "save", file))
	return err
}

// RestoreCommand makes the data directory of a prepared member, with its own server's tool.
func RestoreCommand(ctx context.Context, programs cluster.Programs, m *cluster.Member, file string, flags ...string) *exec.Cmd {
	tool := m.Program
	if cluster.IsEtcd(tool) {
		tool = Etcdutl(programs)
		// An older release of etcd has its own.
		if own, err := exec.LookPath(filepath.Join(filepath.Dir(m.Program), "etcdutl")); err == nil {
			tool = own
		}
	}
	args := append([]string{"snapshot", "restore", file}, flags...)
	for _, name := range []string{"name", "data-dir", "initial-cluster", "initial-cluster-token", "initial-advertise-peer-urls"} {
		args = append(args, fmt.Sprintf("--%s=%v", name, m.Settings[name]))
	}
	return Command(ctx, tool, args...)
}

// Restore starts a prepared cluster from a file.
func Restore(ctx context.Context, programs cluster.Programs, c *cluster.Cluster, file string, flags ...string) error {
	for _, m := range c.Members {
		if _, err := Run(RestoreCommand(ctx, programs, m, file, flags...)); err != nil {
			return err
		}
	}
	return c.Start(ctx)
}
