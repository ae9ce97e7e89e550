package security

import (
	"context"
	"crypto/tls"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/authpb"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"quorate/tests/compat/certs"
	"quorate/tests/compat/cluster"
	"quorate/tests/compat/cluster/writeload"
)

func TestAWholeCAIsReplacedUnderLoadWithNoRestartAndNoFailedRequest(t *testing.T) {
	t.Parallel()
	const writer = "writer"
	s := prepare(t, cluster.Config{Size: 3, ClientPort: cluster.MutualTLS, PeerPort: cluster.MutualTLS}).startWithAuth()
	require.NoError(t, s.cluster.AddUser(t.Context(), writer, cluster.Prefix(authpb.Permission_WRITE, writeload.Prefix)))
	old, next := s.cluster.Authority, certs.NewAuthority("next")
	var client atomic.Pointer[tls.Config]
	client.Store(s.named(writer))
	var writers []writeload.Writer
	for _, m := range s.all() {
		writers = append(writers, writeload.Through(m.dial(client.Load())), m.connectingEachTime(&client))
	}
	load := writeload.Start(t, writers...)
	load.AwaitProgress()

	onEveryPort := func(change func(server, certs.Files)) {
		for _, m := range s.all() {
			change(m, m.ClientFiles)
			change(m, m.PeerFiles)
			load.AwaitProgress()
		}
	}
	become := func(issuer *certs.Certificate, trusted ...*certs.Certificate) {
		client.Store(certs.ClientConfig(issuer.Issue(certs.Profile{CommonName: writer}), trusted...))
		load.AwaitProgress()
	}
	onEveryPort(func(m server, files certs.Files) { m.replace(files.CA, certs.Bundle(old, next)) })
	become(old, old, next)
	onEveryPort(func(m server, files certs.Files) {
		// Handshakes meet the new certificate beside the old key for a while.
		fresh := next.Issue(m.Profile())
		m.replace(files.Cert, fresh.ChainPEM())
		load.AwaitProgress()
		m.replace(files.Key, fresh.KeyPEM())
	})
	become(next, next)
	onEveryPort(func(m server, files certs.Files) { m.replace(files.CA, certs.Bundle(next)) })

	require.Empty(t, load.Stop())
	load.ExpectHeldBy(s.cluster.Members...)
	for _, m := range s.all() {
		ports := side{server: m, probes: []string{m.ClientURL() + "/version", m.PeerURL() + "/version"}}
		ports.expectServed(client.Load())
		ports.expectRefused(certs.ClientConfig(old.Issue(certs.Profile{CommonName: writer}), next))
	}

	// The peers' connections date from the old CA. A member that comes back needs new ones, both ways.
	_, follower := s.leaderAndFollower()
	require.NoError(t, follower.Stop(syscall.SIGKILL))
	for _, m := range s.all() {
		m.TLS = certs.ClientConfig(next.Issue(certs.Profile{}), next)
	}
	require.NoError(t, put(follower.start().asRoot(), follower.Conn(), ownKey))
}

func (s server) connectingEachTime(config *atomic.Pointer[tls.Config]) writeload.Writer {
	return func(ctx context.Context, request *pb.PutRequest) (*pb.PutResponse, error) {
		conn, err := s.Dial(config.Load())
		if err != nil {
			return nil, err
		}
		defer conn.Close()
		return pb.NewKVClient(conn).Put(ctx, request)
	}
}
