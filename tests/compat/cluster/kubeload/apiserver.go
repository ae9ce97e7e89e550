// Package kubeload puts the load of a Kubernetes cluster on a store, without running Kubernetes.
//
// The calls that each action makes are those of kube-apiserver 1.34, and a test in
// tests/compat/kubernetes holds them against a real one. How often an action occurs, and the sizes of
// the objects, are assumptions: see model.go.
package kubeload

import (
	"context"
	"crypto/rand"
	"fmt"
	"sync"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
)

// Events share a lease, until it is so old or has so many of them.
const (
	eventLeaseSeconds = 3660
	leaseReuse        = time.Minute
	eventsPerLease    = 1000
)

const pageKeys = 500

var filler = func() []byte {
	bytes := make([]byte, nodeBytes)
	_, _ = rand.Read(bytes) // It never fails.
	return bytes
}()

// An Object is a key, and the revision that an apiserver's cache has for it.
type Object struct {
	Key      string
	Bytes    int
	revision int64
}

// An APIServer makes a kube-apiserver's calls.
type APIServer struct {
	conn *grpc.ClientConn
	// Wrote hears how long each write took.
	Wrote func(time.Duration)

	leaseLock   sync.Mutex
	lease       int64
	leaseEvents int
	leasedAt    time.Time
}

// NewAPIServer sends its calls over the connection.
func NewAPIServer(conn *grpc.ClientConn) *APIServer {
	return &APIServer{conn: conn, Wrote: func(time.Duration) {}}
}

func (o *Object) put(lease int64) *pb.RequestOp {
	put := &pb.PutRequest{Key: []byte(o.Key), Value: filler[:o.Bytes], Lease: lease}
	return &pb.RequestOp{Request: &pb.RequestOp_RequestPut{RequestPut: put}}
}

// ifUnchanged is the only form in which an apiserver writes an object.
func (a *APIServer) ifUnchanged(ctx context.Context, o *Object, op *pb.RequestOp) error {
	key := []byte(o.Key)
	unchanged := &pb.Compare{Key: key, Target: pb.Compare_MOD, TargetUnion: &pb.Compare_ModRevision{ModRevision: o.revision}}
	txn := &pb.TxnRequest{Compare: []*pb.Compare{unchanged}, Success: []*pb.RequestOp{op}}
	if o.revision != 0 {
		txn.Failure = []*pb.RequestOp{{Request: &pb.RequestOp_RequestRange{RequestRange: &pb.RangeRequest{Key: key}}}}
	}
	began := time.Now()
	reply, err := pb.NewKVClient(a.conn).Txn(ctx, txn)
	if err != nil {
		return err
	}
	a.Wrote(time.Since(began))
	if !reply.Succeeded {
		return fmt.Errorf("%s is not at revision %d, where it was written", o.Key, o.revision)
	}
	o.revision = reply.Header.Revision
	return nil
}

// Write creates the object, or updates it.
func (a *APIServer) Write(ctx context.Context, o *Object) error {
	return a.ifUnchanged(ctx, o, o.put(0))
}

// Get is linearizable.
func (a *APIServer) Get(ctx context.Context, o *Object) error {
	reply, err := pb.NewKVClient(a.conn).Range(ctx, &pb.RangeRequest{Key: []byte(o.Key), Limit: 1})
	if err == nil && (len(reply.Kvs) != 1 || reply.Kvs[0].ModRevision != o.revision) {
		return fmt.Errorf("%s does not read as of revision %d, where it was written", o.Key, o.revision)
	}
	return err
}

// BeginDeletion gives a pod its grace period.
func (a *APIServer) BeginDeletion(ctx context.Context, pod *Object) error {
	if err := a.Get(ctx, pod); err != nil {
		return err
	}
	return a.Write(ctx, pod)
}

// FinishDeletion is what the kubelet asks for once the pod has stopped.
func (a *APIServer) FinishDeletion(ctx context.Context, pod *Object) error {
	if err := a.BeginDeletion(ctx, pod); err != nil {
		return err
	}
	remove := &pb.DeleteRangeRequest{Key: []byte(pod.Key)}
	return a.ifUnchanged(ctx, pod, &pb.RequestOp{Request: &pb.RequestOp_RequestDeleteRange{RequestDeleteRange: remove}})
}

// RecordEvent writes an object that expires.
func (a *APIServer) RecordEvent(ctx context.Context, name string) error {
	lease, err := a.eventLease(ctx)
	if err != nil {
		return err
	}
	event := &Object{Key: events + name, Bytes: eventBytes}
	return a.ifUnchanged(ctx, event, event.put(lease))
}

func (a *APIServer) eventLease(ctx context.Context) (int64, error) {
	a.leaseLock.Lock()
	defer a.leaseLock.Unlock()
	if a.leaseEvents++; a.leaseEvents > eventsPerLease || time.Since(a.leasedAt) > leaseReuse {
		granted, err := pb.NewLeaseClient(a.conn).LeaseGrant(ctx, &pb.LeaseGrantRequest{TTL: eventLeaseSeconds})
		if err != nil {
			return 0, err
		}
		a.lease, a.leaseEvents, a.leasedAt = granted.ID, 1, time.Now()
	}
	return a.lease, nil
}

func prefixEnd(prefix string) []byte { return []byte(prefix[:len(prefix)-1] + "0") }

// ListEvents reads up to so many pages. Events are the one kind that no apiserver caches.
func (a *APIServer) ListEvents(ctx context.Context, pages int) error {
	request := &pb.RangeRequest{Key: []byte(events), RangeEnd: prefixEnd(events), Limit: pageKeys}
	for range pages {
		page, err := pb.NewKVClient(a.conn).Range(ctx, request)
		if err != nil || !page.More {
			return err
		}
		if request.Key = append(page.Kvs[pageKeys-1].Key, 0); request.Revision == 0 {
			request.Revision = page.Header.Revision
		}
	}
	return nil
}

// watch keeps a cache of one kind up to date, until it fails or the context ends.
func (a *APIServer) watch(ctx context.Context, prefix string, from int64, saw func(events int)) error {
	stream, err := pb.NewWatchClient(a.conn).Watch(ctx)
	if err != nil {
		return err
	}
	create := &pb.WatchCreateRequest{Key: []byte(prefix), RangeEnd: prefixEnd(prefix), StartRevision: from, PrevKv: true, ProgressNotify: true}
	err = stream.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{CreateRequest: create}})
	for err == nil {
		var response *pb.WatchResponse
		if response, err = stream.Recv(); response.GetCanceled() {
			return fmt.Errorf("%w: the watch of %s, at revision %d", errCancelled, prefix, from)
		}
		for _, event := range response.GetEvents() {
			if event.Kv.ModRevision < from {
				return fmt.Errorf("the watch of %s went back to revision %d", prefix, event.Kv.ModRevision)
			}
			from = event.Kv.ModRevision + 1
		}
		saw(len(response.GetEvents()))
	}
	return err
}
