package cluster

import (
	"context"
	"errors"
	"fmt"

	"go.etcd.io/etcd/api/v3/authpb"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
)

// Root is the user who may do everything, and its role.
const Root = "root"

// Password is the one that AddUser gives a user.
func Password(user string) string { return "password-of-" + user }

// Prefix is a permission for the keys that start with it. It must not end in 0xff.
func Prefix(kind authpb.Permission_Type, prefix string) *authpb.Permission {
	end := []byte(prefix)
	end[len(end)-1]++
	return &authpb.Permission{PermType: kind, Key: []byte(prefix), RangeEnd: end}
}

// AddUser makes a user, and gives it the permissions through a role of the same name.
func (c *Cluster) AddUser(ctx context.Context, name string, permissions ...*authpb.Permission) error {
	auth := pb.NewAuthClient(c.Running()[0].Conn())
	_, userErr := auth.UserAdd(ctx, &pb.AuthUserAddRequest{Name: name, Password: Password(name)})
	_, roleErr := auth.RoleAdd(ctx, &pb.AuthRoleAddRequest{Name: name})
	_, err := auth.UserGrantRole(ctx, &pb.AuthUserGrantRoleRequest{User: name, Role: name})
	err = errors.Join(userErr, roleErr, err)
	for i := 0; i < len(permissions) && err == nil; i++ {
		_, err = auth.RoleGrantPermission(ctx, &pb.AuthRoleGrantPermissionRequest{Name: name, Perm: permissions[i]})
	}
	if err != nil {
		return fmt.Errorf("add user %s: %w", name, err)
	}
	return c.CatchUp(ctx)
}

// EnableAuth adds Root and turns authentication on. From then on each member's Conn speaks as
// Root, unless the call's context comes from WithToken.
func (c *Cluster) EnableAuth(ctx context.Context) error {
	if err := c.AddUser(ctx, Root); err != nil {
		return err
	}
	if _, err := pb.NewAuthClient(c.Running()[0].Conn()).AuthEnable(ctx, &pb.AuthEnableRequest{}); err != nil {
		return fmt.Errorf("enable authentication: %w", err)
	}
	return c.LogInAsRoot(ctx)
}

// LogInAsRoot takes the place of EnableAuth for a cluster whose data came with authentication on.
func (c *Cluster) LogInAsRoot(ctx context.Context) error {
	if err := c.renewRootToken(ctx, c.Running()[0].Conn()); err != nil {
		return err
	}
	return c.CatchUp(ctx)
}

// HasAuth tells whether the members' connections speak as Root.
func (c *Cluster) HasAuth() bool { return c.rootToken.Load() != nil }

// LogIn trades a password for a token.
func LogIn(ctx context.Context, conn grpc.ClientConnInterface, user, password string) (string, error) {
	reply, err := pb.NewAuthClient(conn).Authenticate(WithToken(ctx, ""), &pb.AuthenticateRequest{Name: user, Password: password})
	return reply.GetToken(), err
}

type chosenToken struct{}

// WithToken makes calls carry this token and no other. With an empty one they are anonymous.
func WithToken(ctx context.Context, token string) context.Context {
	md, _ := metadata.FromOutgoingContext(ctx)
	md = metadata.Join(md)
	if md.Delete(rpctypes.TokenFieldNameGRPC); token != "" {
		md.Set(rpctypes.TokenFieldNameGRPC, token)
	}
	return context.WithValue(metadata.NewOutgoingContext(ctx, md), chosenToken{}, token)
}

// Token is the one that WithToken chose, if it did.
func Token(ctx context.Context) (token string, chosen bool) {
	token, chosen = ctx.Value(chosenToken{}).(string)
	return token, chosen
}

func (c *Cluster) speaksAsRoot(ctx context.Context) bool {
	_, chosen := Token(ctx)
	return !chosen && c.HasAuth()
}

func (c *Cluster) renewRootToken(ctx context.Context, conn *grpc.ClientConn) error {
	token, err := LogIn(ctx, conn, Root, Password(Root))
	if errors.Is(err, rpctypes.ErrGRPCNotSupportedForLearner) {
		// A learner takes the tokens that voters give out.
		for _, m := range c.Running() {
			if token, err = LogIn(ctx, m.Conn(), Root, Password(Root)); err == nil {
				break
			}
		}
	}
	if err != nil {
		return fmt.Errorf("log in as %s: %w", Root, err)
	}
	c.rootToken.Store(&token)
	return nil
}

// callAsRoot logs in again when a restart, or a change to the users, has spoilt the token.
func (c *Cluster) callAsRoot(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
	if !c.speaksAsRoot(ctx) {
		return invoke(ctx, method, request, reply, conn, options...)
	}
	err := invoke(WithToken(ctx, *c.rootToken.Load()), method, request, reply, conn, options...)
	if !errors.Is(err, rpctypes.ErrGRPCInvalidAuthToken) && !errors.Is(err, rpctypes.ErrGRPCAuthOldRevision) {
		return err
	}
	if err := c.renewRootToken(ctx, conn); err != nil {
		return err
	}
	return invoke(WithToken(ctx, *c.rootToken.Load()), method, request, reply, conn, options...)
}

// streamAsRoot logs in first, since a stream cannot be tried again.
func (c *Cluster) streamAsRoot(ctx context.Context, desc *grpc.StreamDesc, conn *grpc.ClientConn, method string, open grpc.Streamer, options ...grpc.CallOption) (grpc.ClientStream, error) {
	if c.speaksAsRoot(ctx) {
		if err := c.renewRootToken(ctx, conn); err != nil && !errors.Is(err, rpctypes.ErrGRPCAuthNotEnabled) {
			return nil, err
		}
		ctx = WithToken(ctx, *c.rootToken.Load())
	}
	return open(ctx, desc, conn, method, options...)
}
