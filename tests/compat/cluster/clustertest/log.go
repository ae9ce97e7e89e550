package clustertest

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	"quorate/tests/compat/cluster"
)

// AwaitLog waits for a line that holds all the parts, in upper or lower case.
func AwaitLog(t *testing.T, m *cluster.Member, parts ...string) {
	t.Helper()
	Await(t, func(context.Context) error { return findInLog(m, parts) })
}

// ExpectFailure expects a member to end with an error, and with a line that holds all the parts.
func ExpectFailure(t *testing.T, m *cluster.Member, parts ...string) {
	t.Helper()
	code, err := m.AwaitExit()
	if err != nil {
		t.Fatal(err)
	}
	if code <= 0 {
		t.Fatalf("%s ended with code %d, want an error", m.Name, code)
	}
	if err := findInLog(m, parts); err != nil {
		t.Fatal(err)
	}
}

func findInLog(m *cluster.Member, parts []string) error {
	for line := range strings.Lines(strings.ToLower(m.Log())) {
		if !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(line, strings.ToLower(part)) }) {
			return nil
		}
	}
	return fmt.Errorf("no line of %s's log holds all of %q", m.Name, parts)
}
