package standby

import (
	"context"
	"errors"
	"fmt"

	"github.com/google/go-cmp/cmp"
	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"quorate/tests/compat/cluster"
	"quorate/tests/compat/cluster/clustertest"
	"quorate/tests/compat/cluster/inventory"
)

// A state is what a copy must share with its original.
type state struct {
	Revision, Compacted int64
	Hash                uint32
	Keys, Events        []string
	Leases              map[int64][]string
	Users, Roles        map[string][]string
	Auth                string
}

func stateOf(ctx context.Context, m *cluster.Member) (state, error) {
	if err := m.CatchUp(ctx); err != nil {
		return state{}, err
	}
	hash, err := pb.NewMaintenanceClient(m.Conn()).HashKV(ctx, &pb.HashKVRequest{})
	if err != nil {
		return state{}, err
	}
	s := state{Revision: hash.Header.Revision, Compacted: hash.CompactRevision, Hash: hash.Hash}
	var errs [6]error
	s.Keys, errs[0] = inventory.Contents(ctx, m, s.Revision)
	s.Events, errs[1] = inventory.Events(ctx, m, max(1, s.Compacted)+1, s.Revision)
	s.Leases, errs[2] = inventory.Leases(ctx, m)
	s.Users, errs[3] = inventory.Users(ctx, m)
	s.Roles, errs[4] = inventory.Roles(ctx, m)
	s.Auth, errs[5] = inventory.AuthStatus(ctx, m)
	return s, errors.Join(errs[:]...)
}

func (f *fixture) stateOf(c *cluster.Cluster) state {
	f.t.Helper()
	s, err := stateOf(f.ctx, c.Running()[0])
	require.NoError(f.t, err)
	return s
}

// awaitState waits until every running member has the state.
func (f *fixture) awaitState(c *cluster.Cluster, want state) {
	f.t.Helper()
	for _, m := range c.Running() {
		var difference string
		clustertest.Await(f.t, func(ctx context.Context) error {
			got, err := stateOf(ctx, m)
			if err == nil {
				difference = cmp.Diff(want, got)
			}
			if err != nil || difference != "" {
				return fmt.Errorf("%s differs (error: %v; - want, + got):\n%.4000s", m.Name, err, difference)
			}
			return nil
		})
	}
}
