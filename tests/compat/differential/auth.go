package differential

import (
	"context"
	"strings"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"quorate/tests/compat/cluster"
)

// Each side hands out its own tokens. A caller logs in when it has none, and keeps the one that it
// gets until that is refused, so that spoilt tokens are compared too. A caller who cannot log in
// goes on without one.

// as makes calls carry the caller's token on this side.
func (d *side) as(ctx context.Context, caller string) context.Context {
	return cluster.WithToken(ctx, d.tokens[caller])
}

func (s *session) logIn(ctx context.Context, caller string, member int) error {
	if !s.authIsOn || caller == "" || s.reference.tokens[caller] != "" {
		return nil
	}
	login := &pb.AuthenticateRequest{Name: caller, Password: cluster.Password(caller)}
	return call{request: login}.play(ctx, s, origin{member: member})
}

func (s *session) forgetToken(caller string) {
	delete(s.reference.tokens, caller)
	delete(s.candidate.tokens, caller)
}

// learnOfAuth follows up on the reference's answer.
func (s *session) learnOfAuth(ctx context.Context, request, answer proto.Message, caller string) error {
	switch answer.(type) {
	case *pb.AuthEnableResponse:
		s.authIsOn = true
	case *pb.AuthDisableResponse:
		s.authIsOn = false
		// The session's own writes need a token that works.
		s.forgetToken(cluster.Root)
	}
	if proto.Equal(answer, status.Convert(rpctypes.ErrGRPCInvalidAuthToken).Proto()) {
		s.forgetToken(caller)
	}
	if !changesAuth(request) {
		return nil
	}
	// A member that lags would still honour what has been taken away, as one of etcd's would.
	return s.candidate.catchUp(ctx, s.candidate.Members...)
}

func changesAuth(request proto.Message) bool {
	switch request.(type) {
	case *pb.AuthenticateRequest, *pb.AuthStatusRequest, *pb.AuthUserGetRequest, *pb.AuthUserListRequest,
		*pb.AuthRoleGetRequest, *pb.AuthRoleListRequest:
		return false
	}
	return strings.HasPrefix(string(proto.MessageName(request).Name()), "Auth")
}
