// Package inventory reads what a server holds, in a form that compares and prints well.
package inventory

import (
	"context"
	"fmt"
	"hash/crc32"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"

	"quorate/tests/compat/cluster"
)

// AllKeys is both the start and the end of the range of every key.
var AllKeys = []byte{0}

// Abridge gives the start of the data, its length and its checksum.
func Abridge(data []byte) string {
	return fmt.Sprintf("%.24q(%d bytes, %08x)", data, len(data), crc32.ChecksumIEEE(data))
}

func describe(kv *mvccpb.KeyValue) string {
	if kv == nil {
		return "nothing"
	}
	return fmt.Sprintf("%s=%s created %d, modified %d, version %d, lease %x", Abridge(kv.Key), Abridge(kv.Value), kv.CreateRevision, kv.ModRevision, kv.Version, kv.Lease)
}

// Contents has a line for each key at that revision.
func Contents(ctx context.Context, m *cluster.Member, revision int64) (lines []string, err error) {
	reply, err := pb.NewKVClient(m.Conn()).Range(ctx, &pb.RangeRequest{Key: AllKeys, RangeEnd: AllKeys, Revision: revision})
	for _, kv := range reply.GetKvs() {
		lines = append(lines, describe(kv))
	}
	return lines, err
}

// Watch returns once a watch of every key has been created.
func Watch(ctx context.Context, m *cluster.Member, from int64) (pb.Watch_WatchClient, error) {
	stream, err := pb.NewWatchClient(m.Conn()).Watch(ctx)
	if err != nil {
		return nil, err
	}
	create := &pb.WatchCreateRequest{Key: AllKeys, RangeEnd: AllKeys, StartRevision: from, PrevKv: true}
	_ = stream.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{CreateRequest: create}}) // Recv says why it failed.
	reply, err := stream.Recv()
	if err == nil && (!reply.Created || reply.Canceled) {
		err = fmt.Errorf("the watch was refused: %v", reply)
	}
	return stream, err
}

// Events has a line for each event from one revision until the other has been seen.
func Events(ctx context.Context, m *cluster.Member, from, to int64) (lines []string, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := Watch(ctx, m, from)
	for seen := from - 1; err == nil && seen < to; {
		var reply *pb.WatchResponse
		if reply, err = stream.Recv(); reply.GetCanceled() {
			return nil, fmt.Errorf("the watch was cancelled: %v", reply)
		}
		for _, event := range reply.GetEvents() {
			seen = event.Kv.ModRevision
			lines = append(lines, fmt.Sprintf("%v %s, after %s", event.Type, describe(event.Kv), describe(event.PrevKv)))
		}
	}
	return lines, err
}

// Leases has each lease's keys, and the time that it was granted for.
func Leases(ctx context.Context, m *cluster.Member) (map[int64][]string, error) {
	client, leases := pb.NewLeaseClient(m.Conn()), map[int64][]string{}
	list, err := client.LeaseLeases(ctx, &pb.LeaseLeasesRequest{})
	for _, lease := range list.GetLeases() {
		life, err := client.LeaseTimeToLive(ctx, &pb.LeaseTimeToLiveRequest{ID: lease.ID, Keys: true})
		if err != nil {
			return nil, err
		}
		facts := []string{fmt.Sprintf("granted for %d s", life.GrantedTTL)}
		for _, key := range life.Keys {
			facts = append(facts, Abridge(key))
		}
		slices.Sort(facts)
		leases[lease.ID] = facts
	}
	return leases, err
}

// Users has each user's roles.
func Users(ctx context.Context, m *cluster.Member) (map[string][]string, error) {
	client, users := pb.NewAuthClient(m.Conn()), map[string][]string{}
	list, err := client.UserList(ctx, &pb.AuthUserListRequest{})
	for _, name := range list.GetUsers() {
		user, err := client.UserGet(ctx, &pb.AuthUserGetRequest{Name: name})
		if err != nil {
			return nil, err
		}
		users[name] = user.Roles
	}
	return users, err
}

// Roles has each role's permissions.
func Roles(ctx context.Context, m *cluster.Member) (map[string][]string, error) {
	client, roles := pb.NewAuthClient(m.Conn()), map[string][]string{}
	list, err := client.RoleList(ctx, &pb.AuthRoleListRequest{})
	for _, name := range list.GetRoles() {
		roles[name] = nil
		// Only newer servers make up a permission for this role.
		if name == cluster.Root {
			continue
		}
		role, err := client.RoleGet(ctx, &pb.AuthRoleGetRequest{Role: name})
		if err != nil {
			return nil, err
		}
		for _, permission := range role.Perm {
			roles[name] = append(roles[name], fmt.Sprintf("%v %q to %q", permission.PermType, permission.Key, permission.RangeEnd))
		}
	}
	return roles, err
}

// AuthStatus says whether authentication is on, and at which revision.
func AuthStatus(ctx context.Context, m *cluster.Member) (string, error) {
	reply, err := pb.NewAuthClient(m.Conn()).AuthStatus(ctx, &pb.AuthStatusRequest{})
	return fmt.Sprintf("enabled: %t, at revision %d", reply.GetEnabled(), reply.GetAuthRevision()), err
}
