package migration

// All that a client can learn of a server's data, in a form that compares and prints well.

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
	"strings"

	"github.com/google/go-cmp/cmp"
	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"quorate/tests/compat/cluster"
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

var allKeys = []byte{0}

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
		_, err := s.kv().Range(ctx, &pb.RangeRequest{Key: allKeys, Revision: oldest - 1})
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

func abridge(data []byte) string {
	return fmt.Sprintf("%.12q(%d bytes, %08x)", data, len(data), crc32.ChecksumIEEE(data))
}

func describe(kv *mvccpb.KeyValue) string {
	if kv == nil {
		return "nothing"
	}
	return fmt.Sprintf("%s=%s created %d, modified %d, version %d, lease %x", abridge(kv.Key), abridge(kv.Value), kv.CreateRevision, kv.ModRevision, kv.Version, kv.Lease)
}

func (s server) hash(ctx context.Context, revision int64) *pb.HashKVResponse {
	s.t.Helper()
	reply, err := s.maintenance().HashKV(ctx, &pb.HashKVRequest{Revision: revision})
	require.NoError(s.t, err)
	return reply
}

func (s server) contents(ctx context.Context, revision int64) (lines []string) {
	s.t.Helper()
	reply, err := s.kv().Range(ctx, &pb.RangeRequest{Key: allKeys, RangeEnd: allKeys, Revision: revision})
	require.NoError(s.t, err)
	for _, kv := range reply.Kvs {
		lines = append(lines, describe(kv))
	}
	return lines
}

func (s server) watch(ctx context.Context, from int64) pb.Watch_WatchClient {
	s.t.Helper()
	stream, err := pb.NewWatchClient(s.Conn()).Watch(ctx)
	require.NoError(s.t, err)
	create := &pb.WatchCreateRequest{Key: allKeys, RangeEnd: allKeys, StartRevision: from, PrevKv: true}
	require.NoError(s.t, stream.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{CreateRequest: create}}))
	created, err := stream.Recv()
	require.NoError(s.t, err)
	require.True(s.t, created.Created && !created.Canceled, "%v", created)
	return stream
}

func (s server) events(ctx context.Context, from, to int64) (lines []string) {
	s.t.Helper()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream := s.watch(ctx, from)
	for seen := int64(0); seen < to; {
		reply, err := stream.Recv()
		require.NoError(s.t, err)
		require.False(s.t, reply.Canceled, "%v", reply)
		for _, event := range reply.Events {
			seen = event.Kv.ModRevision
			lines = append(lines, fmt.Sprintf("%v %s, after %s", event.Type, describe(event.Kv), describe(event.PrevKv)))
		}
	}
	return lines
}

// leases also renews each.
func (s server) leases(ctx context.Context) map[int64][]string {
	s.t.Helper()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	client, leases := pb.NewLeaseClient(s.Conn()), map[int64][]string{}
	list, err := client.LeaseLeases(ctx, &pb.LeaseLeasesRequest{})
	require.NoError(s.t, err)
	renewals, err := client.LeaseKeepAlive(ctx)
	require.NoError(s.t, err)
	for _, lease := range list.Leases {
		life, err := client.LeaseTimeToLive(ctx, &pb.LeaseTimeToLiveRequest{ID: lease.ID, Keys: true})
		require.NoError(s.t, err)
		require.InDelta(s.t, life.GrantedTTL, life.TTL, leaseSecondsMin/4, "the time left to lease %x", lease.ID)
		require.NoError(s.t, renewals.Send(&pb.LeaseKeepAliveRequest{ID: lease.ID}))
		renewed, err := renewals.Recv()
		require.NoError(s.t, err)
		facts := []string{fmt.Sprintf("granted for %d s, renewed for %d s", life.GrantedTTL, renewed.TTL)}
		for _, key := range life.Keys {
			facts = append(facts, abridge(key))
		}
		slices.Sort(facts)
		leases[lease.ID] = facts
	}
	return leases
}

func (s server) users(ctx context.Context, passwords map[string]string) map[string][]string {
	s.t.Helper()
	client, users := pb.NewAuthClient(s.Conn()), map[string][]string{}
	list, err := client.UserList(ctx, &pb.AuthUserListRequest{})
	require.NoError(s.t, err)
	for _, name := range list.Users {
		user, err := client.UserGet(ctx, &pb.AuthUserGetRequest{Name: name})
		require.NoError(s.t, err)
		users[name] = append(user.Roles, s.rights(ctx, name, passwords[name])...)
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
	client, roles := pb.NewAuthClient(s.Conn()), map[string][]string{}
	list, err := client.RoleList(ctx, &pb.AuthRoleListRequest{})
	require.NoError(s.t, err)
	for _, name := range list.Roles {
		roles[name] = nil
		// Only newer servers make up a permission for this role.
		if name == cluster.Root {
			continue
		}
		role, err := client.RoleGet(ctx, &pb.AuthRoleGetRequest{Role: name})
		require.NoError(s.t, err)
		for _, permission := range role.Perm {
			roles[name] = append(roles[name], fmt.Sprintf("%v %q to %q", permission.PermType, permission.Key, permission.RangeEnd))
		}
	}
	return roles
}

func (s server) authStatus(ctx context.Context) string {
	s.t.Helper()
	reply, err := pb.NewAuthClient(s.Conn()).AuthStatus(ctx, &pb.AuthStatusRequest{})
	if status.Code(err) == codes.Unimplemented && s.Program != quorate(s.t) {
		return ""
	}
	require.NoError(s.t, err)
	return fmt.Sprintf("enabled: %t, at revision %d", reply.Enabled, reply.AuthRevision)
}

// printedHash is the output of `etcdctl endpoint hashkv`, less the endpoint.
func (s server) printedHash() string {
	s.t.Helper()
	hash, found := strings.CutPrefix(s.etcdctl("endpoint", "hashkv"), s.ClientURL()+", ")
	require.True(s.t, found, hash)
	return hash
}
