package main

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"quorate/tests/compat/cluster"
)

// usage is what some members' processes have consumed since they started.
type usage struct {
	cpu           time.Duration
	peakKibibytes int
	writtenBytes  float64
}

func (u usage) peakMebibytes() float64 { return float64(u.peakKibibytes) / 1024 }

func usageOf(members ...*cluster.Member) (usage, error) {
	total := usage{writtenBytes: diskWrites(members[0].Dir())}
	for _, m := range members {
		cpu, err := m.CPUTime()
		if err != nil {
			return total, fmt.Errorf("CPU time of %s: %w", m.Name, err)
		}
		peak, err := statusKibibytes(m.PID(), "VmHWM")
		if err != nil {
			return total, fmt.Errorf("peak memory of %s: %w", m.Name, err)
		}
		total.cpu += cpu
		total.peakKibibytes += peak
	}
	return total, nil
}

func statusKibibytes(pid int, field string) (size int, err error) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	if err != nil {
		return 0, err
	}
	_, rest, _ := strings.Cut(string(status), field+":")
	_, err = fmt.Sscan(rest, &size)
	return size, err
}

const writtenFigure = "written, MiB"

// diskWrites is what the whole device under a folder has taken, or zero if there is no one device. A
// process's own count will not do, since it includes all of each large page that it has changed.
func diskWrites(dir string) float64 {
	const sectorsField, sectorBytes = 6, 512
	var found unix.Stat_t
	var sectors float64
	if unix.Stat(dir, &found) == nil {
		counts, _ := os.ReadFile(fmt.Sprintf("/sys/dev/block/%d:%d/stat", unix.Major(found.Dev), unix.Minor(found.Dev)))
		if fields := strings.Fields(string(counts)); len(fields) > sectorsField {
			sectors, _ = strconv.ParseFloat(fields[sectorsField], 64)
		}
	}
	return sectors * sectorBytes
}
