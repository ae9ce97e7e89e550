// Package clustertest ties the lives of a cluster and of its clients to a test's.
package clustertest

import (
	"context"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"

	"quorate/tests/compat/cluster"
)

// Programs fails the test if it was not started through tests/compat/run.
func Programs(t *testing.T) cluster.Programs {
	t.Helper()
	programs, err := cluster.FindPrograms()
	if err != nil {
		t.Fatal(err)
	}
	return programs
}

// Start runs a cluster until the test ends, and shows its logs if the test fails.
func Start(t *testing.T, config cluster.Config) *cluster.Cluster {
	t.Helper()
	c := Prepare(t, config)
	if err := c.Start(t.Context()); err != nil {
		t.Fatal(err)
	}
	return c
}

// Prepare is like Start, but leaves it to the test to start the members.
func Prepare(t *testing.T, config cluster.Config) *cluster.Cluster {
	t.Helper()
	c, err := cluster.Prepare(config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		logs := c.Logs()
		if err := c.Close(); err != nil {
			t.Error(err)
		}
		if t.Failed() {
			t.Log(logs)
		}
	})
	return c
}

// StartThree runs three members of Quorate with the default settings.
func StartThree(t *testing.T) *cluster.Cluster {
	t.Helper()
	return Start(t, cluster.Config{Program: Programs(t).Quorate, Size: 3})
}

// Leader waits for one.
func Leader(t *testing.T, c *cluster.Cluster) *cluster.Member {
	t.Helper()
	leader, err := c.Leader(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	return leader
}

// Kill stops a member with no warning.
func Kill(t *testing.T, m *cluster.Member) {
	t.Helper()
	if err := m.Stop(syscall.SIGKILL); err != nil {
		t.Fatal(err)
	}
}

// KillLeader returns once the other members serve under a new one.
func KillLeader(t *testing.T, c *cluster.Cluster) {
	t.Helper()
	Kill(t, Leader(t, c))
	Leader(t, c)
	for _, m := range c.Running() {
		if err := m.AwaitHealthy(t.Context()); err != nil {
			t.Fatal(err)
		}
	}
}

// Await fails the test if check never returns nil.
func Await(t *testing.T, check func(context.Context) error) {
	t.Helper()
	if err := cluster.Await(t.Context(), check); err != nil {
		t.Fatal(err)
	}
}

// Context bounds a whole test, for clients that would otherwise retry for ever.
func Context(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 4*cluster.Patience)
	t.Cleanup(cancel)
	return ctx
}

// Loopback is an address that stays reserved until the test ends.
func Loopback(t *testing.T) string {
	port, err := cluster.ReservePort()
	require.NoError(t, err)
	t.Cleanup(port.Release)
	return port.Address()
}

// Reconnecting makes a connection that outlasts the member's restarts.
func Reconnecting(t *testing.T, m *cluster.Member) *grpc.ClientConn {
	t.Helper()
	soon := backoff.Config{BaseDelay: 50 * time.Millisecond, Multiplier: 1.5, MaxDelay: 300 * time.Millisecond}
	conn, err := m.Dial(m.TLS, grpc.WithConnectParams(grpc.ConnectParams{Backoff: soon, MinConnectTimeout: cluster.Patience}))
	require.NoError(t, err)
	t.Cleanup(func() { conn.Close() })
	return conn
}
