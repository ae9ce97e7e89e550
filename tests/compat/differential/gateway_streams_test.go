package differential

import (
	"bufio"
	"net/http"
	"strings"
	"testing"

	"github.com/gorilla/websocket"
	"github.com/stretchr/testify/require"

	"quorate/tests/compat/cluster"
	"quorate/tests/compat/cluster/clustertest"
	"quorate/tests/compat/cluster/gateway"
)

// A transport opens a stream, sends the requests, and returns a way to read each response.
type transport func(t *testing.T, base, path string, requests ...string) (next func() ([]byte, error))

func overChunks(t *testing.T, base, path string, requests ...string) func() ([]byte, error) {
	response := input{path: path, body: strings.Join(requests, "\n")}.send(t, base)
	require.Equal(t, http.StatusOK, response.StatusCode)
	require.Equal(t, []string{"chunked"}, response.TransferEncoding)
	require.Equal(t, "application/json", response.Header.Get("Content-Type"))
	lines := bufio.NewReader(response.Body)
	return func() ([]byte, error) { return lines.ReadBytes('\n') }
}

func overWebsocket(t *testing.T, base, path string, requests ...string) func() ([]byte, error) {
	socket, err := gateway.DialWebsocket(clustertest.Context(t), base+path, nil)
	require.NoError(t, err)
	for _, request := range requests {
		require.NoError(t, socket.WriteMessage(websocket.TextMessage, []byte(request)))
	}
	return func() ([]byte, error) {
		kind, text, err := socket.ReadMessage()
		if err == nil {
			require.Equal(t, websocket.TextMessage, kind)
		}
		return text, err
	}
}

// open returns a check that the next response is the same on both sides.
func (g gateways) open(t *testing.T, over transport, path string, requests ...string) (expectSameResponse func()) {
	referenceOver := over
	if path == "/election/observe" {
		// Exception "observe over a websocket": etcd waits for the end of the request's body, which
		// a websocket does not have. Quorate must say there what etcd says over chunks.
		referenceOver = overChunks
	}
	reference, candidate := referenceOver(t, g.reference, path, requests...), over(t, g.candidate, path, requests...)
	return func() {
		t.Helper()
		want, err := reference()
		require.NoError(t, err)
		got, err := candidate()
		require.NoError(t, err)
		require.Contains(t, parseMasked(t, want), "result")
		require.Equal(t, parseMasked(t, want), parseMasked(t, got))
	}
}

func TestTheGatewayStreamsAsEtcdsDoes(t *testing.T) {
	for name, over := range map[string]transport{"chunks": overChunks, "websocket": overWebsocket} {
		for _, prefix := range []string{"/v3", "/v3beta"} {
			t.Run(name+prefix, func(t *testing.T) {
				g := startGateways(t, prefix)
				g.expectSame(t, input{path: "/lease/grant", body: `{"ID":1,"TTL":3600}`})
				t.Run("watch", func(t *testing.T) { compareWatches(t, g, over) })
				t.Run("keep-alive", func(t *testing.T) { compareKeepAlives(t, g, over) })
				t.Run("observe", func(t *testing.T) { compareObservers(t, g, over) })
			})
		}
	}
}

func compareWatches(t *testing.T, g gateways, over transport) {
	next := g.open(t, over, "/watch", `{"create_request":{"key":"YQ==","prev_kv":true}}`, `{"createRequest":{"key":"Yg==","watchId":"7"}}`)
	next()
	next()
	for _, change := range []input{
		{path: "/kv/put", body: `{"key":"YQ==","value":"YQ=="}`},
		{path: "/kv/put", body: `{"key":"Yg=="}`},
		{path: "/kv/deleterange", body: `{"key":"YQ=="}`},
	} {
		g.expectSame(t, change)
		next()
	}
}

func compareKeepAlives(t *testing.T, g gateways, over transport) {
	next := g.open(t, over, "/lease/keepalive", `{"ID":1}`, `{"ID":"99"}`)
	next()
	next()
}

func compareObservers(t *testing.T, g gateways, over transport) {
	g.expectSame(t, input{path: "/election/campaign", body: `{"name":"ZG9vcg==","lease":1,"value":"YQ=="}`})
	next := g.open(t, over, "/election/observe", `{"name":"ZG9vcg=="}`)
	next()
	g.expectSame(t, input{path: "/kv/put", body: `{"key":"ZG9vci8x","value":"Yg==","lease":1}`})
	next()
}

// Exception "malformed stream": etcd hangs, or answers 200 with nothing.
func TestAMalformedBodyOnAStreamIsRefused(t *testing.T) {
	if cluster.IsEtcd(clustertest.Programs(t).Quorate) {
		t.Skip("etcd does not refuse it")
	}
	base := startGateway(t, clustertest.Programs(t).Quorate) + "/v3"
	for _, path := range []string{"/watch", "/lease/keepalive", "/election/observe"} {
		for _, body := range []string{`{"ID":`, `nonsense`, `[]`, `{"ID":true,"name":1,"create_request":1}`} {
			expectParseError(t, input{path: path, body: body}.answer(t, base))
		}
	}
}
