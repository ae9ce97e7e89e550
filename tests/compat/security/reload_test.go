package security

// TLS files that change under a running member.

import (
	"context"
	"crypto/tls"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"quorate/tests/compat/certs"
	"quorate/tests/compat/cluster"
	"quorate/tests/compat/cluster/clustertest"
)

func TestTheNextHandshakeShowsARenewedCertificate(t *testing.T) {
	onEachSideOfBoth(t, func(s side) {
		s.start()
		s.expectPresented(s.renew())

		// A file's size and time may well be the same after it has been written in place.
		fresh := s.issue(s.Profile())
		for path, contents := range map[string][]byte{s.files.Cert: fresh.ChainPEM(), s.files.Key: fresh.KeyPEM()} {
			before, err := os.Stat(path)
			require.NoError(s, err)
			require.NoError(s, os.WriteFile(path, contents, 0o600))
			require.NoError(s, os.Chtimes(path, before.ModTime(), before.ModTime()))
		}
		s.expectPresented(fresh)
	})
}

// mount lays the files out as Kubernetes does a secret: each is a link through ..data, which is a
// link to the present version's directory.
func (s side) mount(own *certs.Certificate) {
	s.Helper()
	version, err := os.MkdirTemp(s.Dir(), "..version")
	require.NoError(s, err)
	files, err := own.Write(version, "tls")
	require.NoError(s, err)
	data := filepath.Join(s.Dir(), "..data")
	before, _ := os.Readlink(data) // There is none the first time.
	require.NoError(s, os.Symlink(version, data+".new"))
	require.NoError(s, os.Rename(data+".new", data))
	if before != "" {
		require.NoError(s, os.RemoveAll(before))
		return
	}
	for path, target := range map[string]string{s.files.Cert: files.Cert, s.files.Key: files.Key, s.files.CA: files.CA} {
		require.NoError(s, os.Remove(path))
		require.NoError(s, os.Symlink(filepath.Join("..data", filepath.Base(target)), path))
	}
}

func TestSwappingASymlinkReplacesTheCertificateAndTheCA(t *testing.T) {
	t.Parallel()
	onEachSide(t, "", func(s side) {
		old, next := s.cluster.Authority, certs.NewAuthority("next")
		s.mount(old.Issue(s.Profile()))
		s.start()
		s.expectServed(s.named("visitor"))
		s.mount(next.Issue(s.Profile()))
		s.expectServed(certs.ClientConfig(next.Issue(certs.Profile{}), next))
		s.expectRefused(certs.ClientConfig(old.Issue(certs.Profile{}), next))
	})
}

func TestSIGHUPReloadsAndDisturbsNoConnection(t *testing.T) {
	t.Parallel()
	s := prepareClientSide(t, "")
	s.start()
	w, fresh := s.watch("", ownKey), s.renew()
	require.NoError(t, syscall.Kill(s.PID(), syscall.SIGHUP))
	s.awaitLog("reloaded", s.files.Cert)
	s.expectPresented(fresh)
	require.NoError(t, put(s.asRoot(), s.Conn(), ownKey))
	w.expectEvent(ownKey)
}

func TestAPairThatCannotBeUsedLeavesTheOldOneInServiceAndIsReported(t *testing.T) {
	t.Parallel()
	onEachSide(t, "", func(s side) {
		old, next := s.renew(), s.issue(s.Profile())
		s.start()
		expectKept := func(path, cause string) {
			s.Helper()
			s.expectPresented(old)
			s.awaitLog("warn", path, cause, "stays in service")
		}
		s.replace(s.files.Cert, nil)
		expectKept(s.files.Cert, "no PEM certificate")
		s.replace(s.files.Cert, next.ChainPEM()[:300])
		expectKept(s.files.Cert, "middle of a PEM block")
		s.replace(s.files.Cert, next.ChainPEM())
		expectKept(s.files.Cert, "does not match")
		require.NoError(s, os.Remove(s.files.Key))
		expectKept(s.files.Key, "no such file")
		s.replace(s.files.Key, next.KeyPEM()[:100])
		expectKept(s.files.Key, "middle of a PEM block")

		warnings := strings.Count(s.Member.Log(), "stays in service")
		s.expectPresented(old)
		require.Equal(s, warnings, strings.Count(s.Member.Log(), "stays in service"), "one change is reported once")
		s.replace(s.files.Key, next.KeyPEM())
		s.expectPresented(next)
	})
}

func TestAHalfWrittenBundleLosesNoCA(t *testing.T) {
	t.Parallel()
	onEachSide(t, "", func(s side) {
		s.start()
		next := certs.NewAuthority("next")
		bundle, newcomer := certs.Bundle(next, s.cluster.Authority), s.showing(next.Issue(certs.Profile{}))
		s.replace(s.files.CA, bundle[:len(bundle)-100])
		s.expectServed(s.named("visitor"))
		s.expectRefused(newcomer)
		s.awaitLog("warn", s.files.CA, "stays in service")

		s.replace(s.files.CA, bundle)
		s.expectServed(s.named("visitor"))
		s.expectServed(newcomer)
	})
}

func TestARevocationHoldsFromTheNextHandshakeUntilAWholeListLiftsIt(t *testing.T) {
	t.Parallel()
	onEachSide(t, "", func(s side) {
		authority, visitor := s.cluster.Authority, s.issue(certs.Profile{})
		path := s.write("revoked.crl", authority.RevocationList())
		s.Settings[s.name+"-crl-file"] = path
		s.start()
		s.expectServed(s.showing(visitor))
		s.replace(path, authority.RevocationList(visitor))
		s.expectRefused(s.showing(visitor))

		s.replace(path, authority.RevocationList()[:50])
		s.expectRefused(s.showing(visitor))
		s.expectServed(s.named("another"))
		s.awaitLog("warn", path, "stays in service")
		s.replace(path, authority.RevocationList())
		s.expectServed(s.showing(visitor))
	})
}

func TestASessionCannotBeResumedWithARevokedCertificate(t *testing.T) {
	t.Parallel()
	for _, version := range []uint16{tls.VersionTLS12, tls.VersionTLS13} {
		s := prepareClientSide(t, "")
		visitor := s.issue(certs.Profile{})
		path := s.write("revoked.crl", s.cluster.Authority.RevocationList())
		s.Settings["client-crl-file"] = path
		s.start()
		config := s.showing(visitor)
		config.MaxVersion, config.ClientSessionCache = version, tls.NewLRUClientSessionCache(0)
		s.expectServed(config)
		s.replace(path, s.cluster.Authority.RevocationList(visitor))
		s.expectRefused(config)
	}
}

func TestTheExpiryMetricFollowsWhatIsInService(t *testing.T) {
	t.Parallel()
	s := prepare(t, cluster.Config{ClientPort: cluster.MutualTLS, PeerPort: cluster.MutualTLS})
	// Asking on a plain port shows that a change is noticed with no handshake.
	url := s.addPort("listen-metrics-urls", "http") + "/metrics"
	awaitExpiry := func(path string, want *certs.Certificate) {
		t.Helper()
		series := fmt.Sprintf("quorate_tls_certificate_expiry_timestamp_seconds{file=%q} ", path)
		clustertest.Await(t, func(context.Context) error {
			_, rest, _ := strings.Cut(s.get(nil, url).body, series)
			value, _, _ := strings.Cut(rest, "\n")
			if seconds, err := strconv.ParseFloat(value, 64); err != nil || int64(seconds) != want.X509.NotAfter.Unix() {
				return fmt.Errorf("%sis %q, want %d", series, value, want.X509.NotAfter.Unix())
			}
			return nil
		})
	}
	inHours := func(hours time.Duration) certs.Profile {
		return certs.Profile{CommonName: hours.String(), Hosts: s.Profile().Hosts, NotAfter: time.Now().Add(hours * time.Hour), IsAuthority: true}
	}
	first, intermediate := s.issue(inHours(5)), s.issue(inHours(6))
	require.NoError(t, first.WritePair(s.ClientFiles))
	require.NoError(t, intermediate.Issue(inHours(7)).WritePair(s.PeerFiles))
	s.start()
	awaitExpiry(s.ClientFiles.Cert, first)
	awaitExpiry(s.PeerFiles.Cert, intermediate)
	awaitExpiry(s.ClientFiles.CA, s.cluster.Authority)

	second, shortLived := s.issue(inHours(8)), certs.SelfSigned(inHours(1))
	require.NoError(t, second.WritePair(s.PeerFiles))
	s.replace(s.ClientFiles.Cert, s.issue(inHours(9)).ChainPEM())
	s.replace(s.PeerFiles.CA, certs.Bundle(s.cluster.Authority, shortLived))
	s.awaitLog(s.ClientFiles.Cert, "does not match")
	awaitExpiry(s.ClientFiles.Cert, first)
	awaitExpiry(s.PeerFiles.Cert, second)
	awaitExpiry(s.PeerFiles.CA, shortLived)
}
