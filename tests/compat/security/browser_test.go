package security

// CORS and the host whitelist.

import (
	"net/http"
	"testing"

	"github.com/gorilla/websocket"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"

	"quorate/tests/compat/cluster"
)

const (
	allowOrigin = "Access-Control-Allow-Origin"
	console     = "https://console.test:8443"
)

func TestEveryOriginIsAllowedByDefault(t *testing.T) {
	onBoth(t, func(t *testing.T, program string) {
		s := prepare(t, cluster.Config{Program: program}).start()
		require.Equal(t, "*", s.get(nil, s.ClientURL()+"/version", "Origin", console).Header.Get(allowOrigin))
	})
}

func TestOnlyTheListedOriginsAreAllowed(t *testing.T) {
	onBoth(t, func(t *testing.T, program string) {
		s := prepare(t, cluster.Config{Program: program, Settings: cluster.Settings{"cors": "http://first.test:8080," + console}}).start()
		for _, method := range []string{http.MethodOptions, http.MethodPost} {
			from := func(origin string) http.Header {
				got, err := s.fetch(nil, method, s.ClientURL()+"/v3/kv/range", ownKeyJSON, "Origin", origin)
				require.NoError(t, err)
				require.Equal(t, http.StatusOK, got.StatusCode)
				return got.Header
			}
			allowed := from(console)
			require.Equal(t, []string{console}, allowed.Values(allowOrigin))
			require.Equal(t, "POST, GET, OPTIONS, PUT, DELETE", allowed.Get("Access-Control-Allow-Methods"))
			require.Equal(t, "accept, content-type, authorization", allowed.Get("Access-Control-Allow-Headers"))
			for _, origin := range []string{"http://first.test", "http://console.test:8443", console + "0", "null"} {
				require.Empty(t, from(origin).Values(allowOrigin), origin)
			}
		}
	})
}

// etcd wants a port, which a browser leaves out if it is the default.
func TestAnOriginNeedsNoPort(t *testing.T) {
	t.Parallel()
	const origin = "https://console.test"
	s := prepare(t, cluster.Config{Settings: cluster.Settings{"cors": origin}}).start()
	require.Equal(t, origin, s.get(nil, s.ClientURL()+"/version", "Origin", origin).Header.Get(allowOrigin))
}

// etcd lets any page open one.
func TestOnlyTheListedOriginsMayOpenAWebsocket(t *testing.T) {
	t.Parallel()
	s := prepare(t, cluster.Config{Settings: cluster.Settings{"cors": console}}).start()
	for origin, want := range map[string]int{console: http.StatusSwitchingProtocols, "https://other.test": http.StatusForbidden} {
		var dialer websocket.Dialer
		socket, response, err := dialer.DialContext(s.asRoot(), "ws://"+s.ClientAddress()+"/v3/watch", http.Header{"Origin": {origin}})
		require.NotNil(t, response, "%v", err)
		if err == nil {
			socket.Close()
		}
		require.Equal(t, want, response.StatusCode, origin)
	}
}

func TestPlainHTTPMustBeAddressedToAWhitelistedHost(t *testing.T) {
	onBoth(t, func(t *testing.T, program string) {
		s := prepare(t, cluster.Config{Program: program, Settings: cluster.Settings{"host-whitelist": "127.0.0.1,db.test,::1"}}).start()
		for _, host := range []string{"db.test", "db.test:2379", "[::1]:2379"} {
			require.Equal(t, http.StatusOK, s.putByGateway(nil, ownKeyJSON, "Host", host), host)
		}
		for _, host := range []string{"other.test", "db.test.other.test", "127.0.0.2:2379"} {
			require.Equal(t, http.StatusMisdirectedRequest, s.putByGateway(nil, ownKeyJSON, "Host", host), host)
			require.Equal(t, http.StatusMisdirectedRequest, s.get(nil, s.ClientURL()+"/version", "Host", host).StatusCode, host)
		}
		require.NoError(t, put(s.asRoot(), s.dial(nil, grpc.WithAuthority("other.test")), ownKey))
	})
}

func TestTheHostWhitelistDoesNotApplyUnderTLS(t *testing.T) {
	onBoth(t, func(t *testing.T, program string) {
		s := prepare(t, cluster.Config{Program: program, ClientPort: cluster.TLS, Settings: cluster.Settings{"host-whitelist": "db.test"}}).start()
		require.Equal(t, http.StatusOK, s.putByGateway(s.TLS, ownKeyJSON, "Host", "other.test"))
	})
}
