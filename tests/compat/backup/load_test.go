package backup

import (
	"context"
	"crypto/rand"
	"fmt"
	mathrand "math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/authpb"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"

	"quorate/tests/compat/cluster"
	"quorate/tests/compat/cluster/clustertest"
)

const (
	// The pause keeps the history short enough for a debug build to apply many times.
	writerPause  = 15 * time.Millisecond
	writeTimeout = 2 * time.Second
)

func anyKey() []byte { return fmt.Appendf(nil, "load/%02d", mathrand.IntN(100)) }

func anyPut() *pb.PutRequest { return &pb.PutRequest{Key: anyKey(), Value: []byte(rand.Text())} }

// Each writer makes these in turn.
var changes = []struct {
	name string
	make func(context.Context, *grpc.ClientConn) error
}{
	{"put", func(ctx context.Context, conn *grpc.ClientConn) error {
		_, err := pb.NewKVClient(conn).Put(ctx, anyPut())
		return err
	}},
	{"transaction", func(ctx context.Context, conn *grpc.ClientConn) error {
		put := func(request *pb.PutRequest) *pb.RequestOp {
			return &pb.RequestOp{Request: &pb.RequestOp_RequestPut{RequestPut: request}}
		}
		_, err := pb.NewKVClient(conn).Txn(ctx, &pb.TxnRequest{
			Compare: []*pb.Compare{{Key: anyKey(), Target: pb.Compare_VERSION, TargetUnion: &pb.Compare_Version{}}},
			Success: []*pb.RequestOp{put(anyPut()), put(&pb.PutRequest{Key: []byte("load/last"), Value: anyKey()})},
			Failure: []*pb.RequestOp{{Request: &pb.RequestOp_RequestDeleteRange{RequestDeleteRange: &pb.DeleteRangeRequest{Key: anyKey()}}}},
		})
		return err
	}},
	{"put with a short lease", func(ctx context.Context, conn *grpc.ClientConn) error {
		lease, err := pb.NewLeaseClient(conn).LeaseGrant(ctx, &pb.LeaseGrantRequest{TTL: 1})
		if err == nil {
			_, err = pb.NewKVClient(conn).Put(ctx, &pb.PutRequest{Key: fmt.Append(nil, "leased/", lease.ID), Lease: lease.ID})
		}
		return err
	}},
	{"range delete", func(ctx context.Context, conn *grpc.ClientConn) error {
		first := mathrand.IntN(97)
		_, err := pb.NewKVClient(conn).DeleteRange(ctx, &pb.DeleteRangeRequest{Key: fmt.Appendf(nil, "load/%02d", first), RangeEnd: fmt.Appendf(nil, "load/%02d", first+3)})
		return err
	}},
	{"put by a user whose rights change", putAsUser},
}

// putAsUser may first change a user or the writer's role. The put is refused while that lacks the right.
func putAsUser(ctx context.Context, conn *grpc.ClientConn) error {
	auth, permission := pb.NewAuthClient(conn), cluster.Prefix(authpb.Permission_WRITE, "load/")
	var err error
	switch visitor := fmt.Sprint("visitor-", mathrand.IntN(3)); mathrand.IntN(8) {
	case 0:
		_, err = auth.RoleRevokePermission(ctx, &pb.AuthRoleRevokePermissionRequest{Role: writer, Key: permission.Key, RangeEnd: permission.RangeEnd})
	case 1, 2:
		_, err = auth.RoleGrantPermission(ctx, &pb.AuthRoleGrantPermissionRequest{Name: writer, Perm: permission})
	case 3:
		if _, err = auth.UserAdd(ctx, &pb.AuthUserAddRequest{Name: visitor, Password: rand.Text()}); err != nil {
			_, err = auth.UserDelete(ctx, &pb.AuthUserDeleteRequest{Name: visitor})
		}
	}
	if err != nil {
		return err
	}
	token, err := cluster.LogIn(ctx, conn, writer, cluster.Password(writer))
	if err == nil {
		_, err = pb.NewKVClient(conn).Put(cluster.WithToken(ctx, token), anyPut())
	}
	return err
}

const writer = "writer"

// startLoad turns authentication on, and writes through each member whenever it is up. The function
// that it returns ends the load, and checks that each kind of change was made.
func startLoad(s server) (stop func()) {
	s.t.Helper()
	require.NoError(s.t, s.AddUser(s.t.Context(), writer, cluster.Prefix(authpb.Permission_WRITE, "load/")))
	require.NoError(s.t, s.EnableAuth(s.t.Context()))
	ctx, cancel := context.WithCancel(s.t.Context())
	var writers sync.WaitGroup
	s.t.Cleanup(writers.Wait)
	made := make([]atomic.Int64, len(changes))
	for _, m := range s.Members {
		conn := clustertest.Reconnecting(s.t, m)
		writers.Go(func() { write(ctx, conn, made) })
	}
	return func() {
		s.t.Helper()
		clustertest.Await(s.t, func(context.Context) error {
			for kind, change := range changes {
				if made[kind].Load() == 0 {
					return fmt.Errorf("no %s has succeeded", change.name)
				}
			}
			return nil
		})
		cancel()
		writers.Wait()
	}
}

func write(ctx context.Context, conn *grpc.ClientConn, made []atomic.Int64) {
	token := ""
	for turn := 0; ctx.Err() == nil; turn++ {
		call, cancel := context.WithTimeout(ctx, writeTimeout)
		if token == "" {
			token, _ = cluster.LogIn(call, conn, cluster.Root, cluster.Password(cluster.Root)) // Without one, the change fails.
		}
		if kind := turn % len(changes); changes[kind].make(cluster.WithToken(call, token), conn) == nil {
			made[kind].Add(1)
		} else {
			token = ""
		}
		cancel()
		time.Sleep(writerPause)
	}
}
