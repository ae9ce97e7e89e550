// Package clustertest ties a cluster's life to a test's.
package clustertest

import (
	"testing"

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
	c, err := cluster.Start(t.Context(), config)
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
