package cluster

import (
	"context"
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

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
)

const logTailLines = 30

// A Member is one server. Its ports, data and log last across restarts.
type Member struct {
	Name string

	client, peer port
	dir          string
	program      string
	args         []string
	dialOptions  []grpc.DialOption

	process *process // nil while the member is stopped
}

// A process is one run of a member.
type process struct {
	cmd    *exec.Cmd
	conn   *grpc.ClientConn
	exited context.Context // its cause says how the process ended
}

// ClientURL is where the member serves clients.
func (m *Member) ClientURL() string { return m.client.url() }

// PeerURL is where the member serves the other members.
func (m *Member) PeerURL() string { return m.peer.url() }

// Conn is a connection to the running member. Each start makes a new one, so that no request
// meets the reconnection backoff of an earlier run.
func (m *Member) Conn() *grpc.ClientConn { return m.process.conn }

// PID identifies the running member's process.
func (m *Member) PID() int { return m.process.cmd.Process.Pid }

// Start launches the member without waiting for it, since it may need its peers to get ready.
func (m *Member) Start() error {
	log, err := os.OpenFile(m.logPath(), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()

	conn, err := grpc.NewClient("passthrough:///"+m.client.address, append([]grpc.DialOption{
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithNoProxy(),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(math.MaxInt32)),
	}, m.dialOptions...)...)
	if err != nil {
		return err
	}
	cmd := Confine(exec.Command(m.program, m.args...))
	cmd.Dir, cmd.Stdout, cmd.Stderr = m.dir, log, log
	if err := cmd.Start(); err != nil {
		conn.Close()
		return fmt.Errorf("start %s: %w", m.Name, err)
	}
	exited, announce := context.WithCancelCause(context.Background())
	go func() {
		_ = cmd.Wait() // ProcessState holds the same news, for a clean exit too.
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

var healthClient = http.Client{Transport: &http.Transport{DisableKeepAlives: true}}

func (m *Member) checkHealth(ctx context.Context) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, m.ClientURL()+"/health", nil)
	if err != nil {
		return err
	}
	response, err := healthClient.Do(request)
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

func (m *Member) logPath() string { return filepath.Join(m.dir, "log") }

func (m *Member) logTail() string {
	log, err := os.ReadFile(m.logPath())
	if err != nil {
		return err.Error()
	}
	lines := strings.Split(strings.TrimSpace(string(log)), "\n")
	var tail strings.Builder
	for _, line := range lines[max(0, len(lines)-logTailLines):] {
		fmt.Fprintf(&tail, "%.300s\n", line)
	}
	return tail.String()
}
