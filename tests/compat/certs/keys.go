package certs

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"sync"
)

// RSAKey is always the same key, since making one is slow.
var RSAKey = sync.OnceValue(func() *rsa.PrivateKey { return must(rsa.GenerateKey(rand.Reader, 2048)) })

// NewECKey makes an ECDSA key.
func NewECKey(curve elliptic.Curve) *ecdsa.PrivateKey {
	return must(ecdsa.GenerateKey(curve, rand.Reader))
}

// NewEd25519Key makes one.
func NewEd25519Key() ed25519.PrivateKey {
	_, key, err := ed25519.GenerateKey(rand.Reader)
	return must(key, err)
}

// PKCS8 encodes any key in PEM.
func PKCS8(key crypto.Signer) []byte {
	return PEM("PRIVATE KEY", must(x509.MarshalPKCS8PrivateKey(key)))
}

// Traditional encodes an RSA key in PKCS#1, an ECDSA key in SEC1, and any other in PKCS#8.
func Traditional(key crypto.Signer) []byte {
	switch key := key.(type) {
	case *rsa.PrivateKey:
		return PEM("RSA PRIVATE KEY", x509.MarshalPKCS1PrivateKey(key))
	case *ecdsa.PrivateKey:
		return PEM("EC PRIVATE KEY", must(x509.MarshalECPrivateKey(key)))
	}
	return PKCS8(key)
}

// Public encodes a key's public half in PEM.
func Public(key crypto.Signer) []byte {
	return PEM("PUBLIC KEY", must(x509.MarshalPKIXPublicKey(key.Public())))
}
