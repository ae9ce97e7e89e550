package differential

import (
	"strings"

	"go.etcd.io/etcd/api/v3/authpb"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"

	"quorate/tests/compat/cluster"
)

var (
	users = []string{"alice", "bob", "zoë"}
	roles = []string{"red", "green", "blue"}
)

// authKinds join the others in an episode with authentication on.
var authKinds = []kind{
	{35, administer((*generator).permissionChange)},
	{25, administer((*generator).roleChange)},
	{20, administer((*generator).userChange)},
	{45, calls((*generator).authInquiry)},
	{3, (*generator).spellWithoutAuth},
}

// A byRoot is an action whose caller is not left to chance.
type byRoot struct{ action }

// administer lets most changes succeed.
func administer(generate func(*generator) proto.Message) func(*generator) []action {
	return single(func(g *generator) action {
		if g.percent(15) {
			return call{request: generate(g)}
		}
		return byRoot{call{request: generate(g)}}
	})
}

func (g *generator) caller() string {
	switch roll := g.IntN(100); {
	case roll < 4:
		return ""
	case roll < 25:
		return cluster.Root
	default:
		return oneOf(g, users...)
	}
}

// population gives the users enough that they are let through about as often as not.
func (g *generator) population() []action {
	var requests []proto.Message
	for _, role := range roles {
		requests = append(requests, &pb.AuthRoleAddRequest{Name: role})
		for range 2 + g.IntN(4) {
			requests = append(requests, g.grant(role))
		}
	}
	for _, user := range users {
		requests = append(requests,
			&pb.AuthUserAddRequest{Name: user, Password: cluster.Password(user)},
			&pb.AuthUserGrantRoleRequest{User: user, Role: oneOf(g, roles...)},
			&pb.AuthUserGrantRoleRequest{User: user, Role: oneOf(g, roles...)})
	}
	var actions []action
	for _, request := range requests {
		actions = append(actions, byRoot{call{request: request}})
	}
	return actions
}

func (g *generator) name(usual []string) string {
	if g.percent(85) {
		return oneOf(g, usual...)
	}
	return oneOf(g, cluster.Root, cluster.Root, "stranger", "")
}

// password is mostly the one that the user logs in with, and otherwise around bcrypt's limit.
func (g *generator) password(user string) string {
	if g.percent(80) {
		return cluster.Password(user)
	}
	return oneOf(g, "", "other", strings.Repeat("p", 72), strings.Repeat("p", 73))
}

// grantedSpan is often one that was granted before, or begins where one ends.
func (g *generator) grantedSpan() (key, end []byte) {
	key, end = g.span(25)
	if len(g.granted) == 0 || g.percent(60) {
		return key, end
	}
	earlier := oneOf(g, g.granted...)
	if g.percent(50) {
		return earlier.Perm.RangeEnd, end
	}
	return earlier.Perm.Key, earlier.Perm.RangeEnd
}

func (g *generator) grant(role string) *pb.AuthRoleGrantPermissionRequest {
	key, end := g.grantedSpan()
	kind := oneOf(g, authpb.Permission_READWRITE, enum(g, authpb.Permission_READWRITE))
	grant := &pb.AuthRoleGrantPermissionRequest{Name: role, Perm: &authpb.Permission{PermType: kind, Key: key, RangeEnd: end}}
	g.granted = append(g.granted, grant)
	return grant
}

func (g *generator) permissionChange() proto.Message {
	switch roll := g.IntN(100); {
	case roll < 3:
		return &pb.AuthRoleGrantPermissionRequest{Name: g.name(roles)}
	case roll < 70:
		return g.grant(g.name(roles))
	case roll < 90:
		earlier := oneOf(g, g.granted...)
		return &pb.AuthRoleRevokePermissionRequest{Role: earlier.Name, Key: earlier.Perm.Key, RangeEnd: earlier.Perm.RangeEnd}
	default:
		key, end := g.grantedSpan()
		return &pb.AuthRoleRevokePermissionRequest{Role: g.name(roles), Key: key, RangeEnd: end}
	}
}

func (g *generator) roleChange() proto.Message {
	user, role := g.name(users), g.name(roles)
	switch roll := g.IntN(100); {
	case roll < 25:
		return &pb.AuthRoleAddRequest{Name: role}
	case roll < 33:
		return &pb.AuthRoleDeleteRequest{Role: role}
	case roll < 80:
		return &pb.AuthUserGrantRoleRequest{User: user, Role: role}
	default:
		return &pb.AuthUserRevokeRoleRequest{Name: user, Role: role}
	}
}

// userChange leaves root's password alone, since the harness depends on it.
func (g *generator) userChange() proto.Message {
	user := g.name(users)
	switch roll := g.IntN(100); {
	case roll < 15:
		return &pb.AuthUserDeleteRequest{Name: user}
	case user == cluster.Root:
		return &pb.AuthUserAddRequest{Name: user, Password: cluster.Password(user)}
	case roll < 60:
		options := oneOf(g, nil, nil, nil, &authpb.UserAddOptions{}, &authpb.UserAddOptions{NoPassword: true})
		return &pb.AuthUserAddRequest{Name: user, Password: g.password(user), Options: options}
	default:
		return &pb.AuthUserChangePasswordRequest{Name: user, Password: g.password(user)}
	}
}

func (g *generator) authInquiry() proto.Message {
	user := g.name(users)
	return oneOf[proto.Message](g,
		&pb.AuthenticateRequest{Name: user, Password: oneOf(g, g.password(user), "other")},
		&pb.AuthUserGetRequest{Name: user},
		&pb.AuthRoleGetRequest{Role: g.name(roles)},
		&pb.AuthRoleGetRequest{Role: g.name(roles)},
		&pb.AuthUserListRequest{},
		&pb.AuthRoleListRequest{},
		&pb.AuthStatusRequest{},
		oneOf[proto.Message](g, &pb.AuthStatusRequest{}, &pb.AuthEnableRequest{}),
	)
}

func (g *generator) spellWithoutAuth() []action {
	return []action{
		byRoot{call{request: &pb.AuthDisableRequest{}}},
		call{request: g.put()},
		call{request: g.permissionChange()},
		call{request: g.authInquiry()},
		call{request: &pb.AuthEnableRequest{}},
	}
}
