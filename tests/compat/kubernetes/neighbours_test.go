//go:build slow

package kubernetes

// The clients that share the store with Kubernetes in the live move.

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"quorate/tests/compat/cluster"
	"quorate/tests/compat/cluster/clustertest"
	"quorate/tests/compat/cluster/lockload"
	"quorate/tests/compat/cluster/move"
)

// A patroniNode is restarted to move, since Patroni reads the store's hosts only at its start.
type patroniNode struct {
	t       *testing.T
	name    string
	process *clustertest.Process
	input   io.Writer
	// leaders are those that its present process should have seen.
	leaders string
}

func (p *patroniNode) moveTo(store *cluster.Cluster, leaders string) {
	if p.process != nil {
		p.check()
		p.process.Kill()
	}
	files, err := store.IssueClient("patroni")
	require.NoError(p.t, err)
	settings, err := json.Marshal(map[string]string{
		"hosts": store.Members[0].ClientAddress(), "protocol": "https", "cacert": files.CA, "cert": files.Cert, "key": files.Key,
	})
	require.NoError(p.t, err)
	python := filepath.Join(clustertest.Programs(p.t).Installed, "python/bin/python")
	cmd := cluster.Confine(exec.Command(python, "-u", "-B", "../clients/python/patroni_node.py", p.name, string(settings)))
	p.input, err = cmd.StdinPipe()
	require.NoError(p.t, err)
	p.process, p.leaders = clustertest.StartProcess(p.t, cmd), leaders
	p.check()
}

func (p *patroniNode) check() {
	p.t.Helper()
	_, err := fmt.Fprintln(p.input)
	require.NoError(p.t, err)
	p.process.Expect("leaders: " + p.leaders)
}

// A lockUser holds a lock for good, or waits for it.
type lockUser struct {
	t *testing.T
	lockload.Contender
	stop func()
}

func (u *lockUser) moveTo(store *cluster.Cluster) {
	if u.stop != nil {
		u.stop()
	}
	client, err := move.Connect(store, "locker")
	require.NoError(u.t, err)
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { assert.NoError(u.t, u.Run(ctx, client)) })
	u.stop = sync.OnceFunc(func() {
		cancel()
		running.Wait()
		client.Close()
	})
	u.t.Cleanup(u.stop)
	u.check()
}

// check returns once the holder has found again that the lock is its own.
func (u *lockUser) check() {
	u.t.Helper()
	goal := u.Lock.Checks() + 2
	clustertest.Await(u.t, func(context.Context) error {
		if u.Lock.Checks() < goal {
			return errors.New("nobody holds the lock")
		}
		return nil
	})
}
