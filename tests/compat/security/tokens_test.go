package security

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"quorate/tests/compat/cluster"
	"quorate/tests/compat/cluster/clustertest"
)

func TestASimpleTokenIsGoodOnEveryMemberAtOnce(t *testing.T) {
	t.Parallel()
	s := prepare(t, cluster.Config{Size: 3}).startWithAuth()
	for _, issuer := range s.all() {
		for _, other := range s.all() {
			other.expectAlice(issuer.logIn(alice))
		}
	}

	leader, follower := s.leaderAndFollower()
	token := leader.logIn(alice)
	clustertest.KillLeader(t, s.cluster)
	follower.expectAlice(token)
}

func TestTheGoClientCarriesOnAcrossARestart(t *testing.T) {
	t.Parallel()
	s := prepare(t, cluster.Config{}).startWithAuth()
	client, err := clientv3.New(clientv3.Config{
		Context: s.asRoot(), Logger: zap.NewNop(), Endpoints: cluster.ClientURLs(s.Member),
		Username: alice, Password: cluster.Password(alice),
	})
	require.NoError(t, err)
	defer client.Close()
	s.succeeds(client.Put(s.asRoot(), ownKey, "before"))

	require.NoError(t, s.cluster.Restart(t.Context(), syscall.SIGTERM))
	got, err := client.Get(s.asRoot(), ownKey)
	require.NoError(t, err)
	require.Equal(t, "before", string(got.Kvs[0].Value))
	_, err = client.Get(s.asRoot(), foreignKey)
	require.ErrorIs(t, err, rpctypes.ErrPermissionDenied)
}

func TestASimpleTokenExpiresWhenItIsNotUsed(t *testing.T) {
	t.Parallel()
	s := prepare(t, cluster.Config{Settings: cluster.Settings{"auth-token-ttl": 2}}).startWithAuth()
	// Each look at a token renews it, so every poll spends a token of its own.
	const spares, pollsApart = 30, time.Second
	began := time.Now()
	var tokens []string
	for range spares {
		tokens = append(tokens, s.logIn(alice))
	}
	ticks := time.Tick(pollsApart)
	for _, token := range tokens {
		if err := get(s.bearing(token), s.Conn(), ownKey); err != nil {
			require.ErrorIs(t, err, rpctypes.ErrGRPCInvalidAuthToken)
			require.GreaterOrEqual(t, time.Since(began), 2*time.Second)
			return
		}
		<-ticks
	}
	t.Fatal("no token expired")
}

func TestASimpleTokenEndsWithWhatItStoodFor(t *testing.T) {
	t.Parallel()
	for name, end := range map[string]func(server){
		"a new password": func(s server) {
			s.succeeds(s.auth().UserChangePassword(s.asRoot(), &pb.AuthUserChangePasswordRequest{Name: alice, Password: "new"}))
		},
		"another user of the same name": func(s server) {
			s.succeeds(s.auth().UserDelete(s.asRoot(), &pb.AuthUserDeleteRequest{Name: alice}))
			s.succeeds(s.auth().UserAdd(s.asRoot(), &pb.AuthUserAddRequest{Name: alice, Password: cluster.Password(alice)}))
			s.succeeds(s.auth().UserGrantRole(s.asRoot(), &pb.AuthUserGrantRoleRequest{User: alice, Role: alice}))
		},
		"a spell without authentication": func(s server) {
			s.succeeds(s.auth().AuthDisable(s.asRoot(), &pb.AuthDisableRequest{}))
			s.succeeds(s.auth().AuthEnable(s.asRoot(), &pb.AuthEnableRequest{}))
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := prepare(t, cluster.Config{}).startWithAuth()
			token := s.logIn(alice)
			end(s)
			require.ErrorIs(t, get(s.bearing(token), s.Conn(), ownKey), rpctypes.ErrGRPCInvalidAuthToken)
			// The log still holds the login.
			require.NoError(t, s.cluster.Restart(t.Context(), syscall.SIGKILL))
			require.ErrorIs(t, get(s.bearing(token), s.Conn(), ownKey), rpctypes.ErrGRPCInvalidAuthToken)
		})
	}
}

func TestAMangledSimpleTokenIsRefusedPromptly(t *testing.T) {
	t.Parallel()
	s := prepare(t, cluster.Config{}).startWithAuth()
	secret, index, _ := strings.Cut(s.logIn(alice), ".")
	for _, token := range []string{secret, "." + index, secret[1:] + "." + index, "x.99999999999", "x.-1", "Bearer ", alice} {
		require.ErrorIs(t, get(s.bearing(token), s.Conn(), ownKey), rpctypes.ErrGRPCInvalidAuthToken, token)
	}
}

// In base64 these are ownKey and foreignKey.
const (
	ownKeyJSON     = `{"key":"b3duL2tleQ=="}`
	foreignKeyJSON = `{"key":"Zm9yZWlnbi9rZXk="}`
)

func TestTheGatewayTakesATokenWithOrWithoutBearer(t *testing.T) {
	t.Parallel()
	s := prepare(t, cluster.Config{}).startWithAuth()
	token := s.logIn(alice)
	for _, value := range []string{token, "Bearer " + token} {
		require.Equal(t, http.StatusOK, s.putByGateway(nil, ownKeyJSON, "Authorization", value))
		require.Equal(t, http.StatusForbidden, s.putByGateway(nil, foreignKeyJSON, "Authorization", value))
	}
	require.Equal(t, http.StatusUnauthorized, s.putByGateway(nil, ownKeyJSON, "Authorization", "Bearer x"+token))
	require.Equal(t, http.StatusBadRequest, s.putByGateway(nil, ownKeyJSON))
}

func (s server) awaitError(want error, call func() error) {
	s.Helper()
	clustertest.Await(s.T, func(context.Context) error {
		if err := call(); !errors.Is(err, want) {
			return errors.Join(errors.New("still waiting for "+want.Error()), err)
		}
		return nil
	})
}
