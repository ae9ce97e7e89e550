package operations

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"quorate/tests/compat/cluster"
	"quorate/tests/compat/cluster/clustertest"
)

func TestAPageHasADateAndAGRPCReplyHasNone(t *testing.T) {
	programs := clustertest.Programs(t)
	for _, program := range []string{programs.Etcd, programs.Quorate} {
		m := clustertest.Start(t, cluster.Config{Program: program, Size: 1}).Members[0]
		var header metadata.MD
		_, err := pb.NewKVClient(m.Conn()).Range(clustertest.Context(t), &pb.RangeRequest{Key: []byte("k")}, grpc.Header(&header))
		require.NoError(t, err)
		require.Equal(t, metadata.Pairs("content-type", "application/grpc"), header)

		// Without TLS, etcd serves pages over HTTP/1 alone.
		var protocols http.Protocols
		protocols.SetHTTP1(program == programs.Etcd)
		protocols.SetUnencryptedHTTP2(program == programs.Quorate)
		response, err := (&http.Client{Transport: &http.Transport{Protocols: &protocols}}).Get(m.ClientURL() + "/version")
		require.NoError(t, err)
		require.NoError(t, response.Body.Close())
		require.Len(t, response.Header.Values("Date"), 1)
		_, err = http.ParseTime(response.Header.Get("Date"))
		require.NoError(t, err)
	}
}
