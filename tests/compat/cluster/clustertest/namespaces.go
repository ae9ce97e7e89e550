package clustertest

import (
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"quorate/tests/compat/cluster"
)

// outerMounts names the mount namespace that the test came from. It is set only inside.
const outerMounts = "COMPAT_OUTER_MOUNTS"

// InNamespaces runs a top-level test again in a process with its own network and mounts. Threads of
// a Go process cannot be moved there together.
func InNamespaces(t *testing.T, test func()) {
	mounts, err := os.Readlink("/proc/self/ns/mnt")
	require.NoError(t, err)
	if outer, inside := os.LookupEnv(outerMounts); inside {
		require.True(t, strings.HasPrefix(outer, "mnt:") && outer != mounts, "%s is for this test's own use", outerMounts)
		require.NoError(t, unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""))
		raiseLoopback(t)
		test()
		return
	}
	t.Parallel()
	cmd := cluster.Confine(exec.CommandContext(Context(t), os.Args[0], "-test.v", "-test.run=^"+t.Name()+"$"))
	cmd.Env = append(cmd.Env, outerMounts+"="+mounts)
	cmd.SysProcAttr.Cloneflags = unix.CLONE_NEWNET | unix.CLONE_NEWNS
	if os.Getuid() != 0 {
		cmd.SysProcAttr.Cloneflags |= unix.CLONE_NEWUSER
		cmd.SysProcAttr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}}
		cmd.SysProcAttr.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}}
	}
	output, err := cmd.CombinedOutput()
	require.NoError(t, err, "in new network and mount namespaces:\n%s", output)
	require.Contains(t, string(output), "--- PASS: "+t.Name())
	t.Logf("%s", output)
}

func raiseLoopback(t *testing.T) {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	require.NoError(t, err)
	defer unix.Close(socket)
	loopback, err := unix.NewIfreq("lo")
	require.NoError(t, err)
	loopback.SetUint16(unix.IFF_UP)
	require.NoError(t, unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, loopback))
}
