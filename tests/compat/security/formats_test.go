package security

// The keys and certificates that people have, and the files that cannot be used.

import (
	"bytes"
	"crypto"
	"crypto/elliptic"
	"crypto/tls"
	"encoding/asn1"
	"encoding/pem"
	"maps"
	"os"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"quorate/tests/compat/certs"
	"quorate/tests/compat/cluster"
)

func keyKinds() map[string]crypto.Signer {
	return map[string]crypto.Signer{
		"RSA":     certs.RSAKey(),
		"P-256":   certs.NewECKey(elliptic.P256()),
		"P-384":   certs.NewECKey(elliptic.P384()),
		"P-521":   certs.NewECKey(elliptic.P521()),
		"Ed25519": certs.NewEd25519Key(),
	}
}

// expectServedInBothVersions matters because each version has its own signature schemes.
func (s side) expectServedInBothVersions(config *tls.Config) {
	s.Helper()
	for _, version := range []uint16{tls.VersionTLS12, tls.VersionTLS13} {
		config := config.Clone()
		config.MinVersion, config.MaxVersion = version, version
		s.expectServed(config)
	}
}

func TestEveryKindOfKeyCanBelongToAServerAClientOrACA(t *testing.T) {
	t.Parallel()
	for kind, key := range keyKinds() {
		t.Run(kind, func(t *testing.T) {
			s := prepareClientSide(t, "")
			authority := certs.SelfSigned(certs.Profile{CommonName: kind, Key: key, IsAuthority: true})
			own := authority.Issue(certs.Profile{Hosts: s.Profile().Hosts, Key: key})
			client := certs.ClientConfig(authority.Issue(certs.Profile{Key: key}), authority)
			s.replace(s.files.CA, certs.Bundle(authority))
			s.replace(s.files.Cert, own.ChainPEM())
			for _, encoded := range [][]byte{certs.PKCS8(key), certs.Traditional(key)} {
				s.replace(s.files.Key, encoded)
				s.startFor(client)
				s.expectServedInBothVersions(client)
				require.NoError(t, s.Stop(syscall.SIGKILL))
			}
		})
	}
}

func TestPeersWithDifferentKindsOfKeyFormACluster(t *testing.T) {
	t.Parallel()
	keys := slices.Collect(maps.Values(keyKinds()))
	s := prepare(t, cluster.Config{Size: len(keys), PeerPort: cluster.MutualTLS})
	intermediate := s.issue(certs.Profile{CommonName: "intermediate", IsAuthority: true})
	for i, m := range s.all() {
		require.NoError(t, intermediate.Issue(certs.Profile{Hosts: m.Profile().Hosts, Key: keys[i]}).WritePair(m.PeerFiles))
	}
	for _, m := range s.start().all() {
		require.NoError(t, put(m.asRoot(), m.Conn(), ownKey))
	}
}

func TestPEMFilesAreReadHoweverTheyAreLaidOut(t *testing.T) {
	namedCurve, err := asn1.Marshal(asn1.ObjectIdentifier{1, 2, 840, 10045, 3, 1, 7})
	require.NoError(t, err)
	const text = "Bag Attributes\n    friendlyName: Zürich\nsubject=O = Quorate tests\n"
	each := func(change func([]byte) []byte) func(cert, key, ca []byte) (_, _, _ []byte) {
		return func(cert, key, ca []byte) (_, _, _ []byte) { return change(cert), change(key), change(ca) }
	}
	layouts := map[string]func(cert, key, ca []byte) (_, _, _ []byte){
		"CRLF":             each(func(file []byte) []byte { return bytes.ReplaceAll(file, []byte("\n"), []byte("\r\n")) }),
		"no final newline": each(bytes.TrimSpace),
		"text around the blocks": each(func(file []byte) []byte {
			return append(bytes.ReplaceAll(file, []byte("-----BEGIN"), []byte(text+"-----BEGIN")), text...)
		}),
		"EC PARAMETERS before the key": func(cert, key, ca []byte) (_, _, _ []byte) {
			return cert, slices.Concat(certs.PEM("EC PARAMETERS", namedCurve), key), ca
		},
		"key and chain in one file": func(cert, key, ca []byte) (_, _, _ []byte) {
			return slices.Concat(key, cert), slices.Concat(cert, key), ca
		},
		"the root at the end of the chain": func(cert, key, ca []byte) (_, _, _ []byte) { return slices.Concat(cert, ca), key, ca },
		"the CA last in a bundle": func(cert, key, ca []byte) (_, _, _ []byte) {
			return cert, key, slices.Concat(certs.Bundle(certs.NewAuthority("other")), ca)
		},
	}
	onBoth(t, func(t *testing.T, program string) {
		for name, layOut := range layouts {
			t.Run(name, func(t *testing.T) {
				s := prepareClientSide(t, program)
				own := s.issue(certs.Profile{CommonName: "intermediate", IsAuthority: true}).Issue(s.Profile())
				cert, key, ca := layOut(own.ChainPEM(), certs.Traditional(own.Key), certs.Bundle(s.cluster.Authority))
				s.replace(s.files.Cert, cert)
				s.replace(s.files.Key, key)
				s.replace(s.files.CA, ca)
				s.start()
				s.expectPresented(own)
			})
		}
	})
}

func TestAVersion1CertificateNamesItsUserAndIsCheckedLikeAnyOther(t *testing.T) {
	onBoth(t, func(t *testing.T, program string) {
		s := prepareClientSide(t, program)
		revoked := s.issue(certs.Profile{CommonName: alice}).AsVersion1()
		s.Settings["client-crl-file"] = s.write("revoked.crl", s.cluster.Authority.RevocationList(revoked))
		s.startWithAuth()
		for _, key := range []crypto.Signer{nil, certs.RSAKey()} {
			old := s.issue(certs.Profile{CommonName: alice, Key: key}).AsVersion1()
			require.Equal(t, 1, old.X509.Version)
			s.expectServedInBothVersions(s.showing(old))
			require.NoError(t, put(t.Context(), s.dial(s.showing(old)), ownKey))
			require.ErrorIs(t, put(t.Context(), s.dial(s.showing(old)), foreignKey), rpctypes.ErrGRPCPermissionDenied)
		}
		namesake := certs.NewAuthority(s.cluster.Authority.X509.Subject.CommonName)
		for _, bad := range []*certs.Certificate{
			revoked,
			namesake.Issue(certs.Profile{CommonName: alice}).AsVersion1(),
			s.issue(certs.Profile{CommonName: alice, NotAfter: time.Now().Add(-time.Hour)}).AsVersion1(),
			s.issue(certs.Profile{CommonName: alice}).Issue(certs.Profile{CommonName: cluster.Root}).AsVersion1(),
		} {
			s.expectRefused(s.showing(bad))
		}
	})
}

func TestASelfSignedCertificateCanBeItsOwnCA(t *testing.T) {
	onBoth(t, func(t *testing.T, program string) {
		// It says that it is a CA, as those from `openssl req -x509` do.
		shared := certs.SelfSigned(certs.Profile{CommonName: "shared", Hosts: []string{"127.0.0.1"}, IsAuthority: true})
		s := prepare(t, cluster.Config{Program: program, Size: 2, ClientPort: cluster.MutualTLS, PeerPort: cluster.MutualTLS})
		for _, m := range s.all() {
			s.succeeds(shared.Write(m.Dir(), "server"))
			s.succeeds(shared.Write(m.Dir(), "peer"))
			m.TLS = certs.ClientConfig(shared, shared)
		}
		require.NoError(t, put(s.start().asRoot(), s.Conn(), ownKey))
	})
}

func TestAFileThatCannotBeUsedStopsTheStartWithItsNameAndTheCause(t *testing.T) {
	t.Parallel()
	other := certs.SelfSigned(certs.Profile{})
	withPassphrase := &pem.Block{Type: "EC PRIVATE KEY", Headers: map[string]string{"Proc-Type": "4,ENCRYPTED", "DEK-Info": "AES-128-CBC,00"}, Bytes: []byte("x")}
	for _, fault := range []struct {
		setting  string
		contents []byte // nil for no file
		cause    string
	}{
		{"cert-file", nil, "no such file"},
		{"cert-file", other.X509.Raw, "no PEM certificate"},
		{"cert-file", other.ChainPEM(), "does not match the private key"},
		{"cert-file", other.ChainPEM()[:200], "middle of a PEM block"},
		{"cert-file", certs.PEM("CERTIFICATE", []byte("x")), "cannot be parsed"},
		{"key-file", other.ChainPEM(), "no PEM private key"},
		{"key-file", pem.EncodeToMemory(withPassphrase), "passphrase"},
		{"key-file", certs.PEM("ENCRYPTED PRIVATE KEY", []byte("x")), "passphrase"},
		{"peer-key-file", certs.PKCS8(certs.NewECKey(elliptic.P224())), "P-256"},
		{"trusted-ca-file", []byte{}, "no PEM certificate"},
		{"peer-trusted-ca-file", nil, "no such file"},
		{"client-crl-file", other.ChainPEM(), "not a certificate revocation list"},
		{"peer-crl-file", nil, "no such file"},
	} {
		t.Run(fault.setting+" "+fault.cause, func(t *testing.T) {
			s := prepare(t, cluster.Config{ClientPort: cluster.MutualTLS, PeerPort: cluster.MutualTLS})
			path := s.write("faulty", fault.contents)
			if fault.contents == nil {
				require.NoError(t, os.Remove(path))
			}
			s.Settings[fault.setting] = path
			s.expectNoStart(path, fault.cause)
		})
	}
}
