package migration

// Seeded random requests, all of which succeed.

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/authpb"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/types/known/emptypb"

	"quorate/tests/compat/cluster"
)

// No lease of this length ends during a test.
const leaseSecondsMin = 3600

var folders = []string{"a/", "b/", "\x00\xfe/", "ü/"}

// A history knows as much of the state as it needs to go on, whichever servers it goes on in.
type history struct {
	t         *testing.T
	random    *rand.Rand
	servers   []server
	asRoot    []context.Context
	compacted int64
	leases    []int64
	roles     []string
	// passwords has every user but root. It is empty for those who have none.
	passwords map[string]string
}

// seeded gives each stream its own numbers. `tests/compat/run --seed` changes them all.
func seeded(t *testing.T, stream uint64) *rand.Rand {
	seed, err := strconv.ParseUint(cmp.Or(os.Getenv("COMPAT_SEED"), "1"), 10, 64)
	require.NoError(t, err)
	t.Logf("seed %d", seed)
	return rand.New(rand.NewPCG(seed, stream))
}

func newHistory(t *testing.T, stream uint64) *history {
	return &history{t: t, random: seeded(t, stream), passwords: map[string]string{}}
}

// on sends what follows to all of these servers, which must be in the same state.
func (h *history) on(servers ...server) *history {
	h.servers, h.asRoot = servers, nil
	for _, s := range servers {
		h.asRoot = append(h.asRoot, s.asRoot())
	}
	return h
}

func (h *history) send(method string, request any) {
	h.t.Helper()
	for i, s := range h.servers {
		require.NoError(h.t, s.Conn().Invoke(h.asRoot[i], method, request, &emptypb.Empty{}), "%s on %s", method, s.Program)
	}
}

// extend takes each kind of step once, so that no seed leaves one out, and then more at random.
func (h *history) extend(count int) *history {
	steps := []func(){h.grantLease, h.addRole, h.addUser, h.changePassword, h.putBig, h.revokeLease, h.deleteUserOrRole, h.grantLease, h.addRole, h.addUser}
	frequent := []func(){h.put, h.put, h.put, h.txn, h.txn, h.delete}
	for _, step := range steps {
		h.put()
		step()
	}
	for range count {
		if h.random.IntN(8) == 0 {
			pick(h.random, steps)()
		} else {
			pick(h.random, frequent)()
		}
	}
	return h
}

func pick[T any](random *rand.Rand, choices []T) T { return choices[random.IntN(len(choices))] }

// Long keys differ only at their ends, far beyond what LMDB takes as a key and what fits in a page.
func (h *history) key() []byte {
	padding := pick(h.random, []int{0, 0, 0, 0, 505, 5000})
	return fmt.Appendf(nil, "%s%s%d", pick(h.random, folders), bytes.Repeat([]byte("k"), padding), h.random.IntN(4))
}

func (h *history) putOf(key []byte, valueBytes int) *pb.PutRequest {
	request := &pb.PutRequest{Key: key, Value: make([]byte, valueBytes)}
	for i := range request.Value {
		request.Value[i] = byte(h.random.Uint32())
	}
	if len(h.leases) > 0 && h.random.IntN(3) == 0 {
		request.Lease = pick(h.random, h.leases)
	}
	return request
}

func (h *history) smallPutOf(key []byte) *pb.PutRequest {
	return h.putOf(key, h.random.IntN(pick(h.random, []int{1, 20, 200, 5000})))
}

func (h *history) put() { h.send(pb.KV_Put_FullMethodName, h.smallPutOf(h.key())) }

func (h *history) putBig() {
	h.send(pb.KV_Put_FullMethodName, h.putOf([]byte("big"), h.random.IntN(400_000)))
}

func (h *history) delete() {
	request := &pb.DeleteRangeRequest{Key: h.key()}
	if h.random.IntN(3) == 0 {
		folder := cluster.Prefix(authpb.Permission_WRITE, pick(h.random, folders))
		request.Key, request.RangeEnd = folder.Key, folder.RangeEnd
	}
	h.send(pb.KV_DeleteRange_FullMethodName, request)
}

func (h *history) txn() {
	exists := &pb.Compare{Key: h.key(), Target: pb.Compare_VERSION, Result: pb.Compare_GREATER, TargetUnion: &pb.Compare_Version{}}
	h.send(pb.KV_Txn_FullMethodName, &pb.TxnRequest{Compare: []*pb.Compare{exists}, Success: h.branch(), Failure: h.branch()})
}

func (h *history) branch() (operations []*pb.RequestOp) {
	used := map[string]bool{}
	for range 1 + h.random.IntN(6) {
		key := h.key()
		switch {
		case used[string(key)]:
		case h.random.IntN(3) == 0:
			operations = append(operations, &pb.RequestOp{Request: &pb.RequestOp_RequestDeleteRange{RequestDeleteRange: &pb.DeleteRangeRequest{Key: key}}})
		default:
			operations = append(operations, &pb.RequestOp{Request: &pb.RequestOp_RequestPut{RequestPut: h.smallPutOf(key)}})
		}
		used[string(key)] = true
	}
	return operations
}

func (h *history) grantLease() {
	id := 1 + h.random.Int64N(1<<62)
	h.send(pb.Lease_LeaseGrant_FullMethodName, &pb.LeaseGrantRequest{ID: id, TTL: leaseSecondsMin + h.random.Int64N(1e6)})
	h.leases = append(h.leases, id)
}

// revokeLease takes the oldest, which is the likeliest to have come through a move.
func (h *history) revokeLease() {
	if len(h.leases) > 0 {
		h.send(pb.Lease_LeaseRevoke_FullMethodName, &pb.LeaseRevokeRequest{ID: h.leases[0]})
		h.leases = h.leases[1:]
	}
}

// compact leaves some of the history. It waits for the rows to go, on which etcd's hash can depend.
func (h *history) compact() *history {
	h.put()
	return h.compactAt(h.compacted + 1 + h.random.Int64N(h.servers[0].revision()-h.compacted-1))
}

func (h *history) compactAt(revision int64) *history {
	h.send(pb.KV_Compact_FullMethodName, &pb.CompactionRequest{Revision: revision, Physical: true})
	h.compacted = revision
	return h
}

func (h *history) name(kind string) string { return fmt.Sprintf("%s-ä-%x", kind, h.random.Uint64()) }

func (h *history) users() []string { return slices.Sorted(maps.Keys(h.passwords)) }

func (h *history) addRole() {
	role := h.name("role")
	h.send(pb.Auth_RoleAdd_FullMethodName, &pb.AuthRoleAddRequest{Name: role})
	for _, i := range h.random.Perm(len(folders))[:h.random.IntN(len(folders))] {
		permission := cluster.Prefix(authpb.Permission_Type(h.random.IntN(3)), folders[i])
		permission.RangeEnd = pick(h.random, [][]byte{permission.RangeEnd, permission.RangeEnd, nil, {0}})
		h.send(pb.Auth_RoleGrantPermission_FullMethodName, &pb.AuthRoleGrantPermissionRequest{Name: role, Perm: permission})
	}
	h.roles = append(h.roles, role)
}

func (h *history) addUser() {
	request := &pb.AuthUserAddRequest{Name: h.name("user"), Password: h.name("password")}
	if h.random.IntN(5) == 0 {
		request.Password, request.Options = "", &authpb.UserAddOptions{NoPassword: true}
	}
	h.send(pb.Auth_UserAdd_FullMethodName, request)
	h.passwords[request.Name] = request.Password
	for _, i := range h.random.Perm(len(h.roles))[:min(len(h.roles), 2)] {
		h.send(pb.Auth_UserGrantRole_FullMethodName, &pb.AuthUserGrantRoleRequest{User: request.Name, Role: h.roles[i]})
	}
}

func (h *history) changePassword() {
	if users := slices.DeleteFunc(h.users(), func(user string) bool { return h.passwords[user] == "" }); len(users) > 0 {
		user := pick(h.random, users)
		h.passwords[user] = h.name("password")
		h.send(pb.Auth_UserChangePassword_FullMethodName, &pb.AuthUserChangePasswordRequest{Name: user, Password: h.passwords[user]})
	}
}

func (h *history) deleteUserOrRole() {
	if users := h.users(); len(users) > 1 && h.random.IntN(2) == 0 {
		user := pick(h.random, users)
		h.send(pb.Auth_UserDelete_FullMethodName, &pb.AuthUserDeleteRequest{Name: user})
		delete(h.passwords, user)
	} else if len(h.roles) > 1 {
		h.send(pb.Auth_RoleDelete_FullMethodName, &pb.AuthRoleDeleteRequest{Role: h.roles[0]})
		h.roles = h.roles[1:]
	}
}

func (h *history) enableAuth() *history {
	h.send(pb.Auth_UserAdd_FullMethodName, &pb.AuthUserAddRequest{Name: cluster.Root, Password: cluster.Password(cluster.Root)})
	h.send(pb.Auth_RoleAdd_FullMethodName, &pb.AuthRoleAddRequest{Name: cluster.Root})
	h.send(pb.Auth_UserGrantRole_FullMethodName, &pb.AuthUserGrantRoleRequest{User: cluster.Root, Role: cluster.Root})
	h.send(pb.Auth_AuthEnable_FullMethodName, &pb.AuthEnableRequest{})
	return h.on(h.servers...)
}
