package cluster

import (
	"debug/buildinfo"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

// Programs are the executables that tools.sh builds.
type Programs struct {
	Quorate, Etcd, Etcdctl, Benchmark string
	// Installed holds the clients that clients.sh installs, one to a directory.
	Installed string
}

// FindPrograms reads their locations from the environment.
func FindPrograms() (Programs, error) {
	quorate, tools := os.Getenv("QUORATE_BIN"), os.Getenv("COMPAT_BIN")
	if quorate == "" || tools == "" {
		return Programs{}, fmt.Errorf("QUORATE_BIN and COMPAT_BIN must be set: use tests/compat/run or tests/bench/run")
	}
	return Programs{
		Quorate:   quorate,
		Etcd:      filepath.Join(tools, "etcd"),
		Etcdctl:   filepath.Join(tools, "etcdctl"),
		Benchmark: filepath.Join(tools, "benchmark"),
		Installed: filepath.Dir(tools),
	}, nil
}

// IsEtcd tells real etcd from Quorate. The harness checks itself by running with etcd in
// Quorate's place, and must then allow for etcd's bugs on both sides.
func IsEtcd(program string) bool {
	info, err := buildinfo.ReadFile(program)
	return err == nil && strings.HasPrefix(info.Path, "go.etcd.io/etcd/")
}

// Confine makes a command die with this process, and hides the caller's ETCD_* and ETCDCTL_*
// variables from it, which could point it at a cluster that matters.
func Confine(cmd *exec.Cmd) *exec.Cmd {
	cmd.Env = slices.DeleteFunc(os.Environ(), func(variable string) bool {
		return strings.HasPrefix(variable, "ETCD")
	})
	// The signal follows the thread that forked. Go ends a thread only when a goroutine exits
	// while locked to it, and none does here.
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return cmd
}
