package main

import (
	"fmt"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"quorate/tests/compat/cluster"
)

// usage is what some members' processes have consumed since they started.
type usage struct {
	cpu           time.Duration
	peakKibibytes int
}

func (u usage) peakMebibytes() float64 { return float64(u.peakKibibytes) / 1024 }

func usageOf(members ...*cluster.Member) (usage, error) {
	var total usage
	for _, m := range members {
		cpu, err := cpuTime(m.PID())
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

// cpuTime reads the process's CPU clock, since /proc counts only in hundredths of a second.
func cpuTime(pid int) (time.Duration, error) {
	// This is how clock_getcpuclockid(3) makes the clock's id on Linux.
	const schedulerClock = 2
	var now unix.Timespec
	err := unix.ClockGettime(int32(^pid<<3|schedulerClock), &now)
	return time.Duration(now.Nano()), err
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
