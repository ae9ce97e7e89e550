package security

// What a member shows to the peers that it dials, and what it accepts from them.

import (
	"crypto/x509"
	"testing"

	"github.com/stretchr/testify/require"

	"quorate/tests/compat/certs"
	"quorate/tests/compat/cluster"
)

func (s server) issueFor(usage x509.ExtKeyUsage) *certs.Certificate {
	profile := s.Profile()
	profile.Usages = []x509.ExtKeyUsage{usage}
	return s.issue(profile)
}

func TestPeersCanDialWithASeparateCertificate(t *testing.T) {
	onBoth(t, func(t *testing.T, program string) {
		s := prepare(t, cluster.Config{Program: program, Size: 2, ClientPort: cluster.MutualTLS, PeerPort: cluster.MutualTLS})
		for _, m := range s.all() {
			for prefix, serving := range map[string]certs.Files{"": m.ClientFiles, "peer-": m.PeerFiles} {
				require.NoError(t, m.issueFor(x509.ExtKeyUsageServerAuth).WritePair(serving))
				dialling, err := m.issueFor(x509.ExtKeyUsageClientAuth).Write(m.Dir(), prefix+"dialling")
				require.NoError(t, err)
				m.Settings[prefix+"client-cert-file"], m.Settings[prefix+"client-key-file"] = dialling.Cert, dialling.Key
			}
		}
		for _, m := range s.start().all() {
			require.NoError(t, put(m.asRoot(), m.Conn(), ownKey))
		}
		s.awaitLog("warn", "client-cert-file", "no effect")
	})
}

func TestAMemberNamesWhatIsWrongWithAPeerAndJoinsItOnceThatIsMended(t *testing.T) {
	t.Parallel()
	for cause, spoilt := range map[string]func(server) *certs.Certificate{
		"issuer": func(s server) *certs.Certificate { return certs.NewAuthority("other").Issue(s.Profile()) },
		"usage":  func(s server) *certs.Certificate { return s.issueFor(x509.ExtKeyUsageClientAuth) },
		"not valid for 127.0.0.1": func(s server) *certs.Certificate {
			return s.issue(certs.Profile{CommonName: "127.0.0.1", Hosts: []string{"127.0.0.2"}})
		},
		"revoked": func(s server) *certs.Certificate {
			revoked := s.issue(s.Profile())
			s.all()[0].Settings["peer-crl-file"] = s.write("revoked.crl", s.cluster.Authority.RevocationList(revoked))
			return revoked
		},
	} {
		t.Run(cause, func(t *testing.T) {
			t.Parallel()
			dialler := prepare(t, cluster.Config{Size: 2, PeerPort: cluster.MutualTLS})
			peer := dialler.all()[1]
			require.NoError(t, spoilt(peer).WritePair(peer.PeerFiles))
			// Otherwise the first failure, which is the one that is logged, may be a closed port.
			require.NoError(t, peer.Start())
			peer.awaitLog(dialler.PeerURL())
			require.NoError(t, dialler.Start())
			dialler.awaitLog(peer.PeerURL(), cause)

			require.NoError(t, peer.issue(peer.Profile()).WritePair(peer.PeerFiles))
			require.NoError(t, put(dialler.start().asRoot(), dialler.Conn(), ownKey))
		})
	}
}
