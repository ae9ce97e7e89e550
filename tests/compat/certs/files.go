package certs

import (
	"encoding/pem"
	"errors"
	"os"
	"path/filepath"
)

// Files are the paths of a certificate, its key and the authorities that its holder trusts.
type Files struct{ Cert, Key, CA string }

// FilesIn names the files without making them.
func FilesIn(dir, name string) Files {
	stem := filepath.Join(dir, name)
	return Files{Cert: stem + ".crt", Key: stem + ".key", CA: stem + "-ca.crt"}
}

// Write stores the certificate, its key and its root.
func (c *Certificate) Write(dir, name string) (Files, error) {
	files := FilesIn(dir, name)
	_, root := c.chain()
	return files, errors.Join(c.WritePair(files), Replace(files.CA, Bundle(root)))
}

// WritePair stores the certificate and its key, and leaves the authorities as they are.
func (c *Certificate) WritePair(files Files) error {
	return errors.Join(Replace(files.Cert, c.ChainPEM()), Replace(files.Key, c.KeyPEM()))
}

// Replace writes a file so that a reader sees the old contents or the new, never a part.
func Replace(path string, contents []byte) error {
	if err := os.WriteFile(path+".new", contents, 0o600); err != nil {
		return err
	}
	return os.Rename(path+".new", path)
}

// Bundle joins certificates in PEM.
func Bundle(certificates ...*Certificate) []byte {
	var bundle []byte
	for _, c := range certificates {
		bundle = append(bundle, PEM("CERTIFICATE", c.X509.Raw)...)
	}
	return bundle
}

// ChainPEM is the certificate followed by its intermediates.
func (c *Certificate) ChainPEM() []byte {
	chain, _ := c.chain()
	return Bundle(chain...)
}

// KeyPEM is the private key in PKCS#8.
func (c *Certificate) KeyPEM() []byte { return PKCS8(c.Key) }

// PEM makes one block.
func PEM(label string, der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: label, Bytes: der})
}
