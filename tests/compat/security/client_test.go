package security

// This file is how the tests talk to a member.

import (
	"context"
	"crypto/tls"
	"io"
	"net/http"
	"strings"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"quorate/tests/compat/certs"
	"quorate/tests/compat/cluster"
	"quorate/tests/compat/cluster/clustertest"
)

// asRoot is the context for the calls that set a test up.
func (s server) asRoot() context.Context { return clustertest.Context(s.T) }

func (s server) bearing(token string) context.Context { return cluster.WithToken(s.asRoot(), token) }

func (s server) logIn(user string) (token string) {
	s.Helper()
	token, err := cluster.LogIn(s.asRoot(), s.Conn(), user, cluster.Password(user))
	require.NoError(s, err)
	return token
}

func (s server) auth() pb.AuthClient { return pb.NewAuthClient(s.Conn()) }

// succeeds checks a call whose reply is of no interest.
func (s server) succeeds(_ any, err error) {
	s.Helper()
	require.NoError(s, err)
}

func put(ctx context.Context, conn grpc.ClientConnInterface, key string) error {
	_, err := pb.NewKVClient(conn).Put(ctx, &pb.PutRequest{Key: []byte(key)})
	return err
}

func get(ctx context.Context, conn grpc.ClientConnInterface, key string) error {
	_, err := pb.NewKVClient(conn).Range(ctx, &pb.RangeRequest{Key: []byte(key)})
	return err
}

// expectAlice checks that a token stands for her, and for nobody with more rights.
func (s server) expectAlice(token string) {
	s.Helper()
	require.NoError(s, put(s.bearing(token), s.Conn(), ownKey))
	require.Equal(s, codes.PermissionDenied, status.Code(put(s.bearing(token), s.Conn(), foreignKey)))
}

func (s server) issue(profile certs.Profile) *certs.Certificate {
	return s.cluster.Authority.Issue(profile)
}

// showing is a client that trusts the cluster's authority. The certificate may be nil.
func (s server) showing(certificate *certs.Certificate) *tls.Config {
	return certs.ClientConfig(certificate, s.cluster.Authority)
}

// named is a client with a good certificate.
func (s server) named(commonName string, hosts ...string) *tls.Config {
	return s.showing(s.issue(certs.Profile{CommonName: commonName, Hosts: hosts}))
}

func (s server) dial(config *tls.Config, options ...grpc.DialOption) *grpc.ClientConn {
	s.Helper()
	conn, err := s.Dial(config, options...)
	require.NoError(s, err)
	s.Cleanup(func() { conn.Close() })
	return conn
}

type page struct {
	*http.Response
	body string
}

// fetch makes one HTTP request on a new connection. The headers are names and values in turn.
func (s server) fetch(config *tls.Config, method, url, body string, headers ...string) (page, error) {
	request, err := http.NewRequestWithContext(s.asRoot(), method, url, strings.NewReader(body))
	if err != nil {
		return page{}, err
	}
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	request.Host = request.Header.Get("Host")
	response, err := cluster.HTTPClient(config).Do(request)
	if err != nil {
		return page{}, err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	return page{response, string(text)}, err
}

func (s server) get(config *tls.Config, url string, headers ...string) page {
	s.Helper()
	got, err := s.fetch(config, http.MethodGet, url, "", headers...)
	require.NoError(s, err)
	return got
}
