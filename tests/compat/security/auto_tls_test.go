package security

import (
	"crypto/tls"
	"crypto/x509"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"quorate/tests/compat/certs"
	"quorate/tests/compat/cluster"
)

func prepareAutoTLS(t *testing.T, program string, size int) server {
	settings := cluster.Settings{"auto-tls": true, "self-signed-cert-validity": 3}
	s := prepare(t, cluster.Config{Program: program, Size: size, ClientPort: cluster.TLS, PeerPort: cluster.TLS, Settings: settings})
	for _, m := range s.all() {
		delete(m.Settings, "cert-file")
		delete(m.Settings, "key-file")
		// Nobody vouches for an automatic certificate.
		m.TLS = &tls.Config{InsecureSkipVerify: true}
	}
	return s
}

func (s server) presented(base string) *x509.Certificate {
	s.Helper()
	return s.get(s.TLS, base+"/version").TLS.PeerCertificates[0]
}

func (s server) automaticFiles(side string) certs.Files {
	dir := filepath.Join(s.DataDir(), "fixtures", side)
	return certs.Files{Cert: filepath.Join(dir, "cert.pem"), Key: filepath.Join(dir, "key.pem")}
}

func TestMembersWithAutomaticCertificatesFormACluster(t *testing.T) {
	onBoth(t, func(t *testing.T, program string) {
		for _, m := range prepareAutoTLS(t, program, 3).start().all() {
			require.NoError(t, put(m.asRoot(), m.Conn(), ownKey))
		}
	})
}

func TestAnAutomaticCertificateIsKeptInTheDataDirectory(t *testing.T) {
	onBoth(t, func(t *testing.T, program string) {
		s := prepareAutoTLS(t, program, 1).start()
		for side, url := range map[string]string{"client": s.ClientURL(), "peer": s.PeerURL()} {
			files, shown := s.automaticFiles(side), s.presented(url)
			require.NoError(t, s.cluster.Restart(t.Context(), syscall.SIGKILL))
			stored, err := tls.LoadX509KeyPair(files.Cert, files.Key)
			require.NoError(t, err)
			require.True(t, shown.Equal(stored.Leaf) && shown.Equal(s.presented(url)), side)
			require.NoError(t, shown.VerifyHostname("127.0.0.1"))
			require.WithinDuration(t, time.Now().AddDate(3, 0, 0), shown.NotAfter, 48*time.Hour)
			key, err := os.Stat(files.Key)
			require.NoError(t, err)
			require.Equal(t, os.FileMode(0o600), key.Mode())
		}
	})
}

// etcd goes on serving the expired one.
func TestAnExpiredAutomaticCertificateIsReplacedAtTheNextStart(t *testing.T) {
	t.Parallel()
	s := prepareAutoTLS(t, "", 1).start()
	require.NoError(t, s.Stop(syscall.SIGTERM))
	require.NoError(t, certs.SelfSigned(certs.Profile{NotAfter: time.Now().Add(-time.Hour)}).WritePair(s.automaticFiles("client")))
	require.True(t, s.start().presented(s.ClientURL()).NotAfter.After(time.Now()))
}

func TestAGivenCertificateTakesPrecedenceOverAnAutomaticOne(t *testing.T) {
	onEachSideOfBoth(t, func(s side) {
		s.Settings[s.prefix+"auto-tls"] = true
		given := s.renew()
		s.start()
		s.expectPresented(given)
	})
}
