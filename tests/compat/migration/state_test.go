package migration

// All that a client can learn of a server's data, in a form that compares and prints well.

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/google/go-cmp/cmp"
	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"quorate/tests/compat/cluster"
	"quorate/tests/compat/cluster/inventory"
)

type state struct {
	Revision, Compacted int64
	// Contents and Hashes are by revision.
	Contents map[int64][]string
	Hashes   map[int64]uint32
	Events   []string
	Leases   map[int64][]string
	// Users and Roles are by name.
	Users, Roles map[string][]string
	// Auth is empty for a server too old to tell.
	Auth string
}

// state also checks that the history's passwords work.
func (h *history) state(s server) state {
	h.t.Helper()
	ctx := s.asRoot()
	found := state{Contents: map[int64][]string{}, Hashes: map[int64]uint32{}, Revision: s.revision(), Compacted: s.hash(ctx, 0).CompactRevision}
	oldest := max(1, found.Compacted)
	for revision := oldest; revision <= found.Revision; revision++ {
		found.Contents[revision] = s.contents(ctx, revision)
		// At the compaction point itself, etcd answers from a cache that a restart empties.
		if revision > found.Compacted {
			found.Hashes[revision] = s.hash(ctx, revision).Hash
		}
	}
	found.Hashes[0] = s.hash(ctx, 0).Hash
	if oldest > 1 {
		_, err := s.kv().Range(ctx, &pb.RangeRequest{Key: inventory.AllKeys, Revision: oldest - 1})
		require.ErrorIs(h.t, err, rpctypes.ErrGRPCCompacted)
	}
	if oldest < found.Revision {
		found.Events = s.events(ctx, oldest, found.Revision)
	}
	found.Leases, found.Users, found.Roles, found.Auth = s.leases(ctx), s.users(ctx, h.passwords), s.roles(ctx), s.authStatus(ctx)
	return found
}

func (h *history) expectState(want state, s server, when string) {
	h.t.Helper()
	got := h.state(s)
	if want.Auth == "" {
		got.Auth = ""
	}
	if difference := cmp.Diff(want, got); difference != "" {
		h.t.Fatalf("%s, %s differs (- want, + got):\n%.6000s", when, s.Program, difference)
	}
}

func (h *history) expectEqual(reference, s server, when string) {
	h.t.Helper()
	h.expectState(h.state(reference), s, when)
}

func (s server) hash(ctx context.Context, revision int64) *pb.HashKVResponse {
	s.t.Helper()
	reply, err := s.maintenance().HashKV(ctx, &pb.HashKVRequest{Revision: revision})
	require.NoError(s.t, err)
	return reply
}

func (s server) contents(ctx context.Context, revision int64) []string {
	s.t.Helper()
	found, err := inventory.Contents(ctx, s.Member, revision)
	require.NoError(s.t, err)
	return found
}

func (s server) watch(ctx context.Context, from int64) pb.Watch_WatchClient {
	s.t.Helper()
	found, err := inventory.Watch(ctx, s.Member, from)
	require.NoError(s.t, err)
	return found
}

func (s server) events(ctx context.Context, from, to int64) []string {
	s.t.Helper()
	found, err := inventory.Events(ctx, s.Member, from, to)
	require.NoError(s.t, err)
	return found
}

// leases also renews each.
func (s server) leases(ctx context.Context) map[int64][]string {
	s.t.Helper()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	leases, err := inventory.Leases(ctx, s.Member)
	require.NoError(s.t, err)
	client := pb.NewLeaseClient(s.Conn())
	renewals, err := client.LeaseKeepAlive(ctx)
	require.NoError(s.t, err)
	for id := range leases {
		life, err := client.LeaseTimeToLive(ctx, &pb.LeaseTimeToLiveRequest{ID: id})
		require.NoError(s.t, err)
		require.InDelta(s.t, life.GrantedTTL, life.TTL, leaseSecondsMin/4, "the time left to lease %x", id)
		require.NoError(s.t, renewals.Send(&pb.LeaseKeepAliveRequest{ID: id}))
		renewed, err := renewals.Recv()
		require.NoError(s.t, err)
		leases[id] = append(leases[id], fmt.Sprintf("renewed for %d s", renewed.TTL))
	}
	return leases
}

func (s server) users(ctx context.Context, passwords map[string]string) map[string][]string {
	s.t.Helper()
	users, err := inventory.Users(ctx, s.Member)
	require.NoError(s.t, err)
	for name := range users {
		users[name] = append(users[name], s.rights(ctx, name, passwords[name])...)
	}
	return users
}

// rights are what the user turns out to be allowed to read.
func (s server) rights(ctx context.Context, user, password string) (readable []string) {
	s.t.Helper()
	_, err := cluster.LogIn(ctx, s.Conn(), user, password+"?")
	require.Error(s.t, err, "%s with a wrong password", user)
	if password == "" || errors.Is(err, rpctypes.ErrGRPCAuthNotEnabled) {
		return nil
	}
	token, err := cluster.LogIn(ctx, s.Conn(), user, password)
	require.NoError(s.t, err, "%s on %s", user, s.Program)
	for _, folder := range folders {
		_, err := s.kv().Range(cluster.WithToken(ctx, token), &pb.RangeRequest{Key: []byte(folder + "0")})
		if !errors.Is(err, rpctypes.ErrGRPCPermissionDenied) {
			require.NoError(s.t, err)
			readable = append(readable, "reads "+folder)
		}
	}
	return readable
}

func (s server) roles(ctx context.Context) map[string][]string {
	s.t.Helper()
	found, err := inventory.Roles(ctx, s.Member)
	require.NoError(s.t, err)
	return found
}

func (s server) authStatus(ctx context.Context) string {
	s.t.Helper()
	found, err := inventory.AuthStatus(ctx, s.Member)
	if status.Code(err) == codes.Unimplemented && s.Program != quorate(s.t) {
		return ""
	}
	require.NoError(s.t, err)
	return found
}

// printedHash is the output of `etcdctl endpoint hashkv`, less the endpoint.
func (s server) printedHash() string {
	s.t.Helper()
	hash, found := strings.CutPrefix(s.etcdctl("endpoint", "hashkv"), s.ClientURL()+", ")
	require.True(s.t, found, hash)
	return hash
}
