package cluster

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"

	"quorate/tests/compat/certs"
)

const logTailLines = 30

// A Member is one server. Its ports, data and log last across restarts.
type Member struct {
	Name string
	// Program and Settings take effect at the next start.
	Program  string
	Settings Settings
	// ClientFiles and PeerFiles are what the two ports serve TLS with, if they do.
	ClientFiles, PeerFiles certs.Files
	// TLS is how the harness connects from the next start on. It is nil for a plain port.
	TLS *tls.Config

	cluster      *Cluster
	client, peer Port
	dir          string
	command      []string // before the flags

	process *process // nil while the member is stopped
}

// A process is one run of a member.
type process struct {
	cmd    *exec.Cmd
	conn   *grpc.ClientConn
	exited context.Context // its cause says how the process ended
}

// ClientURL is where the member serves clients.
func (m *Member) ClientURL() string { return m.cluster.config.ClientPort.url(m.client) }

// PeerURL is where the member serves the other members.
func (m *Member) PeerURL() string { return m.cluster.config.PeerPort.url(m.peer) }

// ClientAddress is ClientURL without its scheme.
func (m *Member) ClientAddress() string { return m.client.address }

// PeerAddress is PeerURL without its scheme.
func (m *Member) PeerAddress() string { return m.peer.address }

// Dir is the member's working directory, which is removed with the cluster.
func (m *Member) Dir() string { return m.dir }

// DataDir is where the member keeps its state.
func (m *Member) DataDir() string { return filepath.Join(m.dir, "data") }

// Command is the member's command line for some server program, not yet started.
func (m *Member) Command(ctx context.Context, program string) *exec.Cmd {
	args := m.Settings.Flags()
	if m.cluster.config.ConfigFile {
		args = []string{"--config-file", m.configPath()}
	}
	cmd := Confine(exec.CommandContext(ctx, program, append(m.command, args...)...))
	cmd.Dir = m.dir
	return cmd
}

// Conn is a connection to the running member. Each start makes a new one, so that no request
// meets the reconnection backoff of an earlier run.
func (m *Member) Conn() *grpc.ClientConn { return m.process.conn }

// Dial makes another connection, which the caller must close. It has no TLS if config is nil.
func (m *Member) Dial(config *tls.Config, options ...grpc.DialOption) (*grpc.ClientConn, error) {
	transport := insecure.NewCredentials()
	if config != nil {
		transport = credentials.NewTLS(config)
	}
	return grpc.NewClient("passthrough:///"+m.client.address, append([]grpc.DialOption{
		grpc.WithTransportCredentials(transport),
		grpc.WithNoProxy(),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(math.MaxInt32)),
	}, options...)...)
}

// HTTPClient keeps no connection open, since a restart would leave dead ones in its pool.
func HTTPClient(config *tls.Config) *http.Client {
	return &http.Client{Transport: &http.Transport{DisableKeepAlives: true, TLSClientConfig: config}}
}

// CatchUp returns once the member has applied all that was acknowledged before.
func (m *Member) CatchUp(ctx context.Context) error {
	if _, err := pb.NewKVClient(m.Conn()).Range(ctx, &pb.RangeRequest{Key: []byte("absent")}); err != nil {
		return fmt.Errorf("linearizable read on %s: %w", m.Name, err)
	}
	return nil
}

// PID identifies the running member's process.
func (m *Member) PID() int { return m.process.cmd.Process.Pid }

// Start launches the member without waiting for it, since it may need its peers to get ready.
func (m *Member) Start() error {
	log, err := os.OpenFile(m.logPath(), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()

	c := m.cluster
	if c.config.ConfigFile {
		if err := os.WriteFile(m.configPath(), m.Settings.yaml(), 0o600); err != nil {
			return err
		}
	}
	conn, err := m.Dial(m.TLS, append([]grpc.DialOption{
		grpc.WithChainUnaryInterceptor(c.callAsRoot),
		grpc.WithChainStreamInterceptor(c.streamAsRoot),
	}, c.config.DialOptions...)...)
	if err != nil {
		return err
	}
	cmd := m.Command(context.Background(), m.Program)
	cmd.Stdout, cmd.Stderr = log, log
	if err := cmd.Start(); err != nil {
		conn.Close()
		return fmt.Errorf("start %s: %w", m.Name, err)
	}
	exited, announce := context.WithCancelCause(context.Background())
	go func() {
		_ = cmd.Wait() // ProcessState holds the same result, for a clean exit too.
		announce(fmt.Errorf("%s ended with %v", m.Name, cmd.ProcessState))
	}()
	m.process = &process{cmd, conn, exited}
	return nil
}

// AwaitHealthy returns once /health says so, or as soon as the process has ended.
func (m *Member) AwaitHealthy(ctx context.Context) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	exited := m.process.exited
	defer context.AfterFunc(exited, func() { cancel(context.Cause(exited)) })()
	return Await(ctx, m.checkHealth)
}

func (m *Member) checkHealth(ctx context.Context) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, m.ClientURL()+"/health", nil)
	if err != nil {
		return err
	}
	response, err := HTTPClient(m.TLS).Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	var body struct{ Health, Reason string }
	if err := json.NewDecoder(response.Body).Decode(&body); err != nil {
		return fmt.Errorf("/health of %s: %w", m.Name, err)
	}
	if body.Health != "true" {
		return fmt.Errorf("%s is unhealthy: %s", m.Name, body.Reason)
	}
	return nil
}

// Stop sends SIGKILL or SIGTERM and waits for the end. It is an error if the member had already
// died, or fails to shut down cleanly. A stopped member is left as it is.
func (m *Member) Stop(signal syscall.Signal) error {
	p := m.process
	if p == nil {
		return nil
	}
	m.process = nil
	// Closed first, since a server that drains would wait for its streams.
	p.conn.Close()
	if err := p.cmd.Process.Signal(signal); err != nil {
		<-p.exited.Done()
		return fmt.Errorf("before it was told to stop, %w", context.Cause(p.exited))
	}
	select {
	case <-p.exited.Done():
	case <-time.After(Patience):
		err := p.cmd.Process.Kill()
		<-p.exited.Done()
		return errors.Join(fmt.Errorf("%s ignored signal %q", m.Name, signal), err)
	}
	// etcd ends a clean shutdown by raising the signal again.
	if state := p.cmd.ProcessState; state.Success() || state.Sys().(syscall.WaitStatus).Signal() == signal {
		return nil
	}
	return context.Cause(p.exited)
}

// HasExited tells whether a member that was started has ended by itself.
func (m *Member) HasExited() bool { return m.process.exited.Err() != nil }

// AwaitExit waits for a member to end by itself, and returns its exit code.
func (m *Member) AwaitExit() (int, error) {
	p := m.process
	select {
	case <-p.exited.Done():
		m.process = nil
		return p.cmd.ProcessState.ExitCode(), p.conn.Close()
	case <-time.After(Patience):
		return 0, fmt.Errorf("%s is still running", m.Name)
	}
}

func (m *Member) releasePorts() {
	m.client.Release()
	if m.command == nil {
		m.peer.Release()
	}
}

func (m *Member) configPath() string { return filepath.Join(m.dir, "config.yaml") }

func (m *Member) logPath() string { return filepath.Join(m.dir, "log") }

// Log is all that the member has printed in all its runs, or why that cannot be read.
func (m *Member) Log() string {
	log, err := os.ReadFile(m.logPath())
	if err != nil {
		return err.Error()
	}
	return string(log)
}

func (m *Member) logTail() string {
	lines := strings.Split(strings.TrimSpace(m.Log()), "\n")
	var tail strings.Builder
	for _, line := range lines[max(0, len(lines)-logTailLines):] {
		fmt.Fprintf(&tail, "%.300s\n", line)
	}
	return tail.String()
}
