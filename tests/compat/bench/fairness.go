package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"sync/atomic"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"

	"quorate/tests/compat/cluster"
)

// A flood is what a heavy client does, over one connection, for as long as it is left to.
type flood struct {
	// The store is first given so many keys, with values of this size.
	keys, valueBytes int
	clients          int
	request          func(ctx context.Context, client *clientv3.Client, n int64) error
}

const floodPrefix = "flood/"

// This flood asks the store for nothing, so it shows what the kernel's scheduler adds to the others.
const busyProcessors = "busy processors"

var floods = map[string]flood{
	busyProcessors: {clients: runtime.NumCPU(), request: func(context.Context, *clientv3.Client, int64) error { return nil }},
	"1,000 writers": {clients: 1000, request: func(ctx context.Context, client *clientv3.Client, n int64) error {
		_, err := client.Put(ctx, fmt.Sprint(floodPrefix, n%100_000), strings.Repeat("v", valueBytes))
		return err
	}},
	"1,000 readers":           {keys: 1, valueBytes: valueBytes, clients: 1000, request: listing(clientv3.WithRange(""), clientv3.WithSerializable())},
	"lists of 100 MB":         {keys: 100_000, valueBytes: 1000, clients: 4, request: listing()},
	"sorts of a million keys": {keys: 1_000_000, valueBytes: 16, clients: 8, request: listing(clientv3.WithSort(clientv3.SortByValue, clientv3.SortDescend), clientv3.WithLimit(10))},
}

func listing(options ...clientv3.OpOption) func(context.Context, *clientv3.Client, int64) error {
	options = append([]clientv3.OpOption{clientv3.WithPrefix()}, options...)
	return func(ctx context.Context, client *clientv3.Client, _ int64) error {
		_, err := client.Get(ctx, floodPrefix, options...)
		return err
	}
}

// besideFlood measures a light client alone, and then beside a flood. The light one calls the leader.
type besideFlood struct {
	flood           string
	throughFollower bool
}

const (
	lightPeriod = 8 * time.Second
	lightPause  = 2 * time.Millisecond
	// The flood runs for this long first.
	floodLead = 2 * time.Second
	// floodCommand, as the first argument, makes this program a flood.
	floodCommand = "flood"
)

func (besideFlood) configure(*cluster.Config) {}

func dial(url string) (*clientv3.Client, error) {
	return clientv3.New(clientv3.Config{Endpoints: []string{url}, Logger: zap.NewNop(), DialOptions: []grpc.DialOption{grpc.WithNoProxy()}})
}

func (b besideFlood) run(ctx context.Context, _ cluster.Programs, c *cluster.Cluster) (measurement, error) {
	leader, err := c.Leader(ctx)
	if err != nil {
		return nil, err
	}
	light, err := dial(leader.ClientURL())
	if err != nil {
		return nil, err
	}
	defer light.Close()
	if err := errors.Join(floods[b.flood].fill(ctx, light), c.CatchUp(ctx)); err != nil {
		return nil, err
	}
	time.Sleep(floodLead)
	alone, err := lightLatencies(ctx, light)
	if err != nil {
		return nil, err
	}

	// The light client is forgotten meanwhile.
	time.Sleep(floodLead)
	target := leader
	for _, m := range c.Members {
		if b.throughFollower && m != leader {
			target = m
		}
	}
	count, stop, err := startFlood(ctx, b.flood, target.ClientURL())
	if err != nil {
		return nil, err
	}
	defer stop()
	time.Sleep(floodLead)
	leadCount := count()
	began := time.Now()
	beside, err := lightLatencies(ctx, light)
	rate := (count() - leadCount) / time.Since(began).Seconds()
	figures := measurement{
		{"put p99 alone, ms", alone[0], 2, false},
		{"put p99 beside it, ms", beside[0], 2, false},
		{"get p99 alone, ms", alone[1], 2, false},
		{"get p99 beside it, ms", beside[1], 2, false},
	}
	if b.flood == busyProcessors {
		return figures, err
	}
	return append(figures,
		figure{"the flood's requests/s, alone", leadCount / floodLead.Seconds(), 1, true},
		figure{"the flood's requests/s, beside it", rate, 1, true},
	), err
}

func (f flood) fill(ctx context.Context, client *clientv3.Client) error {
	const keysPerTxn = 100
	_, err := inParallel(8, (f.keys+keysPerTxn-1)/keysPerTxn, func(_, txn int) error {
		var puts []clientv3.Op
		for n := txn * keysPerTxn; n < min(f.keys, (txn+1)*keysPerTxn); n++ {
			scrambled := fmt.Sprintf("%016x", uint64(n)*0x9e3779b97f4a7c15)
			puts = append(puts, clientv3.OpPut(fmt.Sprintf("%s%07d", floodPrefix, n), scrambled+strings.Repeat("v", f.valueBytes-len(scrambled))))
		}
		_, err := client.Txn(ctx).Then(puts...).Commit()
		return err
	})
	return err
}

// lightLatencies returns the p99 of puts and of linearizable gets, which it makes in turn.
func lightLatencies(ctx context.Context, client *clientv3.Client) (p99 [2]float64, err error) {
	var delays [2][]time.Duration
	for end := time.Now().Add(lightPeriod); time.Now().Before(end); {
		for kind, op := range []clientv3.Op{clientv3.OpPut("light", "value"), clientv3.OpGet("light")} {
			began := time.Now()
			if _, err := client.Do(ctx, op); err != nil {
				return p99, err
			}
			delays[kind] = append(delays[kind], time.Since(began))
			time.Sleep(lightPause)
		}
	}
	return [2]float64{percentileMilliseconds(delays[0], 99), percentileMilliseconds(delays[1], 99)}, nil
}

// startFlood runs it in a process of its own at the idle priority, which stands in for another machine:
// it gets only the processor time that the servers and the light client leave.
func startFlood(ctx context.Context, name, url string) (count func() float64, stop func(), err error) {
	self, err := os.Executable()
	if err != nil {
		return nil, nil, err
	}
	command := exec.CommandContext(ctx, "chrt", "--idle", "0", self, floodCommand, name, url)
	command.Stderr = os.Stderr
	questions, inErr := command.StdinPipe()
	answers, outErr := command.StdoutPipe()
	if err := errors.Join(inErr, outErr, command.Start()); err != nil {
		return nil, nil, err
	}
	count = func() (done float64) {
		// A flood that has died has printed its error, and counts as zero.
		_, _ = io.WriteString(questions, "\n")
		_, _ = fmt.Fscanln(answers, &done)
		return done
	}
	return count, func() { _ = errors.Join(command.Process.Kill(), command.Wait()) }, nil
}

// runFlood answers each line of its input with the number of requests that have succeeded.
func runFlood(name, url string) error {
	client, err := dial(url)
	if err != nil {
		return err
	}
	var done atomic.Int64
	var next atomic.Int64
	for range floods[name].clients {
		go func() {
			for {
				if floods[name].request(context.Background(), client, next.Add(1)) == nil {
					done.Add(1)
				}
			}
		}()
	}
	for questions := bufio.NewScanner(os.Stdin); questions.Scan(); {
		fmt.Println(done.Load())
	}
	return nil
}
