package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"quorate/tests/compat/cluster"
)

const cpuPer = "CPU per "

// traffic is requests from etcd's own load generator.
type traffic struct {
	workload
	guard
	connections, clients, requests int
}

// toEveryMember is a lone client that has all the endpoints, and so takes the members in turn.
type toEveryMember struct{ traffic }

func (t toEveryMember) run(ctx context.Context, programs cluster.Programs, c *cluster.Cluster) (measurement, error) {
	return t.send(ctx, programs, c, false)
}

func (t traffic) run(ctx context.Context, programs cluster.Programs, c *cluster.Cluster) (measurement, error) {
	return t.send(ctx, programs, c, t.clients == 1)
}

func (t traffic) send(ctx context.Context, programs cluster.Programs, c *cluster.Cluster, onlyToLeader bool) (measurement, error) {
	credentials, err := t.admit(ctx, c)
	if err != nil {
		return nil, err
	}
	leader, err := c.Leader(ctx)
	if err != nil {
		return nil, err
	}
	if err := errors.Join(t.prepare(ctx, pb.NewKVClient(leader.Conn())), c.CatchUp(ctx)); err != nil {
		return nil, err
	}
	targets := c.Members
	if onlyToLeader {
		targets = []*cluster.Member{leader}
	}

	before, err := usageOf(c.Members...)
	if err != nil {
		return nil, err
	}
	r, err := t.generate(ctx, programs.Benchmark, targets, credentials)
	if err != nil {
		return nil, err
	}
	after, err := usageOf(c.Members...)
	if err != nil {
		return nil, err
	}
	for _, m := range c.Members {
		if isFloor(c) {
			break
		}
		if err := readBack(ctx, m, t.writes(t.requests)); err != nil {
			return nil, err
		}
	}
	return r.figures("request", t.requests, before, after), nil
}

func (r report) figures(unit string, count int, before, after usage) measurement {
	return measurement{
		{name: cpuPer + unit + ", µs", value: float64((after.cpu - before.cpu).Microseconds()) / float64(count), decimals: 1},
		{name: unit + "s/s", value: r.requestsPerSecond, higherIsBetter: true},
		{name: "p99, ms", value: r.p99Milliseconds, decimals: 1},
		{name: "peak memory, MiB", value: after.peakMebibytes()},
		{name: writtenFigure, value: (after.writtenBytes - before.writtenBytes) / (1 << 20)},
	}
}

func (t traffic) generate(ctx context.Context, program string, targets []*cluster.Member, credentials []string) (report, error) {
	cmd := cluster.Confine(exec.CommandContext(ctx, program, slices.Concat(t.arguments(t.requests), credentials, []string{
		"--precise",
		"--endpoints=" + cluster.Endpoints(targets...),
		"--conns=" + strconv.Itoa(t.connections),
		"--clients=" + strconv.Itoa(t.clients),
		"--total=" + strconv.Itoa(t.requests),
	})...))
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	text, err := cmd.Output()
	if err != nil {
		return report{}, fmt.Errorf("benchmark: %w\n%s", err, stderr.Bytes()[max(0, stderr.Len()-2000):])
	}
	return parseReport(string(text))
}

// A report is what the load generator says of its run.
type report struct{ requestsPerSecond, p99Milliseconds float64 }

var reportPattern = regexp.MustCompile(`(?s)Requests/sec:\s+(\S+).*\s99% in (\S+) secs`)

func parseReport(text string) (report, error) {
	// The load generator exits with success however many requests failed.
	if _, failures, failed := strings.Cut(text, "Error distribution:"); failed {
		return report{}, fmt.Errorf("requests failed:%s", failures)
	}
	match := reportPattern.FindStringSubmatch(text)
	if match == nil {
		return report{}, fmt.Errorf("no rate and p99 in the report:\n%s", text)
	}
	rate, rateErr := strconv.ParseFloat(match[1], 64)
	p99Seconds, p99Err := strconv.ParseFloat(match[2], 64)
	return report{rate, p99Seconds * 1000}, errors.Join(rateErr, p99Err)
}
