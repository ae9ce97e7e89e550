package main

import (
	"context"
	"errors"
	"fmt"

	"go.etcd.io/etcd/api/v3/authpb"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"golang.org/x/sync/errgroup"

	"quorate/tests/compat/cluster"
)

// A guard is what stands between the load generator and the keys.
type guard interface {
	configure(*cluster.Config)
	// admit returns the arguments with which the load generator gets in.
	admit(context.Context, *cluster.Cluster) ([]string, error)
}

// The user is not root, whose requests are let through with no look at the keys.
const user = "bench"

var asUser = "--user=" + user + ":" + cluster.Password(user)

// cheapenLogins keeps bcrypt, which each connection pays for once, out of the CPU per request.
func cheapenLogins(config *cluster.Config) { config.Settings["bcrypt-cost"] = 4 }

type unguarded struct{}

func (unguarded) configure(*cluster.Config) {}

func (unguarded) admit(context.Context, *cluster.Cluster) ([]string, error) { return nil, nil }

// tlsAndToken has TLS for clients, mutual TLS between peers, and a simple token.
type tlsAndToken struct{}

func (tlsAndToken) configure(config *cluster.Config) {
	cheapenLogins(config)
	config.ClientPort, config.PeerPort = cluster.TLS, cluster.MutualTLS
}

func (tlsAndToken) admit(ctx context.Context, c *cluster.Cluster) ([]string, error) {
	everything := &authpb.Permission{PermType: authpb.Permission_READWRITE, Key: []byte{0}, RangeEnd: []byte{0}}
	err := errors.Join(c.AddUser(ctx, user, everything), c.EnableAuth(ctx))
	return []string{asUser, "--cacert=" + c.Members[0].ClientFiles.CA}, err
}

// manyPermissions is how many the user has. No two touch, so none can be merged, and the one for
// readKey sorts in the middle.
type manyPermissions int

// etcd rewrites a whole role for each grant, so one large role would take minutes to fill.
const permissionsPerRole = 100

func (manyPermissions) configure(config *cluster.Config) { cheapenLogins(config) }

func (n manyPermissions) admit(ctx context.Context, c *cluster.Cluster) ([]string, error) {
	if err := c.AddUser(ctx, user, cluster.Prefix(authpb.Permission_READ, readKey)); err != nil {
		return nil, err
	}
	auth := pb.NewAuthClient(c.Members[0].Conn())
	var roles []string
	var filling errgroup.Group
	for first := 1; first < int(n); first += permissionsPerRole {
		role := fmt.Sprint("from ", first)
		roles = append(roles, role)
		filling.Go(func() error {
			_, err := auth.RoleAdd(ctx, &pb.AuthRoleAddRequest{Name: role})
			for i := first; i < min(int(n), first+permissionsPerRole) && err == nil; i++ {
				permission := cluster.Prefix(authpb.Permission_READ, fmt.Sprintf("%c/%09d/", "az"[i%2], i))
				_, err = auth.RoleGrantPermission(ctx, &pb.AuthRoleGrantPermissionRequest{Name: role, Perm: permission})
			}
			return err
		})
	}
	if err := filling.Wait(); err != nil {
		return nil, err
	}
	for _, role := range roles {
		if _, err := auth.UserGrantRole(ctx, &pb.AuthUserGrantRoleRequest{User: user, Role: role}); err != nil {
			return nil, err
		}
	}
	return []string{asUser}, c.EnableAuth(ctx)
}
