package move

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"

	"quorate/tests/compat/certs"
	"quorate/tests/compat/cluster"
)

// A login is how a user reaches a cluster: with a certificate in its name under TLS, otherwise with
// its password if authentication is on.
type login struct {
	files certs.Files
	user  string
}

func loginTo(c *cluster.Cluster, user string) (login, error) {
	if c.Members[0].TLS != nil {
		files, err := c.IssueClient(user)
		return login{files: files}, err
	}
	if c.HasAuth() {
		return login{user: user}, nil
	}
	return login{}, nil
}

// rootSettings are those that name a cluster's credentials, such as "standby-cert" and "to-user".
func rootSettings(c *cluster.Cluster, prefix string) (cluster.Settings, error) {
	l, err := loginTo(c, cluster.Root)
	switch {
	case l.files != certs.Files{}:
		return cluster.Settings{prefix + "cacert": l.files.CA, prefix + "cert": l.files.Cert, prefix + "key": l.files.Key}, err
	case l.user != "":
		file := filepath.Join(c.Members[0].Dir(), "root-password")
		return cluster.Settings{prefix + "user": l.user, prefix + "password-file": file}, certs.Replace(file, []byte(cluster.Password(l.user)+"\n"))
	}
	return cluster.Settings{}, err
}

// rootFlags are etcdctl's connection flags.
func rootFlags(c *cluster.Cluster, members ...*cluster.Member) ([]string, error) {
	l, err := loginTo(c, cluster.Root)
	flags := []string{"--endpoints=" + cluster.Endpoints(members...)}
	switch {
	case l.files != certs.Files{}:
		flags = append(flags, "--cacert="+l.files.CA, "--cert="+l.files.Cert, "--key="+l.files.Key)
	case l.user != "":
		flags = append(flags, "--user="+l.user+":"+cluster.Password(l.user))
	}
	return flags, err
}

// Connect opens a stock client to all the members, which the caller must close.
func Connect(c *cluster.Cluster, user string) (*clientv3.Client, error) {
	return ConnectTo(c, c.Members, user)
}

// ConnectTo is like Connect, for some of the members.
func ConnectTo(c *cluster.Cluster, members []*cluster.Member, user string, options ...grpc.DialOption) (*clientv3.Client, error) {
	l, err := loginTo(c, user)
	if err != nil {
		return nil, err
	}
	config := clientv3.Config{
		Endpoints: cluster.ClientURLs(members...), DialTimeout: cluster.Patience, Logger: zap.NewNop(),
		DialOptions: append(options, grpc.WithNoProxy()),
	}
	switch {
	case l.files != certs.Files{}:
		pair, pairErr := tls.LoadX509KeyPair(l.files.Cert, l.files.Key)
		authority, err := os.ReadFile(l.files.CA)
		if err := errors.Join(pairErr, err); err != nil {
			return nil, fmt.Errorf("the certificate of %s: %w", user, err)
		}
		config.TLS = &tls.Config{Certificates: []tls.Certificate{pair}, RootCAs: x509.NewCertPool()}
		config.TLS.RootCAs.AppendCertsFromPEM(authority)
	case l.user != "":
		config.Username, config.Password = l.user, cluster.Password(l.user)
	}
	return clientv3.New(config)
}
