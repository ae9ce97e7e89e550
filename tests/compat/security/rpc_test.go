package security

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	reflection "google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/known/emptypb"

	// It registers the descriptors of the older reflection service.
	_ "google.golang.org/grpc/reflection/grpc_reflection_v1alpha"

	"quorate/tests/compat/cluster"
	"quorate/tests/compat/cluster/clustertest"
	"quorate/tests/compat/cluster/gateway"
)

// Callers are in order of rank.
type caller int

const (
	// wrongPassword could not log in, and sends its password in place of a token.
	wrongPassword caller = iota
	anonymous
	limited
	root
	nobody
)

func (c caller) String() string {
	return [...]string{"wrong password", "anonymous", "limited user", "root", "nobody"}[c]
}

var routes = [...]string{"leader", "follower", "gateway"}

// An outcome is how a call ended, or how a stream began. The differential test compares replies.
type outcome struct {
	code    codes.Code
	message string
}

func (o outcome) String() string { return fmt.Sprintf("%v %q", o.code, o.message) }

func (o outcome) isDenial() bool {
	denials := []error{rpctypes.ErrUserEmpty, rpctypes.ErrInvalidAuthToken, rpctypes.ErrPermissionDenied, rpctypes.ErrAuthFailed}
	return slices.ContainsFunc(denials, func(denial error) bool { return strings.HasSuffix(o.message, denial.Error()) })
}

func TestEveryRPCAdmitsTheCallersThatEtcdAdmits(t *testing.T) {
	t.Parallel()
	programs := clustertest.Programs(t)
	etcd, quorate := prepareTable(t, programs.Etcd), prepareTable(t, programs.Quorate)
	for i, r := range quorate.rows {
		t.Run(fmt.Sprintf("%s for %v", strings.ReplaceAll(r.method, "/", "."), r.least), func(t *testing.T) {
			etcds, ours := etcd.play(t, etcd.rows[i]), quorate.play(t, r)
			for who := range nobody {
				for j, route := range routes {
					got := ours[who][j]
					if want := asQuorateAnswers(r, who, etcds[who][j]); got != want {
						t.Errorf("%v, by %s: got %v, want %v", who, route, got, want)
					}
					// Some of the calls that need no token still object to a bad one.
					if who != wrongPassword || r.least != anonymous {
						assert.Equal(t, who < r.least, got.isDenial(), "%v, by %s: %v", who, route, got)
					}
				}
			}
		})
	}
}

// asQuorateAnswers lists every way in which Quorate's outcome differs from etcd's.
func asQuorateAnswers(r row, who caller, etcds outcome) outcome {
	isCoordination := strings.HasPrefix(r.method, "v3lockpb.") || strings.HasPrefix(r.method, "v3electionpb.")
	switch {
	case strings.HasPrefix(r.method, "grpc.reflection."):
		// etcd has no reflection. It tells only what etcd publishes, so it needs no token.
		return outcome{code: codes.OK}
	case isCoordination && who == wrongPassword:
		// etcd loses the code on the way through its embedded client. Clients go by it to log in again.
		return outcome{codes.Unauthenticated, rpctypes.ErrInvalidAuthToken.Error()}
	case r.method == "v3electionpb.Election/Observe" && who == anonymous:
		// etcd ends the stream as if all were well. Quorate says what it would say to Leader.
		return outcome{codes.Unknown, rpctypes.ErrUserEmpty.Error()}
	case r.method == "v3electionpb.Election/Observe" && who < r.least:
		return outcome{codes.Unknown, rpctypes.ErrPermissionDenied.Error()}
	}
	return etcds
}

// etcd lacks Quorate's own calls. tests/cluster/inspect.rs checks whom those about keys admit.
var ownKeyMethods = []string{"/quoratepb.Inspect/History", "/quoratepb.Inspect/Usage"}

// ownMethods has the least caller that each of the others admits.
var ownMethods = map[string]caller{
	"/quoratepb.Inspect/RevisionAt":   limited,
	"/quoratepb.Inspect/NotableCalls": root,
	"/quoratepb.Inspect/Top":          root,
	"/quoratepb.Limits/SetLimit":      root,
	"/quoratepb.Limits/RemoveLimit":   root,
	"/quoratepb.Limits/ListLimits":    root,
	"/quoratepb.Standby/Status":       root,
	"/quoratepb.Standby/Promote":      root,
	"/quoratepb.Standby/HandOver":     root,
}

func TestQuoratesOwnRPCsAdmitOnlyTheirCallers(t *testing.T) {
	t.Parallel()
	b := prepareTable(t, clustertest.Programs(t).Quorate)
	leader, follower := b.leaderAndFollower()
	for method, least := range ownMethods {
		for who := range nobody {
			for route, conn := range []grpc.ClientConnInterface{leader.Conn(), follower.Conn()} {
				result := status.Convert(conn.Invoke(b.bearing(b.tokens[who]), method, &emptypb.Empty{}, &emptypb.Empty{}))
				got := outcome{result.Code(), result.Message()}
				assert.Equal(t, who < least, got.isDenial(), "%s for %v, by %s: %v", method, who, routes[route], got)
			}
		}
	}
}

func TestEveryRPCHasARow(t *testing.T) {
	t.Parallel()
	covered := slices.AppendSeq(slices.Clone(ownKeyMethods), maps.Keys(ownMethods))
	for _, r := range rows("") {
		covered = append(covered, r.path())
	}
	served := prepare(t, cluster.Config{}).start().methods()
	require.Contains(t, served, pb.KV_Put_FullMethodName)
	for _, method := range served {
		if !slices.Contains(covered, method) {
			t.Errorf("%s has no row in rpc_rows_test.go", method)
		}
	}
}

// methods asks the member itself, through reflection.
func (s server) methods() (paths []string) {
	stream, err := reflection.NewServerReflectionClient(s.Conn()).ServerReflectionInfo(s.asRoot())
	require.NoError(s, err)
	ask := func(request *reflection.ServerReflectionRequest) *reflection.ServerReflectionResponse {
		require.NoError(s, stream.Send(request))
		response, err := stream.Recv()
		require.NoError(s, err)
		require.Nil(s, response.GetErrorResponse())
		return response
	}
	list := ask(&reflection.ServerReflectionRequest{MessageRequest: &reflection.ServerReflectionRequest_ListServices{}})
	for _, listed := range list.GetListServicesResponse().Service {
		bySymbol := &reflection.ServerReflectionRequest_FileContainingSymbol{FileContainingSymbol: listed.Name}
		files := ask(&reflection.ServerReflectionRequest{MessageRequest: bySymbol}).GetFileDescriptorResponse()
		file := &descriptorpb.FileDescriptorProto{}
		require.NoError(s, proto.Unmarshal(files.FileDescriptorProto[0], file))
		i := slices.IndexFunc(file.Service, func(service *descriptorpb.ServiceDescriptorProto) bool {
			return file.GetPackage()+"."+service.GetName() == listed.Name
		})
		require.NotEqual(s, -1, i, "%s is not in its file", listed.Name)
		for _, method := range file.Service[i].Method {
			paths = append(paths, "/"+listed.Name+"/"+method.GetName())
		}
	}
	return paths
}

// A table is a cluster of three that the rows are played on.
type table struct {
	server
	rows   []row
	tokens [nobody]string
}

func prepareTable(t *testing.T, program string) *table {
	s := prepare(t, cluster.Config{Program: program, Size: 3}).startWithAuth()
	for id, key := range map[int64]string{ownLease: "own/held", foreignLease: "foreign/held", leaseToRevoke: "foreign/doomed"} {
		s.succeeds(pb.NewLeaseClient(s.Conn()).LeaseGrant(s.asRoot(), &pb.LeaseGrantRequest{ID: id, TTL: 3600}))
		s.succeeds(pb.NewKVClient(s.Conn()).Put(s.asRoot(), &pb.PutRequest{Key: []byte(key), Lease: id}))
	}
	table := &table{server: s, rows: rows(s.PeerURL())}
	table.logInAll()
	return table
}

func (b *table) logInAll() {
	b.tokens = [nobody]string{wrongPassword: "wrong", limited: b.logIn(alice), root: b.logIn(cluster.Root)}
	require.NoError(b, b.cluster.CatchUp(b.asRoot()))
}

// play leaves root for last, so that the others all meet the same state.
func (b *table) play(t *testing.T, r row) (outcomes [nobody][len(routes)]outcome) {
	b.server = b.in(t)
	leader, follower := b.leaderAndFollower()
	conns := [len(routes)]grpc.ClientConnInterface{leader.Conn(), follower.Conn(), gateway.Conn{Member: follower.Member, Prefix: "/v3"}}
	for who := range nobody {
		for j, conn := range conns {
			var result *status.Status
			clustertest.Await(t, func(context.Context) error {
				result = status.Convert(r.call(b.bearing(b.tokens[who]), conn))
				// A cluster takes no new member until the present ones have been in touch for a while.
				if errors.Is(result.Err(), rpctypes.ErrGRPCUnhealthy) {
					return result.Err()
				}
				return nil
			})
			outcomes[who][j] = outcome{result.Code(), result.Message()}
			if result.Code() != codes.OK {
				continue
			}
			if r.method == "Auth/AuthDisable" {
				b.succeeds(b.auth().AuthEnable(b.bearing(""), &pb.AuthEnableRequest{}))
				b.logInAll()
			}
			// A member that lags answers from the state before, in etcd too.
			require.NoError(t, b.cluster.CatchUp(b.asRoot()))
		}
	}
	return outcomes
}

func (r row) path() string {
	if strings.Contains(r.method, ".") {
		return "/" + r.method
	}
	return "/etcdserverpb." + r.method
}

// call follows a stream as far as its first response. A watch that is refused counts as an error.
func (r row) call(ctx context.Context, conn grpc.ClientConnInterface) error {
	ctx, cancel := context.WithTimeout(ctx, cluster.Patience)
	defer cancel()
	method, reply, err := describe(r.path())
	if err != nil {
		return err
	}
	if !method.IsStreamingServer() {
		return conn.Invoke(ctx, r.path(), r.request, reply)
	}
	stream, err := conn.NewStream(ctx, &grpc.StreamDesc{ServerStreams: true, ClientStreams: method.IsStreamingClient()}, r.path())
	if err != nil {
		return err
	}
	// If the stream has ended already, RecvMsg has the reason.
	_ = stream.SendMsg(r.request)
	watch, isWatch := reply.(*pb.WatchResponse)
	if !isWatch {
		if err := stream.CloseSend(); err != nil {
			return err
		}
	}
	if err := stream.RecvMsg(reply); err != nil || !watch.GetCanceled() {
		return err
	}
	return status.Error(codes.Canceled, watch.CancelReason)
}

// describe finds a method, and makes an empty reply of its type.
func describe(methodPath string) (protoreflect.MethodDescriptor, proto.Message, error) {
	name := protoreflect.FullName(path.Dir(methodPath)[1:] + "." + path.Base(methodPath))
	descriptor, err := protoregistry.GlobalFiles.FindDescriptorByName(name)
	if err != nil {
		return nil, nil, err
	}
	method := descriptor.(protoreflect.MethodDescriptor)
	output, err := protoregistry.GlobalTypes.FindMessageByName(method.Output().FullName())
	if err != nil {
		return nil, nil, err
	}
	return method, output.New().Interface(), nil
}
