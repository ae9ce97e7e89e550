package backup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"quorate/tests/compat/cluster/clustertest"
)

// startRelay passes on all that the server sends, and only the first bytes of each client.
func startRelay(t *testing.T, target string, bytes int64) (address string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { listener.Close() })
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer client.Close()
				server, err := net.Dial("tcp", target)
				if err != nil {
					return
				}
				defer server.Close()
				// Each copy ends with one of the two connections.
				go io.Copy(client, server)
				io.CopyN(server, client, bytes)
				io.Copy(io.Discard, client)
			}()
		}
	}()
	return listener.Addr().String()
}

func TestAnInterruptedUndoIsFinishedByRunningItAgain(t *testing.T) {
	t.Parallel()
	const keys, batch, valueBytes = 600, 120, 1000
	for _, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGKILL} {
		t.Run(signal.String(), func(t *testing.T) {
			s := start(t)
			for first := 0; first < keys; first += batch {
				var puts []*pb.RequestOp
				for n := first; n < first+batch; n++ {
					put := &pb.PutRequest{Key: fmt.Append(nil, "app/", n), Value: fmt.Appendf(nil, "%0*d", valueBytes, n)}
					puts = append(puts, &pb.RequestOp{Request: &pb.RequestOp_RequestPut{RequestPut: put}})
				}
				_, err := s.kv().Txn(t.Context(), &pb.TxnRequest{Success: puts})
				require.NoError(t, err)
			}
			want, moment := s.values("app/"), s.revision()
			s.deletePrefix("app/")

			// The first batch gets through, and half of the second.
			relay := startRelay(t, s.Members[0].ClientAddress(), batch*valueBytes*3/2)
			undo := quorate(t, append([]string{"undo", "--prefix=app/", toRevision(moment), "--yes"}, connection(relay)...)...).start()
			clustertest.Await(t, func(context.Context) error {
				if len(s.list("app/")) == 0 {
					return errors.New("nothing has been put back")
				}
				return nil
			})
			require.NoError(t, undo.Process.Signal(signal))
			ended := undo.wait()
			require.NotZero(t, ended.code)
			require.Contains(t, ended.stdout, fmt.Sprintf("Back to revision %d:", moment))
			require.Equal(t, signal == syscall.SIGINT, strings.Contains(ended.stderr, "run it again"), ended.stderr)
			require.Len(t, s.list("app/"), batch)

			require.Contains(t, s.undo("app/", toRevision(moment), "--yes").succeeds(), fmt.Sprintf("Made %d of %[1]d changes.", keys-batch))
			require.Equal(t, want, s.values("app/"))
		})
	}
}
