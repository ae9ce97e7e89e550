package main

import (
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"time"

	"quorate/tests/compat/cluster"
)

// An experiment that is also a preparer changes the members before their first start.
type preparer interface {
	prepare(context.Context, *cluster.Cluster) error
}

type onFiveMembers struct{ experiment }

func (f onFiveMembers) configure(config *cluster.Config) {
	f.experiment.configure(config)
	config.Size = 5
}

// onSlowDisks holds up each sync. Since etcd makes its system calls without libc, strace has to do that.
type onSlowDisks struct {
	experiment
	delay time.Duration
}

func (s onSlowDisks) prepare(_ context.Context, c *cluster.Cluster) error {
	for _, m := range c.Members {
		// With -D the member keeps the process id, so its CPU time is measured and not strace's.
		script := fmt.Sprintf("#!/bin/sh\nexec strace -D -f -qq --seccomp-bpf -o /dev/null -e trace=fsync,fdatasync "+
			"-e inject=fsync,fdatasync:delay_exit=%d %q \"$@\"\n", s.delay.Microseconds(), m.Program)
		m.Program = filepath.Join(m.Dir(), "slowed")
		if err := os.WriteFile(m.Program, []byte(script), 0o700); err != nil {
			return err
		}
	}
	return nil
}

// farApart puts a relay before each peer port.
type farApart struct {
	experiment
	roundTrip time.Duration
}

func (f farApart) prepare(ctx context.Context, c *cluster.Cluster) error {
	var peers []string
	for _, m := range c.Members {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return err
		}
		context.AfterFunc(ctx, func() { listener.Close() })
		go f.relay(listener, m.PeerAddress())
		url := "http://" + listener.Addr().String()
		m.Settings["initial-advertise-peer-urls"], peers = url, append(peers, m.Name+"="+url)
	}
	for _, m := range c.Members {
		m.Settings["initial-cluster"] = strings.Join(peers, ",")
	}
	return nil
}

func (f farApart) relay(listener net.Listener, address string) {
	for near, err := listener.Accept(); err == nil; near, err = listener.Accept() {
		if far, err := net.Dial("tcp", address); err != nil {
			near.Close()
		} else {
			go copyLate(near, far, f.roundTrip/2)
			go copyLate(far, near, f.roundTrip/2)
		}
	}
}

func copyLate(to io.WriteCloser, from io.Reader, delay time.Duration) {
	type piece struct {
		bytes []byte
		due   time.Time
	}
	pieces := make(chan piece, 4096)
	go func() {
		defer close(pieces)
		buffer := make([]byte, 64<<10)
		for n, err := from.Read(buffer); err == nil; n, err = from.Read(buffer) {
			pieces <- piece{append([]byte(nil), buffer[:n]...), time.Now().Add(delay)}
		}
	}()
	defer to.Close()
	for p := range pieces {
		time.Sleep(time.Until(p.due))
		_, _ = to.Write(p.bytes) // The other direction notices a closed connection, and ends this one.
	}
}
