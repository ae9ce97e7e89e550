package migration

// `quorate snapshot save` against a server that misbehaves on purpose.

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"net"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.etcd.io/bbolt"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/status"

	"quorate/tests/compat/cluster/clustertest"
	"quorate/tests/compat/migration/snapshot"
)

type backupStream = pb.Maintenance_SnapshotServer

type scriptedServer struct {
	pb.UnimplementedMaintenanceServer
	leader uint64
	send   func(backupStream) error
	stop   func()
}

// A script returns this to have the connection closed under its stream.
var errCrash = errors.New("crash")

func (s *scriptedServer) Status(context.Context, *pb.StatusRequest) (*pb.StatusResponse, error) {
	return &pb.StatusResponse{Leader: s.leader}, nil
}

func (s *scriptedServer) Snapshot(_ *pb.SnapshotRequest, stream backupStream) error {
	if err := s.send(stream); !errors.Is(err, errCrash) {
		return err
	}
	go s.stop()
	return stall(stream)
}

// serveBackup returns the server's address. It is as strict about pings as etcd.
func serveBackup(t *testing.T, leader uint64, send func(backupStream) error) string {
	listener, err := net.Listen("tcp", clustertest.Loopback(t))
	require.NoError(t, err)
	server := grpc.NewServer(grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: 5 * time.Second}))
	pb.RegisterMaintenanceServer(server, &scriptedServer{leader: leader, send: send, stop: server.Stop})
	go server.Serve(listener)
	t.Cleanup(server.Stop)
	return listener.Addr().String()
}

func withHash(contents []byte) []byte {
	hash := sha256.Sum256(contents)
	return append(bytes.Clone(contents), hash[:]...)
}

func sending(blob []byte, remainingBytes uint64) func(backupStream) error {
	return func(stream backupStream) error {
		return stream.Send(&pb.SnapshotResponse{Blob: blob, RemainingBytes: remainingBytes})
	}
}

func stall(stream backupStream) error {
	<-stream.Context().Done()
	return stream.Context().Err()
}

func afterAPart(then func(backupStream) error) func(backupStream) error {
	return func(stream backupStream) error {
		if err := sending(make([]byte, 4096), 4096)(stream); err != nil {
			return err
		}
		return then(stream)
	}
}

func backupOfEtcd38(t *testing.T) []byte {
	file := filepath.Join(t.TempDir(), "db")
	db, err := bbolt.Open(file, 0o600, nil)
	require.NoError(t, err)
	require.NoError(t, db.Update(func(tx *bbolt.Tx) error {
		meta, err := tx.CreateBucket([]byte("meta"))
		require.NoError(t, err)
		return meta.Put([]byte("storageVersion"), []byte("3.8.0"))
	}))
	require.NoError(t, db.Close())
	return withHash([]byte(contentsOf(t, file)))
}

func contentsOf(t *testing.T, file string) string {
	t.Helper()
	contents, err := os.ReadFile(file)
	require.NoError(t, err)
	return string(contents)
}

// earlierBackup makes a file, and a check that it is still the same and alone in its directory.
func earlierBackup(t *testing.T) (file string, expectUntouched func()) {
	file = filepath.Join(t.TempDir(), "backup.db")
	require.NoError(t, os.WriteFile(file, []byte("earlier"), 0o644))
	return file, func() {
		require.Equal(t, []string{"backup.db"}, namesIn(t, filepath.Dir(file)))
		require.Equal(t, "earlier", contentsOf(t, file))
	}
}

func TestASaveThatFailsSaysWhyAndLeavesTheEarlierBackup(t *testing.T) {
	t.Parallel()
	for _, failure := range []struct {
		cause string
		send  func(backupStream) error
		flags []string
	}{
		{"sha256 does not match", sending(make([]byte, 4096+32), 0), nil},
		{"sha256 does not match", sending(make([]byte, 4096+32), 0), []string{"--for-etcd=3.5"}},
		{"sha256 does not match", func(backupStream) error { return nil }, nil},
		{"ended 4096 bytes early", sending(make([]byte, 4096), 4096), nil},
		{"the disk is gone", afterAPart(func(backupStream) error { return status.Error(codes.Internal, "the disk is gone") }), nil},
		{"the connection was lost", afterAPart(func(backupStream) error { return errCrash }), nil},
		{"sent nothing for 100ms", stall, []string{"--idle-timeout=100ms"}},
		{"sent nothing for 100ms", afterAPart(stall), []string{"--idle-timeout=100ms"}},
		{"has version 3.8.0", sending(backupOfEtcd38(t), 0), []string{"--for-etcd=3.7"}},
	} {
		file, expectUntouched := earlierBackup(t)
		_, err := snapshot.Run(saveCommand(t, serveBackup(t, 1, failure.send), file, failure.flags...))
		require.ErrorContains(t, err, failure.cause)
		expectUntouched()
	}
}

func TestAnInterruptedSaveLeavesTheEarlierBackup(t *testing.T) {
	t.Parallel()
	for _, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM} {
		begun, announce := context.WithCancel(clustertest.Context(t))
		address := serveBackup(t, 1, afterAPart(func(stream backupStream) error { announce(); return stall(stream) }))
		file, expectUntouched := earlierBackup(t)
		var stderr bytes.Buffer
		cmd := saveCommand(t, address, file, "--idle-timeout=0s")
		cmd.Stderr = &stderr
		require.NoError(t, cmd.Start())
		<-begun.Done()
		require.Len(t, namesIn(t, filepath.Dir(file)), 2)
		require.NoError(t, cmd.Process.Signal(signal))
		require.EqualError(t, cmd.Wait(), "exit status 1")
		require.Contains(t, stderr.String(), "interrupted")
		expectUntouched()
	}
}

func TestASaveOutlastsTheCommandTimeoutAndIsNotCutOffForItsPings(t *testing.T) {
	t.Parallel()
	const commandTimeout = 5 * time.Second
	backup := withHash(make([]byte, 4096))
	address := serveBackup(t, 1, func(stream backupStream) error {
		// The delay is the fault itself. A busy machine only makes it longer.
		time.Sleep(commandTimeout + time.Second)
		return sending(backup, 0)(stream)
	})
	file, _ := earlierBackup(t)
	_, err := snapshot.Run(saveCommand(t, address, file, "--command-timeout="+commandTimeout.String(), "--keepalive-time=500ms"))
	require.NoError(t, err)
	require.Equal(t, string(backup), contentsOf(t, file))
	require.Equal(t, os.FileMode(0o600), stat(t, file).Mode())
}

func TestASavePrefersAMemberThatHasALeader(t *testing.T) {
	t.Parallel()
	stale, current := withHash([]byte("stale")), withHash([]byte("current"))
	cutOff, inQuorum := serveBackup(t, 0, sending(stale, 0)), serveBackup(t, 1, sending(current, 0))
	file, _ := earlierBackup(t)

	output, err := saveCommand(t, cutOff+","+inQuorum, file).CombinedOutput()
	require.NoError(t, err, "%s", output)
	require.NotContains(t, string(output), "Warning")
	require.Equal(t, string(current), contentsOf(t, file))

	output, err = saveCommand(t, cutOff, file).CombinedOutput()
	require.NoError(t, err, "%s", output)
	require.Contains(t, string(output), cutOff+" has no leader")
	require.Equal(t, string(stale), contentsOf(t, file))
}
