// Package differential sends the same requests to etcd and to Quorate and compares the answers.
//
// A seed yields an episode: settings and a list of steps (generate*.go). A session plays it on
// fresh servers and stops at the first difference (session.go, call.go, watch*.go). What may
// differ between any two servers is erased first (normalize.go), and what differs because of a
// bug in etcd is excused by name (exceptions.go). A failing episode is then cut down to the few
// steps that matter (shrink.go). Some episodes go through the JSON gateway, and some have
// authentication on (auth.go). Now and then the store is out of space (alarm.go).
//
// To cover a new RPC, give it a weight in generate.go.
package differential

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"google.golang.org/grpc"

	"quorate/tests/compat/cluster"
)

const (
	// Far below the default, so that requests around the limit are cheap.
	maxRequestBytes = 128 << 10
	// gRPC refuses larger requests, and watch responses are fragmented at this size.
	maxMessageBytes = maxRequestBytes + 512<<10
	maxTxnOps       = 128
)

// An episode is everything that one run on fresh servers depends on.
type episode struct {
	// members is the size of the candidate's cluster. The reference always has one member.
	members int
	// gateway is the path prefix of the JSON gateway that both sides are reached through, if any.
	gateway string
	// auth means that the episode begins with root, and with authentication on.
	auth bool
	// proxy is the program that runs a gRPC proxy in front of the candidate, if any.
	proxy, namespace string
	steps            []step
}

// A step must make sense after any others, since shrinking removes steps blindly.
type step struct {
	action
	origin
}

// An origin is who makes a request, and where.
type origin struct {
	// member is the candidate's, modulo the size of its cluster.
	member int
	// caller is empty for an anonymous one.
	caller string
}

type action interface {
	// play acts on both sides, and returns an error if they differ.
	play(ctx context.Context, s *session, from origin) error
}

func (e episode) with(steps []step) episode {
	e.steps = steps
	return e
}

func (e episode) settings(logLevel string) cluster.Settings {
	settings := cluster.Settings{
		"max-request-bytes":        maxRequestBytes,
		"max-txn-ops":              maxTxnOps,
		"snapshot-count":           100,
		"snapshot-catchup-entries": 50,
		"bcrypt-cost":              4,
		"log-level":                logLevel,
	}
	if e.members == 1 {
		// A sole member starts sooner with a short timeout, and nobody can depose it. Both sides
		// get the same one, since it sets the shortest TTL of a lease.
		settings["heartbeat-interval"] = 10
		settings["election-timeout"] = 100
	}
	return settings
}

// A match is a pair of servers to compare.
type match struct {
	reference, candidate string
	// candidateDialOptions let the harness's own tests plant a difference.
	candidateDialOptions []grpc.DialOption
}

// A failure is an episode that ends in a difference.
type failure struct {
	episode    episode
	difference error
	transcript []string
	logs       string
}

func (f *failure) String() string {
	return fmt.Sprintf("%d steps, on %d member(s), over %s:\n  %s\n%v\n%s", len(f.episode.steps),
		f.episode.members, cmp.Or(f.episode.gateway, "gRPC"), strings.Join(f.transcript, "\n  "), f.difference, f.logs)
}

// play returns no failure if the servers agree. An error means that it could not find out.
func (m match) play(ctx context.Context, e episode) (*failure, error) {
	s, err := m.open(ctx, e)
	if err != nil {
		return nil, err
	}
	played, difference := s.playAll(ctx, e.steps)
	logs := s.reference.Logs() + s.candidate.Logs()
	difference = errors.Join(difference, s.close())
	if difference == nil || ctx.Err() != nil {
		return nil, ctx.Err()
	}
	return &failure{e.with(played), difference, s.transcript, logs}, nil
}
