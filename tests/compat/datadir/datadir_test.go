// Package datadir tests what happens when Quorate is started in etcd's place on the same disk.
package datadir

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"quorate/tests/compat/cluster"
	"quorate/tests/compat/cluster/clustertest"
)

func TestEtcdsDataDirectoryIsRefusedAndLeftUntouched(t *testing.T) {
	programs, ctx := clustertest.Programs(t), clustertest.Context(t)
	if cluster.IsEtcd(programs.Quorate) {
		t.Skip("etcd accepts its own directory")
	}
	m := clustertest.Start(t, cluster.Config{Program: programs.Etcd, Size: 1}).Members[0]
	if _, err := pb.NewKVClient(m.Conn()).Put(ctx, &pb.PutRequest{Key: []byte("precious")}); err != nil {
		t.Fatal(err)
	}
	if err := m.Stop(syscall.SIGTERM); err != nil {
		t.Fatal(err)
	}
	before := inventory(t, m.DataDir())

	quorate := m.Command(ctx, programs.Quorate)
	output, err := quorate.CombinedOutput()
	if quorate.ProcessState.ExitCode() != 1 || !strings.Contains(string(output), "etcd's own data directory") {
		t.Errorf("want a refusal with exit status 1, got %v:\n%s", err, output)
	}
	if change := cmp.Diff(before, inventory(t, m.DataDir())); change != "" {
		t.Errorf("the directory changed (- before, + after):\n%s", change)
	}
}

// inventory includes modification times, which betray a file that was made and removed again.
func inventory(t *testing.T, dir string) map[string]string {
	t.Helper()
	files, entries := os.DirFS(dir), map[string]string{}
	err := fs.WalkDir(files, ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		var content []byte
		if !entry.IsDir() {
			content, err = fs.ReadFile(files, path)
		}
		entries[path] = fmt.Sprintf("%v %v %x", info.Mode(), info.ModTime(), sha256.Sum256(content))
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return entries
}
