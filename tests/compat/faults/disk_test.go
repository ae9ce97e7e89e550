package faults

import (
	"encoding/binary"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/stretchr/testify/require"

	"quorate/tests/compat/cluster"
)

// A diskSetting is one of the numbers that tests/faults/disk.c reads, in its order.
type diskSetting int

const (
	syncDelayMilliseconds diskSetting = iota
	hung
	failing
	full
	crashCountdown
	rareCrashCountdown
	diskSettingCount
)

type disk struct {
	t    *testing.T
	file *os.File
}

func preloadDiskFaults(t *testing.T) {
	library := filepath.Join(t.TempDir(), "disk.so")
	output, err := exec.Command("cc", "-shared", "-fPIC", "-O1", "-o", library, "../../faults/disk.c", "-ldl").CombinedOutput()
	require.NoError(t, err, "%s", output)
	t.Setenv("LD_PRELOAD", library)
}

func newDisk(t *testing.T, m *cluster.Member) *disk {
	file, err := os.Create(filepath.Join(m.Dir(), "disk-faults"))
	require.NoError(t, err)
	require.NoError(t, file.Truncate(4*int64(diskSettingCount)))
	t.Cleanup(func() { file.Close() })
	return &disk{t, file}
}

func (d *disk) set(k diskSetting, value int) {
	_, err := d.file.WriteAt(binary.NativeEndian.AppendUint32(nil, uint32(value)), 4*int64(k))
	require.NoError(d.t, err)
}

func (d *disk) heal() {
	for k := range diskSettingCount {
		d.set(k, 0)
	}
}

var crashPattern = regexp.MustCompile(`(?m)^crashed (\w+ the \w+ \w+) .*/m\d+(/.*)?$`)

// crashPoint is where a countdown ended the member, with N for any number, or else empty.
func crashPoint(m *cluster.Member) string {
	crash := crashPattern.FindStringSubmatch(m.Log())
	if crash == nil {
		return ""
	}
	return crash[1] + " ." + regexp.MustCompile(`\d+`).ReplaceAllString(crash[2], "N")
}
