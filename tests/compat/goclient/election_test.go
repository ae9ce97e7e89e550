package goclient

import (
	"testing"

	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/client/v3/concurrency"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3election/v3electionpb"

	"quorate/tests/compat/cluster"
	"quorate/tests/compat/cluster/clustertest"
)

const electionName = "chair"

func candidacy(session *concurrency.Session, value string) *v3electionpb.CampaignRequest {
	return &v3electionpb.CampaignRequest{Name: []byte(electionName), Lease: int64(session.Lease()), Value: []byte(value)}
}

func TestOfficePassesFromLibraryToServiceAndBackWhileBothObserve(t *testing.T) {
	t.Parallel()
	ctx, c, client := start(t)
	// A call to the service ends with its member, so it keeps to one that will survive.
	service := v3electionpb.NewElectionClient(followers(t, c)[0].Conn())
	library := concurrency.NewElection(newSession(t, client), electionName)
	require.NoError(t, library.Campaign(ctx, "ann"))

	inquiry := &v3electionpb.LeaderRequest{Name: []byte(electionName)}
	serviceObserver, err := service.Observe(ctx, inquiry)
	require.NoError(t, err)
	libraryObserver := library.Observe(ctx)
	expectLeader := func(want string) {
		t.Helper()
		observed, err := serviceObserver.Recv()
		require.NoError(t, err)
		require.Equal(t, want, string(observed.Kv.Value))
		require.Equal(t, want, string(receive(t, libraryObserver).Kvs[0].Value))
		current, err := service.Leader(ctx, inquiry)
		require.NoError(t, err)
		require.Equal(t, want, string(current.Kv.Value))
	}
	expectLeader("ann")

	var won *v3electionpb.CampaignResponse
	bob := candidacy(newSession(t, client), "bob")
	elected := inBackground(func() (err error) {
		won, err = service.Campaign(ctx, bob)
		return err
	})
	awaitKeys(t, client, electionName, 2)
	clustertest.KillLeader(t, c)
	require.Empty(t, elected, "a campaign ended while the office was held")
	require.NoError(t, library.Resign(ctx))
	require.NoError(t, receive(t, elected))
	expectLeader("bob")

	proclamation := &v3electionpb.ProclaimRequest{Leader: won.Leader, Value: []byte("robert")}
	_, err = service.Proclaim(ctx, proclamation)
	require.NoError(t, err)
	expectLeader("robert")

	elected = inBackground(func() error { return library.Campaign(ctx, "ann again") })
	awaitKeys(t, client, electionName, 2)
	_, err = service.Resign(ctx, &v3electionpb.ResignRequest{Leader: won.Leader})
	require.NoError(t, err)
	require.NoError(t, receive(t, elected))
	expectLeader("ann again")
	_, err = service.Proclaim(ctx, proclamation)
	require.ErrorContains(t, err, concurrency.ErrElectionNotLeader.Error())
}

func TestACandidateWhoseLeaseEndsIsNeverElected(t *testing.T) {
	t.Parallel()
	if cluster.IsEtcd(clustertest.Programs(t).Quorate) {
		t.Skip("etcd tells such a candidate that it has won")
	}
	ctx, _, client := start(t)
	incumbent, session := concurrency.NewElection(newSession(t, client), electionName), newSession(t, client)
	require.NoError(t, incumbent.Campaign(ctx, "ann"))
	elected := inBackground(func() error {
		_, err := v3electionpb.NewElectionClient(client.ActiveConnection()).Campaign(ctx, candidacy(session, "bob"))
		return err
	})
	awaitKeys(t, client, electionName, 2)

	require.NoError(t, session.Close())
	require.NoError(t, incumbent.Resign(ctx))
	require.ErrorContains(t, receive(t, elected), concurrency.ErrSessionExpired.Error())
}
