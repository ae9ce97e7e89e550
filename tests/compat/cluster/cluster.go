// Package cluster runs real etcd or Quorate processes on loopback.
//
// Both servers take the same settings, so nothing here depends on which one runs:
//
//	c, err := cluster.Start(ctx, cluster.Config{Program: programs.Quorate, Size: 3})
//	defer c.Close()
//	leader, err := c.Leader(ctx)
//	err = leader.Stop(syscall.SIGKILL)
package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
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
}

// A Cluster owns its members' processes, ports and files until Close.
type Cluster struct {
	Members []*Member
	dir     string
}

// Start returns a new, empty cluster whose members are all healthy.
func Start(ctx context.Context, config Config) (*Cluster, error) {
	parent, err := filepath.Abs(cmp.Or(config.ParentDir, os.TempDir()))
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp(parent, "quorate-compat-")
	if err != nil {
		return nil, err
	}
	c := &Cluster{dir: dir}
	if err = c.configure(config); err == nil {
		err = c.startAll(ctx)
	}
	if err != nil {
		err = fmt.Errorf("start %s: %w\n%s", config.Program, err, c.Logs())
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

func (c *Cluster) configure(config Config) error {
	var peers []string
	for i := range config.Size {
		m, err := c.addMember(fmt.Sprintf("m%d", i), config)
		if err != nil {
			return err
		}
		peers = append(peers, m.Name+"="+m.PeerURL())
	}
	for _, m := range c.Members {
		settings := Settings{
			"name":                        m.Name,
			"data-dir":                    filepath.Join(m.dir, "data"),
			"listen-client-urls":          m.ClientURL(),
			"advertise-client-urls":       m.ClientURL(),
			"listen-peer-urls":            m.PeerURL(),
			"initial-advertise-peer-urls": m.PeerURL(),
			"initial-cluster":             strings.Join(peers, ","),
			"initial-cluster-token":       filepath.Base(c.dir),
		}
		maps.Copy(settings, config.Settings)
		m.args = settings.flags()
		if config.ConfigFile {
			path := filepath.Join(m.dir, "config.yaml")
			if err := os.WriteFile(path, settings.yaml(), 0o600); err != nil {
				return err
			}
			m.args = []string{"--config-file", path}
		}
	}
	return nil
}

func (c *Cluster) addMember(name string, config Config) (*Member, error) {
	client, err := reservePort()
	if err != nil {
		return nil, err
	}
	peer, err := reservePort()
	if err != nil {
		client.release()
		return nil, err
	}
	m := &Member{
		Name:        name,
		client:      client,
		peer:        peer,
		dir:         filepath.Join(c.dir, name),
		program:     config.Program,
		dialOptions: config.DialOptions,
	}
	c.Members = append(c.Members, m)
	return m, os.Mkdir(m.dir, 0o700)
}

func (c *Cluster) startAll(ctx context.Context) error {
	for _, m := range c.Members {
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
	return c.startAll(ctx)
}

// Leader waits for a running member that takes itself for the leader.
func (c *Cluster) Leader(ctx context.Context) (*Member, error) {
	var leader *Member
	err := Await(ctx, func(ctx context.Context) error {
		for _, m := range c.Members {
			if m.process == nil {
				continue
			}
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

// Endpoints joins the members' client URLs as etcd's tools take them.
func Endpoints(members ...*Member) string {
	var urls []string
	for _, m := range members {
		urls = append(urls, m.ClientURL())
	}
	return strings.Join(urls, ",")
}

// Logs is the end of each member's log, for a failure report.
func (c *Cluster) Logs() string {
	var logs strings.Builder
	for _, m := range c.Members {
		fmt.Fprintf(&logs, "--- log of %s %s\n%s", filepath.Base(m.program), m.Name, m.logTail())
	}
	return logs.String()
}

// Close kills the members and removes their files. It reports any that had died unasked.
func (c *Cluster) Close() error {
	err := c.stopAll(syscall.SIGKILL)
	for _, m := range c.Members {
		m.client.release()
		m.peer.release()
	}
	return errors.Join(err, os.RemoveAll(c.dir))
}
