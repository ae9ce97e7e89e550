package kubeload

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"
)

const (
	nodes  = "/registry/minions/"
	leases = "/registry/leases/"
	pods   = "/registry/pods/"
	events = "/registry/events/"
)

// The kinds that every apiserver watches.
var cached = []string{nodes, leases, pods}

// These two are the kubelet's defaults.
const (
	leaseInterval  = 10 * time.Second
	statusInterval = 5 * time.Minute
)

// These are assumed.
const (
	nodeBytes, leaseBytes, podBytes, eventBytes = 6000, 550, 3000, 700

	podsPerNode = 5
	// So often each node has one pod replaced.
	churnInterval = 10 * time.Minute
	// So often someone lists events, up to so many pages.
	listInterval, listPages = 10 * time.Second, 10
)

type node struct {
	status, lease Object
	pods          [podsPerNode]Object
}

func newPod() Object {
	return Object{Key: fmt.Sprintf("%steam-%03d/web-%016x", pods, rand.IntN(1000), rand.Uint64()), Bytes: podBytes}
}

func newNode() *node {
	name := fmt.Sprintf("worker-%016x", rand.Uint64())
	n := &node{status: Object{Key: nodes + name, Bytes: nodeBytes}, lease: Object{Key: leases + "kube-node-lease/" + name, Bytes: leaseBytes}}
	for i := range n.pods {
		n.pods[i] = newPod()
	}
	return n
}

func (n *node) objects() []*Object {
	all := []*Object{&n.status, &n.lease}
	for i := range n.pods {
		all = append(all, &n.pods[i])
	}
	return all
}

// How many of the writes of replacePod go to the pods.
const podWrites = 9

// replacePod ends a pod's life and begins another's.
func (a *APIServer) replacePod(ctx context.Context, pod *Object) error {
	event := func(ctx context.Context, pod *Object) error {
		return a.RecordEvent(ctx, fmt.Sprintf("%s.%016x", pod.Key[len(pods):], rand.Uint64()))
	}
	replace := func(_ context.Context, pod *Object) error {
		*pod = newPod()
		return nil
	}
	for _, step := range []func(context.Context, *Object) error{
		a.BeginDeletion, event, // Killing
		a.Get, a.Write, // the last status
		a.FinishDeletion, replace,
		a.Write, a.Write, event, // created and bound; Scheduled
		a.Get, a.Write, event, event, event, // Pending; Pulled, Created, Started
		a.Get, a.Write, // Running
		a.Get, a.Write, // Ready
	} {
		if err := step(ctx, pod); err != nil {
			return err
		}
	}
	return nil
}
