package standby

import (
	"context"
	"errors"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"quorate/tests/compat/cluster"
	"quorate/tests/compat/cluster/clustertest"
	"quorate/tests/compat/cluster/writeload"
)

const writerPause = 40 * time.Millisecond

// yieldToFeed pauses a writer for longer the further the target is behind its write. That keeps the
// load within the rate that a feed follows, which depends on the machine.
func (f *fixture) yieldToFeed(ctx context.Context, written *pb.ResponseHeader) {
	const revisionsMax = 25
	if target := f.fed.Load(); target != nil {
		if reply, err := pb.NewKVClient(target).Range(ctx, &pb.RangeRequest{Key: []byte("absent"), Serializable: true}); err == nil {
			time.Sleep(writerPause * time.Duration(min(revisionsMax, written.GetRevision()-reply.Header.Revision-1)))
		}
	}
}

// writerTo has a connection that outlasts the member's restarts.
func (f *fixture) writerTo(m *cluster.Member) writeload.Writer {
	conn := clustertest.Reconnecting(f.t, m)
	return func(ctx context.Context, request *pb.PutRequest) (*pb.PutResponse, error) {
		time.Sleep(writerPause)
		reply, err := writeload.Through(conn)(ctx, request)
		f.yieldToFeed(ctx, reply.GetHeader())
		return reply, err
	}
}

func (f *fixture) writersTo(c *cluster.Cluster) (writers []writeload.Writer) {
	for _, m := range c.Members {
		writers = append(writers, f.writerTo(m))
	}
	return writers
}

// directWriter is a client that was left on the source. It sends a write that the fence has refused
// to the standby, where it must then be applied for the first time.
func (f *fixture) directWriter() writeload.Writer {
	direct, moved := f.writerTo(f.source.Members[0]), f.writerTo(f.standby.Members[0])
	return func(ctx context.Context, request *pb.PutRequest) (*pb.PutResponse, error) {
		reply, err := direct(ctx, request)
		if errors.Is(err, rpctypes.ErrGRPCCorrupt) {
			return moved(ctx, request)
		}
		return reply, err
	}
}
