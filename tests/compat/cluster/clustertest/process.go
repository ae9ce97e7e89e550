package clustertest

import (
	"bufio"
	"bytes"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"quorate/tests/compat/cluster"
)

const reportedStderrBytes = 8 << 10

// A Process is a client that runs beside the test, which reads its output line by line.
type Process struct {
	t      *testing.T
	name   string
	cmd    *exec.Cmd
	stdout *os.File
	lines  *bufio.Scanner
	exited chan struct{}
}

// StartProcess runs a command until the test ends, and shows the end of its standard error if the
// test fails.
func StartProcess(t *testing.T, cmd *exec.Cmd) *Process {
	t.Helper()
	// Unlike cmd.StdoutPipe, this pipe has deadlines and can be read after the process has ended.
	stdout, writeEnd, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer writeEnd.Close()
	t.Cleanup(func() { stdout.Close() })
	var stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = writeEnd, &stderr
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	p := &Process{t, filepath.Base(cmd.Path), cmd, stdout, bufio.NewScanner(stdout), make(chan struct{})}
	go func() {
		_ = cmd.Wait() // ProcessState holds the same result.
		close(p.exited)
	}()
	t.Cleanup(func() {
		p.Kill()
		if t.Failed() && stderr.Len() > 0 {
			t.Logf("--- standard error of %s\n%s", p.name, stderr.Bytes()[max(0, stderr.Len()-reportedStderrBytes):])
		}
	})
	return p
}

// Line waits for the next line of output.
func (p *Process) Line() string {
	p.t.Helper()
	line, err := p.next()
	if err != nil {
		p.t.Fatalf("waiting for a line from %s: %v", p.name, err)
	}
	return line
}

// Expect waits for exactly these lines.
func (p *Process) Expect(lines ...string) {
	p.t.Helper()
	for _, want := range lines {
		if got, err := p.next(); err != nil || got != want {
			p.t.Fatalf("%s printed %q (error: %v), want %q", p.name, got, err, want)
		}
	}
}

func (p *Process) next() (string, error) {
	if err := p.stdout.SetReadDeadline(time.Now().Add(cluster.Patience)); err != nil {
		return "", err
	}
	if p.lines.Scan() {
		return p.lines.Text(), nil
	}
	if err := p.lines.Err(); err != nil {
		return "", err
	}
	return "", io.EOF
}

// Interrupt does what Ctrl-C would, and expects a clean exit.
func (p *Process) Interrupt() {
	p.t.Helper()
	if err := p.cmd.Process.Signal(os.Interrupt); err != nil {
		p.t.Fatalf("interrupt %s: %v", p.name, err)
	}
	p.ExpectSuccess()
}

// ExpectSuccess waits for a clean exit.
func (p *Process) ExpectSuccess() {
	p.t.Helper()
	if !p.Succeeds() {
		p.t.Fatalf("%s ended with %v", p.name, p.cmd.ProcessState)
	}
}

// Succeeds waits for the end, and tells whether it was a clean exit.
func (p *Process) Succeeds() bool {
	p.t.Helper()
	select {
	case <-p.exited:
	case <-time.After(cluster.Patience):
		p.t.Fatalf("%s did not end", p.name)
	}
	return p.cmd.ProcessState.Success()
}

// Kill ends the process if it is still running.
func (p *Process) Kill() {
	_ = p.cmd.Process.Kill() // It fails only if the process has ended.
	<-p.exited
}
