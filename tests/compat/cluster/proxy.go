package cluster

import (
	"context"
	"crypto/tls"
	"errors"
	"maps"
	"net"
	"os"
	"path/filepath"
)

// StartProxy runs `program grpc-proxy start` or `program gateway start` in front of the members. It
// is a Member for what concerns its process, its client port and its log, and ends with the cluster.
func (c *Cluster) StartProxy(ctx context.Context, program, kind string, settings Settings, config *tls.Config, members ...*Member) (*Member, error) {
	port, err := ReservePort()
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp(c.dir, kind)
	p := &Member{Name: filepath.Base(dir), Program: program, TLS: config, cluster: c, client: port, dir: dir, command: []string{kind, "start"}}
	c.proxies = append(c.proxies, p)
	p.Settings = Settings{"listen-addr": port.address, "endpoints": Endpoints(members...)}
	maps.Copy(p.Settings, settings)
	if err := errors.Join(err, p.Start()); err != nil {
		return nil, err
	}
	return p, Await(ctx, func(context.Context) error {
		conn, err := net.Dial("tcp", port.address)
		if err == nil {
			return conn.Close()
		}
		if p.HasExited() {
			return nil
		}
		return err
	})
}
