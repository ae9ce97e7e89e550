// Package cluster runs real etcd or Quorate processes on loopback.
//
// Both servers take the same settings, so nothing here depends on which one runs:
//
//	c, err := cluster.Start(ctx, cluster.Config{Program: programs.Quorate, Size: 3})
//	defer c.Close()
//	leader, err := c.Leader(ctx)
//	err = leader.Stop(syscall.SIGKILL)
//
// A cluster can also run under TLS (tls.go) and with authentication on (auth.go).
package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"

	"quorate/tests/compat/certs"
)

// Config describes a cluster to start.
type Config struct {
	Program string
	Size    int
	// Settings go to every member, on top of its name, directory and URLs.
	Settings Settings
	// ConfigFile passes all settings in a YAML file instead of as flags.
	ConfigFile bool
	// ParentDir holds the cluster's directory. The default is the system's temporary directory.
	ParentDir string
	// DialOptions apply to each member's Conn.
	DialOptions []grpc.DialOption
	// ClientPort and PeerPort are Plain by default.
	ClientPort, PeerPort Protection
	// Authority issues the certificates. The default is a new one.
	Authority *certs.Certificate
}

// A Cluster owns its members' processes, ports and files until Close.
type Cluster struct {
	Members []*Member
	// Authority has issued the members' certificates.
	Authority *certs.Certificate

	config    Config
	dir       string
	prepared  int
	proxies   []*Member
	rootToken atomic.Pointer[string] // nil until EnableAuth
}

// Start returns a new, empty cluster whose members are all healthy.
func Start(ctx context.Context, config Config) (*Cluster, error) {
	c, err := Prepare(config)
	if err != nil {
		return nil, err
	}
	if err := c.Start(ctx); err != nil {
		err = fmt.Errorf("start %s: %w\n%s", config.Program, err, c.Logs())
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

// Prepare starts no member, so that their settings and files can be changed first.
func Prepare(config Config) (*Cluster, error) {
	parent, err := filepath.Abs(cmp.Or(config.ParentDir, os.TempDir()))
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp(parent, "quorate-compat-")
	if err != nil {
		return nil, err
	}
	c := &Cluster{Authority: cmp.Or(config.Authority, certs.NewAuthority(filepath.Base(dir))), config: config, dir: dir}
	for range config.Size {
		if _, err := c.prepareMember(); err != nil {
			return nil, errors.Join(err, c.Close())
		}
	}
	for _, m := range c.Members {
		c.introduce(m)
	}
	return c, nil
}

// Grow prepares one more member. Announce its PeerURL with MemberAdd, and then start it.
func (c *Cluster) Grow() (*Member, error) {
	m, err := c.prepareMember()
	if err != nil {
		return nil, err
	}
	c.introduce(m)
	m.Settings["initial-cluster-state"] = "existing"
	return m, nil
}

// Forget drops a member that MemberRemove has removed, and kills it if it is still running.
func (c *Cluster) Forget(m *Member) {
	_ = m.Stop(syscall.SIGKILL) // A removed member may have ended by itself.
	m.releasePorts()
	c.Members = slices.DeleteFunc(slices.Clone(c.Members), func(other *Member) bool { return other == m })
}

func (c *Cluster) prepareMember() (*Member, error) {
	client, err := ReservePort()
	if err != nil {
		return nil, err
	}
	peer, err := ReservePort()
	if err != nil {
		client.Release()
		return nil, err
	}
	name := fmt.Sprintf("m%d", c.prepared)
	m := &Member{Name: name, Program: c.config.Program, cluster: c, client: client, peer: peer, dir: filepath.Join(c.dir, name)}
	m.Settings = Settings{
		"name":                        m.Name,
		"data-dir":                    m.DataDir(),
		"listen-client-urls":          m.ClientURL(),
		"advertise-client-urls":       m.ClientURL(),
		"listen-peer-urls":            m.PeerURL(),
		"initial-advertise-peer-urls": m.PeerURL(),
		"initial-cluster-token":       filepath.Base(c.dir),
	}
	c.prepared++
	c.Members = append(c.Members, m)
	if err := os.Mkdir(m.dir, 0o700); err != nil {
		return nil, err
	}
	return m, m.protect()
}

// introduce completes a member's settings once its peers are known.
func (c *Cluster) introduce(m *Member) {
	var peers []string
	for _, peer := range c.Members {
		peers = append(peers, peer.Name+"="+peer.PeerURL())
	}
	m.Settings["initial-cluster"] = strings.Join(peers, ",")
	maps.Copy(m.Settings, c.config.Settings)
}

// Start launches every member that is not running, and waits until all are healthy.
func (c *Cluster) Start(ctx context.Context) error {
	for _, m := range c.Members {
		if m.process != nil {
			continue
		}
		if err := m.Start(); err != nil {
			return err
		}
	}
	for _, m := range c.Members {
		if err := m.AwaitHealthy(ctx); err != nil {
			return err
		}
	}
	return nil
}

// CatchUp returns once every running member has applied all that was acknowledged before.
func (c *Cluster) CatchUp(ctx context.Context) error {
	for _, m := range c.Running() {
		if err := m.CatchUp(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (c *Cluster) stopAll(signal syscall.Signal) error {
	var err error
	for _, m := range c.Members {
		err = errors.Join(err, m.Stop(signal))
	}
	return err
}

// Restart stops every member with the signal, then brings them all back to health.
func (c *Cluster) Restart(ctx context.Context, signal syscall.Signal) error {
	if err := c.stopAll(signal); err != nil {
		return err
	}
	return c.Start(ctx)
}

// Leader waits for a running member that takes itself for the leader.
func (c *Cluster) Leader(ctx context.Context) (*Member, error) {
	var leader *Member
	err := Await(ctx, func(ctx context.Context) error {
		for _, m := range c.Running() {
			status, err := pb.NewMaintenanceClient(m.Conn()).Status(ctx, &pb.StatusRequest{})
			if err != nil {
				return fmt.Errorf("status of %s: %w", m.Name, err)
			}
			if status.Leader == status.GetHeader().GetMemberId() {
				leader = m
				return nil
			}
		}
		return errors.New("no member leads")
	})
	return leader, err
}

// IsEtcd tells whether the members are real etcd.
func (c *Cluster) IsEtcd() bool { return IsEtcd(c.config.Program) }

// Running lists the members that have not been stopped.
func (c *Cluster) Running() []*Member {
	return slices.DeleteFunc(slices.Clone(c.Members), func(m *Member) bool { return m.process == nil })
}

// Endpoints joins the members' client URLs as etcd's tools take them.
func Endpoints(members ...*Member) string { return strings.Join(ClientURLs(members...), ",") }

// ClientURLs lists the members' client URLs as etcd's libraries take them.
func ClientURLs(members ...*Member) []string {
	var urls []string
	for _, m := range members {
		urls = append(urls, m.ClientURL())
	}
	return urls
}

// Logs is the end of each member's log, for a failure report.
func (c *Cluster) Logs() string {
	var logs strings.Builder
	for _, m := range slices.Concat(c.Members, c.proxies) {
		fmt.Fprintf(&logs, "--- log of %s %s\n%s", filepath.Base(m.Program), m.Name, m.logTail())
	}
	return logs.String()
}

// Close kills the members and removes their files. It reports any that had died unasked.
func (c *Cluster) Close() error {
	var err error
	for _, m := range slices.Concat(c.proxies, c.Members) {
		err = errors.Join(err, m.Stop(syscall.SIGKILL))
		m.releasePorts()
	}
	return errors.Join(err, os.RemoveAll(c.dir))
}
