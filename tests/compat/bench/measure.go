package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"quorate/tests/compat/cluster"
)

const (
	members = 3
	// With fewer requests, the load generator reports no 99th percentile.
	minRequests = 200
	// The load generator sets no deadlines, so a stuck server would hold it for ever.
	roundTimeout = 10 * time.Minute
)

// A measurement is one round of one row on one server.
type measurement struct {
	requestsPerSecond float64
	p99Milliseconds   float64
	// The next two are sums over the members.
	cpuMicrosecondsPerRequest float64
	peakMebibytes             float64
}

func (m measurement) String() string {
	return fmt.Sprintf("%.0f/s, p99 %.2f ms, %.0f µs of CPU each, %.0f MiB",
		m.requestsPerSecond, m.p99Milliseconds, m.cpuMicrosecondsPerRequest, m.peakMebibytes)
}

// measure runs a row on a fresh cluster with the server's default settings.
func (b bench) measure(ctx context.Context, program string, r row) (m measurement, err error) {
	ctx, cancel := context.WithTimeout(ctx, roundTimeout)
	defer cancel()
	c, err := cluster.Start(ctx, cluster.Config{Program: program, Size: members, ParentDir: b.dir})
	if err != nil {
		return m, err
	}
	if m, err = b.load(ctx, c, r); err != nil {
		err = fmt.Errorf("%w\n%s", err, c.Logs())
	}
	return m, errors.Join(err, c.Close())
}

func (b bench) load(ctx context.Context, c *cluster.Cluster, r row) (m measurement, err error) {
	leader, err := c.Leader(ctx)
	if err != nil {
		return m, err
	}
	if err := r.workload.prepare(ctx, pb.NewKVClient(leader.Conn())); err != nil {
		return m, err
	}
	targets := c.Members
	if r.clients == 1 {
		targets = []*cluster.Member{leader}
	}

	before, err := usageOf(c)
	if err != nil {
		return m, err
	}
	if m, err = b.generateLoad(ctx, r, targets); err != nil {
		return m, err
	}
	after, err := usageOf(c)
	if err != nil {
		return m, err
	}
	m.cpuMicrosecondsPerRequest = float64((after.cpu - before.cpu).Microseconds()) / float64(r.requests)
	m.peakMebibytes = float64(after.peakKibibytes) / 1024

	for _, member := range c.Members {
		if err := readBack(ctx, member, r.workload.writes(r.requests)); err != nil {
			return m, err
		}
	}
	return m, nil
}

func (b bench) generateLoad(ctx context.Context, r row, targets []*cluster.Member) (measurement, error) {
	cmd := cluster.Confine(exec.CommandContext(ctx, b.programs.Benchmark, append(r.workload.arguments(r.requests),
		"--precise",
		"--endpoints="+cluster.Endpoints(targets...),
		"--conns="+strconv.Itoa(r.connections),
		"--clients="+strconv.Itoa(r.clients),
		"--total="+strconv.Itoa(r.requests),
	)...))
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	report, err := cmd.Output()
	if err != nil {
		return measurement{}, fmt.Errorf("benchmark: %w\n%s", err, stderr.Bytes()[max(0, stderr.Len()-2000):])
	}
	return parseReport(string(report))
}

var reportPattern = regexp.MustCompile(`(?s)Requests/sec:\s+(\S+).*\s99% in (\S+) secs`)

func parseReport(report string) (measurement, error) {
	// The load generator exits with success however many requests failed.
	if _, failures, failed := strings.Cut(report, "Error distribution:"); failed {
		return measurement{}, fmt.Errorf("requests failed:%s", failures)
	}
	match := reportPattern.FindStringSubmatch(report)
	if match == nil {
		return measurement{}, fmt.Errorf("no rate and p99 in the report:\n%s", report)
	}
	rate, rateErr := strconv.ParseFloat(match[1], 64)
	p99Seconds, p99Err := strconv.ParseFloat(match[2], 64)
	return measurement{requestsPerSecond: rate, p99Milliseconds: p99Seconds * 1000}, errors.Join(rateErr, p99Err)
}
