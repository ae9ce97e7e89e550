// Package etcdctl tests Quorate with the stock etcdctl, as an operator would use it.
package etcdctl

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"quorate/tests/compat/cluster"
	"quorate/tests/compat/cluster/clustertest"
)

// etcdctl runs commands against some of a cluster's members.
type etcdctl struct {
	t       *testing.T
	members []*cluster.Member
	program string
	flags   []string
	stdin   string
}

func startCluster(t *testing.T) (*cluster.Cluster, etcdctl) {
	t.Helper()
	return startConfigured(t, cluster.Config{})
}

func startConfigured(t *testing.T, config cluster.Config) (*cluster.Cluster, etcdctl) {
	t.Helper()
	programs := clustertest.Programs(t)
	config.Program, config.Size, config.ConfigFile = programs.Quorate, 3, true
	c := clustertest.Start(t, config)
	return c, etcdctl{t: t, members: c.Members, program: programs.Etcdctl}
}

func (e etcdctl) on(members ...*cluster.Member) etcdctl {
	e.members = members
	return e
}

func (e etcdctl) with(flags ...string) etcdctl {
	e.flags = slices.Concat(e.flags, flags)
	return e
}

func (e etcdctl) withInput(stdin string) etcdctl {
	e.stdin = stdin
	return e
}

// command splits the line at spaces; there is no quoting.
func (e etcdctl) command(ctx context.Context, line string) *exec.Cmd {
	args := slices.Concat([]string{"--endpoints", cluster.Endpoints(e.members...)}, e.flags, strings.Fields(line))
	cmd := cluster.Confine(exec.CommandContext(ctx, e.program, args...))
	cmd.Stdin = strings.NewReader(e.stdin)
	return cmd
}

// start is for commands that run until they are interrupted.
func (e etcdctl) start(line string) *clustertest.Process {
	e.t.Helper()
	return clustertest.StartProcess(e.t, e.command(context.Background(), line))
}

func (e etcdctl) try(line string) (string, error) {
	ctx, cancel := context.WithTimeout(e.t.Context(), cluster.Patience)
	defer cancel()
	var stderr bytes.Buffer
	cmd := e.command(ctx, line)
	cmd.Stderr = &stderr
	stdout, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("etcdctl %s: %w\n%s", line, err, &stderr)
	}
	return string(stdout), nil
}

func (e etcdctl) run(line string) string {
	e.t.Helper()
	output, err := e.try(line)
	if err != nil {
		e.t.Fatal(err)
	}
	return output
}

// expect checks the output word by word, so that an expectation fits on one line.
func (e etcdctl) expect(line, want string) {
	e.t.Helper()
	if got := strings.Join(strings.Fields(e.run(line)), " "); got != want {
		e.t.Fatalf("etcdctl %s printed %q, want %q", line, got, want)
	}
}

func (e etcdctl) expectError(line, want string) {
	e.t.Helper()
	if _, err := e.try(line); err == nil || !strings.Contains(err.Error(), want) {
		e.t.Fatalf("etcdctl %s: got error %v, want %q", line, err, want)
	}
}

func (e etcdctl) decode(line string, into any) {
	e.t.Helper()
	output := e.run(line + " --write-out=json")
	if err := json.Unmarshal([]byte(output), into); err != nil {
		e.t.Fatalf("etcdctl %s: %v in %s", line, err, output)
	}
}

// catchUp makes each member apply all that was acknowledged, by a linearizable read.
func (e etcdctl) catchUp() {
	e.t.Helper()
	for _, m := range e.members {
		e.on(m).run("get absent")
	}
}

func (e etcdctl) expectEqualHashes() {
	e.t.Helper()
	var hashes []struct {
		HashKV struct {
			Hash     uint32
			Revision int64 `json:"hash_revision"`
		}
	}
	e.decode("endpoint hashkv", &hashes)
	if len(hashes) != len(e.members) {
		e.t.Fatalf("got %d hashes from %d members", len(hashes), len(e.members))
	}
	for _, hash := range hashes {
		if hash != hashes[0] || hash.HashKV.Revision == 0 {
			e.t.Fatalf("the members' hashes disagree: %+v", hashes)
		}
	}
}
