package migration

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"quorate/tests/compat/cluster/clustertest"
	"quorate/tests/compat/migration/snapshot"
)

func runTool(t *testing.T, program string, args ...string) string {
	t.Helper()
	output, err := snapshot.Run(snapshot.Command(clustertest.Context(t), program, args...))
	require.NoError(t, err)
	return output
}

func etcdutl(t *testing.T, args ...string) string {
	t.Helper()
	return runTool(t, snapshot.Etcdutl(clustertest.Programs(t)), args...)
}

func expectEtcdutlsOutput(t *testing.T, file string, args ...string) {
	t.Helper()
	contents, err := os.ReadFile(file)
	require.NoError(t, err)
	// `etcdutl hashkv` writes to the file that it reads.
	spare := filepath.Join(t.TempDir(), "spare.db")
	require.NoError(t, os.WriteFile(spare, contents, 0o600))
	want := etcdutl(t, slices.Concat(args, []string{spare})...)
	require.NotEmpty(t, want)
	assert.Equal(t, want, runTool(t, quorate(t), slices.Concat(args, []string{file})...), "%q", args)

	after, err := os.ReadFile(file)
	require.NoError(t, err)
	require.True(t, slices.Equal(contents, after), "%q changed the file", args)
}

func TestStatusAndHashKVPrintWhatEtcdutlPrints(t *testing.T) {
	for name, program := range map[string]string{"etcd's backup": etcd(t), "Quorate's backup": quorate(t)} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := prepare(t, program).start()
			empty := s.save()
			h := newHistory(t, 0).on(s).extend(40).compact().extend(0)
			file := s.save()
			bumped := prepare(t, program).startFrom(file, "--bump-revision=1000", "--mark-compacted").save()

			for _, format := range []string{"simple", "table", "json", "fields"} {
				expectEtcdutlsOutput(t, file, "snapshot", "status", "-w", format)
				expectEtcdutlsOutput(t, file, "--write-out="+format, "hashkv")
			}
			for _, revision := range []int64{h.compacted, h.compacted + 1, s.revision() - 1} {
				expectEtcdutlsOutput(t, file, "hashkv", fmt.Sprint("--rev=", revision))
			}
			for _, unusual := range []string{empty, bumped} {
				expectEtcdutlsOutput(t, unusual, "snapshot", "status")
				expectEtcdutlsOutput(t, unusual, "hashkv")
			}
		})
	}
}
