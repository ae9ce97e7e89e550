package security

import (
	"crypto"
	"crypto/elliptic"
	"crypto/x509"
	"fmt"
	"syscall"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"
	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"quorate/tests/compat/certs"
	"quorate/tests/compat/cluster"
	"quorate/tests/compat/cluster/clustertest"
)

// A signer makes and checks tokens with the library that etcd uses.
type signer struct {
	method string
	key    crypto.Signer // nil for a shared secret
}

var sharedSecret = []byte("a secret whose newline counts\n")

func signers() []signer {
	all := []signer{
		{"ES256", certs.NewECKey(elliptic.P256())},
		{"ES384", certs.NewECKey(elliptic.P384())},
		{"ES512", certs.NewECKey(elliptic.P521())},
		{"EdDSA", certs.NewEd25519Key()},
	}
	for _, bits := range []string{"256", "384", "512"} {
		all = append(all, signer{"HS" + bits, nil}, signer{"RS" + bits, certs.RSAKey()}, signer{"PS" + bits, certs.RSAKey()})
	}
	return all
}

func (g signer) keys() (private, public any) {
	if g.key == nil {
		return sharedSecret, sharedSecret
	}
	return g.key, g.key.Public()
}

// setting writes the private key, and returns the value of --auth-token.
func (g signer) setting(s server) string {
	file := sharedSecret
	if g.key != nil {
		file = certs.Traditional(g.key)
	}
	return fmt.Sprintf("jwt,sign-method=%s,priv-key=%s", g.method, s.write("jwt.key", file))
}

func (g signer) sign(t *testing.T, claims jwt.MapClaims) string {
	private, _ := g.keys()
	token, err := jwt.NewWithClaims(jwt.GetSigningMethod(g.method), claims).SignedString(private)
	require.NoError(t, err)
	return token
}

func (g signer) verify(t *testing.T, token string) jwt.MapClaims {
	_, public := g.keys()
	claims := jwt.MapClaims{}
	_, err := jwt.ParseWithClaims(token, claims, func(*jwt.Token) (any, error) { return public, nil }, jwt.WithValidMethods([]string{g.method}))
	require.NoError(t, err)
	return claims
}

func (g signer) start(t *testing.T, options string) server {
	s := prepare(t, cluster.Config{})
	s.Settings["auth-token"] = g.setting(s) + options
	return s.startWithAuth()
}

func (s server) claimsOf(user string) jwt.MapClaims {
	status, err := s.auth().AuthStatus(s.asRoot(), &pb.AuthStatusRequest{})
	require.NoError(s, err)
	return jwt.MapClaims{"username": user, "revision": float64(status.AuthRevision), "exp": time.Now().Add(time.Hour).Unix()}
}

func (s server) expectInvalid(token string) {
	s.Helper()
	require.ErrorIs(s, get(s.bearing(token), s.Conn(), ownKey), rpctypes.ErrGRPCInvalidAuthToken)
}

func TestEverySigningMethodAgreesWithEtcdsLibrary(t *testing.T) {
	t.Parallel()
	for _, g := range signers() {
		t.Run(g.method, func(t *testing.T) {
			t.Parallel()
			s := g.start(t, "")
			issued, want := s.logIn(alice), s.claimsOf(alice)
			s.expectAlice(issued)
			got := g.verify(t, issued)
			require.InDelta(t, time.Now().Add(5*time.Minute).Unix(), got["exp"], 60)
			want["exp"] = got["exp"]
			require.Equal(t, want, got)

			s.expectAlice(g.sign(t, want))
			s.expectInvalid(withSignatureOf(t, g.sign(t, s.claimsOf(cluster.Root)), issued))
			if g.key != nil {
				s.expectOnlyToVerify(g, issued)
			}
		})
	}
}

func withSignatureOf(t *testing.T, token, other string) string {
	_, parts, err := jwt.NewParser().ParseUnverified(token, jwt.MapClaims{})
	require.NoError(t, err)
	_, otherParts, err := jwt.NewParser().ParseUnverified(other, jwt.MapClaims{})
	require.NoError(t, err)
	return parts[0] + "." + parts[1] + "." + otherParts[2]
}

// expectOnlyToVerify restarts the member with nothing but the public key.
func (s server) expectOnlyToVerify(g signer, token string) {
	s.Settings["auth-token"] = fmt.Sprintf("jwt,sign-method=%s,pub-key=%s", g.method, s.write("jwt.pub", certs.Public(g.key)))
	require.NoError(s, s.cluster.Restart(s.Context(), syscall.SIGKILL))
	s.expectAlice(token)
	_, err := cluster.LogIn(s.asRoot(), s.Conn(), alice, cluster.Password(alice))
	require.ErrorContains(s, err, "auth: token signing attempted with verify-only key")
}

func TestAJWTFromEtcdIsGoodHereAndOneFromHereIsGoodInEtcd(t *testing.T) {
	t.Parallel()
	g := signer{"ES512", certs.NewECKey(elliptic.P521())}
	etcd := prepare(t, cluster.Config{Program: clustertest.Programs(t).Etcd})
	etcd.Settings["auth-token"] = g.setting(etcd)
	etcd.startWithAuth()
	quorate := g.start(t, "")
	quorate.expectAlice(etcd.logIn(alice))
	etcd.expectAlice(quorate.logIn(alice))
}

func TestJWTKeysAreReadInEveryFormThatEtcdReads(t *testing.T) {
	t.Parallel()
	rsa, ec := signer{"RS256", certs.RSAKey()}, signer{"ES256", certs.NewECKey(elliptic.P256())}
	inCertificate := func(g signer) []byte { return certs.SelfSigned(certs.Profile{Key: g.key}).ChainPEM() }
	for name, form := range map[string]struct {
		signer
		private, public []byte
	}{
		"RSA in PKCS#8, and a certificate":   {rsa, certs.PKCS8(rsa.key), inCertificate(rsa)},
		"RSA in PKCS#1 for both":             {rsa, certs.Traditional(rsa.key), certs.PEM("RSA PUBLIC KEY", x509.MarshalPKCS1PublicKey(&certs.RSAKey().PublicKey))},
		"ECDSA in PKCS#8, and a certificate": {ec, certs.PKCS8(ec.key), inCertificate(ec)},
		"ECDSA in SEC1, and a public key":    {ec, certs.Traditional(ec.key), certs.Public(ec.key)},
	} {
		t.Run(name, func(t *testing.T) {
			s := prepare(t, cluster.Config{})
			s.Settings["auth-token"] = fmt.Sprintf("jwt,pub-key=%s,priv-key=%s,sign-method=%s",
				s.write("jwt.pub", form.public), s.write("jwt.key", form.private), form.method)
			token := s.startWithAuth().logIn(alice)
			s.expectAlice(token)
			require.Equal(t, alice, form.verify(t, token)["username"])
		})
	}
}

func TestAJWTIsRefusedUnlessItsMethodAndClaimsAreRight(t *testing.T) {
	t.Parallel()
	g := signer{"RS256", certs.RSAKey()}
	s := g.start(t, "")
	for name, spoil := range map[string]func(jwt.MapClaims){
		"expired":       func(c jwt.MapClaims) { c["exp"] = time.Now().Unix() - 1 },
		"not yet valid": func(c jwt.MapClaims) { c["nbf"] = c["exp"] },
		"no user":       func(c jwt.MapClaims) { delete(c, "username") },
		"no revision":   func(c jwt.MapClaims) { delete(c, "revision") },
	} {
		claims := s.claimsOf(alice)
		spoil(claims)
		t.Run(name, func(t *testing.T) { s.in(t).expectInvalid(g.sign(t, claims)) })
	}
	for method, key := range map[string]any{"RS512": g.key, "HS256": certs.Public(g.key), "none": jwt.UnsafeAllowNoneSignatureType} {
		token, err := jwt.NewWithClaims(jwt.GetSigningMethod(method), s.claimsOf(alice)).SignedString(key)
		require.NoError(t, err)
		t.Run(method, func(t *testing.T) { s.in(t).expectInvalid(token) })
	}
}

func TestAJWTExpiresHoweverMuchItIsUsed(t *testing.T) {
	t.Parallel()
	g := signer{method: "HS256"}
	s := g.start(t, "")
	// Setting up under so short a life would be a race.
	s.Settings["auth-token"] = g.setting(s) + ",ttl=2s"
	require.NoError(t, s.cluster.Restart(t.Context(), syscall.SIGKILL))
	began := time.Now()
	token := s.logIn(alice)
	s.awaitError(rpctypes.ErrGRPCInvalidAuthToken, func() error { return get(s.bearing(token), s.Conn(), ownKey) })
	// The claim counts whole seconds.
	require.GreaterOrEqual(t, time.Since(began), time.Second)
}

func TestAJWTIsTooOldAfterAChangeToUsersOrRoles(t *testing.T) {
	t.Parallel()
	s := signer{method: "HS256"}.start(t, "")
	token := s.logIn(alice)
	s.succeeds(s.auth().RoleAdd(s.asRoot(), &pb.AuthRoleAddRequest{Name: "unrelated"}))
	require.ErrorIs(t, put(s.bearing(token), s.Conn(), ownKey), rpctypes.ErrGRPCAuthOldRevision)
	s.expectAlice(s.logIn(alice))
}

// etcd goes on taking such a token for every call that touches no key, root's included.
func TestAJWTFromBeforeAPasswordChangeIsRefusedEverywhere(t *testing.T) {
	t.Parallel()
	s := signer{method: "HS256"}.start(t, "")
	old := s.bearing(s.logIn(cluster.Root))
	s.succeeds(s.auth().UserChangePassword(old, &pb.AuthUserChangePasswordRequest{Name: cluster.Root, Password: "new"}))

	_, err := s.auth().UserAdd(old, &pb.AuthUserAddRequest{Name: "guest"})
	require.ErrorIs(t, err, rpctypes.ErrGRPCAuthOldRevision)
	_, err = pb.NewMaintenanceClient(s.Conn()).Status(old, &pb.StatusRequest{})
	require.ErrorIs(t, err, rpctypes.ErrGRPCAuthOldRevision)
}

func TestUnusableJWTOptionsStopTheStart(t *testing.T) {
	t.Parallel()
	s := prepare(t, cluster.Config{})
	private := s.write("jwt.key", certs.Traditional(certs.NewECKey(elliptic.P256())))
	unrelated := s.write("jwt.pub", certs.Public(certs.NewECKey(elliptic.P256())))
	for options, complaint := range map[string]string{
		"priv-key=" + private:                                             "needs a sign-method",
		"sign-method=ES999,priv-key=" + private:                           "ES999",
		"sign-method=ES256":                                               "priv-key",
		"sign-method=ES256,priv-key=absent.key":                           "absent.key",
		"sign-method=RS256,priv-key=" + private:                           "RS256",
		"sign-method=ES384,priv-key=" + private:                           "ES384",
		"sign-method=ES256,priv-key=" + private + ",ttl=soon":             "soon",
		"sign-method=ES256,priv-key=" + private + ",pub-key=" + unrelated: "pub-key",
	} {
		t.Run(complaint, func(t *testing.T) {
			s := prepare(t, cluster.Config{Settings: cluster.Settings{"auth-token": "jwt," + options}})
			s.expectNoStart("auth-token", complaint)
		})
	}
}
