package main

import (
	"context"
	"errors"
	"log"
	"time"

	"quorate/tests/compat/cluster"
	"quorate/tests/compat/cluster/kubeload"
)

// A store holds a cluster while its writes' p99 is under the first, and it keeps up within the second.
const (
	heldP99Milliseconds = 100
	heldLag             = time.Second
)

// kubernetes is the load of so many nodes, with an apiserver on each member.
type kubernetes struct {
	nodes    int
	compacts bool
}

func (kubernetes) configure(config *cluster.Config) {
	config.Settings["quota-backend-bytes"] = 16 << 30
}

func (k kubernetes) on(c *cluster.Cluster) *kubeload.Cluster {
	load := kubeload.Cluster{Compacts: k.compacts}
	for _, m := range c.Members {
		load.Servers = append(load.Servers, kubeload.NewAPIServer(m.Conn()))
	}
	return &load
}

// run measures the third of an apiserver's intervals, the first whose compaction frees a whole interval's history.
func (k kubernetes) run(ctx context.Context, _ cluster.Programs, c *cluster.Cluster) (measurement, error) {
	load := k.on(c)
	if err := load.Grow(ctx, k.nodes); err != nil {
		return nil, err
	}
	var last measurement
	for range 3 {
		figures, _, err := runPeriod(ctx, c, load, 5*time.Minute)
		if last = figures; err != nil {
			return nil, err
		}
		log.Printf("    %d nodes; %v", k.nodes, figures)
	}
	return last, nil
}

func runPeriod(ctx context.Context, c *cluster.Cluster, load *kubeload.Cluster, period time.Duration) (figures measurement, isHeld bool, err error) {
	before, beforeErr := usageOf(c.Members...)
	outcome, err := load.Run(ctx, period)
	after, afterErr := usageOf(c.Members...)
	if err := errors.Join(beforeErr, err, afterErr); err != nil {
		return nil, false, err
	}
	writes := len(outcome.Writes)
	r := report{float64(writes) / (period + outcome.Lag).Seconds(), percentileMilliseconds(outcome.Writes, 99)}
	return r.figures("write", writes, before, after), r.p99Milliseconds < heldP99Milliseconds && outcome.Lag < heldLag, nil
}

// largestKubernetes grows the cluster from its first size, until the store fails twice in a row to hold it.
// Each size lasts for one round of the nodes' leases.
type largestKubernetes struct{ kubernetes }

func (k largestKubernetes) run(ctx context.Context, _ cluster.Programs, c *cluster.Cluster) (measurement, error) {
	const period, growth = 10 * time.Second, 1.25
	var atFirst measurement
	load, largest := k.on(c), 0
	for nodes, failures := k.nodes, 0; failures < 2; nodes = int(float64(nodes) * growth) {
		if err := load.Grow(ctx, nodes); err != nil {
			return nil, err
		}
		// What has just been loaded is no part of the period.
		time.Sleep(commitDelay)
		figures, isHeld, err := runPeriod(ctx, c, load, period)
		if errors.Is(err, kubeload.ErrOverloaded) && atFirst != nil {
			log.Printf("    %d nodes: %v", nodes, err)
			break
		} else if err != nil {
			return nil, err
		}
		log.Printf("    %d nodes, held: %t; %v", nodes, isHeld, figures)
		if atFirst == nil {
			atFirst = figures
		}
		if failures++; isHeld {
			largest, failures = nodes, 0
		}
	}
	for i := range atFirst {
		atFirst[i].name = "at the first size: " + atFirst[i].name
	}
	return append(measurement{{name: "the most nodes held", value: float64(largest), higherIsBetter: true}}, atFirst...), nil
}
