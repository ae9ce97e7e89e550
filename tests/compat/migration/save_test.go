package migration

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"go.etcd.io/bbolt"

	"quorate/tests/compat/cluster"
	"quorate/tests/compat/cluster/clustertest"
	"quorate/tests/compat/cluster/inventory"
	"quorate/tests/compat/migration/snapshot"
)

func saveCommand(t *testing.T, endpoints, file string, flags ...string) *exec.Cmd {
	patience := cluster.Patience.String()
	args := []string{"snapshot", "save", file, "--endpoints=" + endpoints, "--dial-timeout=" + patience, "--command-timeout=" + patience}
	return snapshot.Command(clustertest.Context(t), quorate(t), append(args, flags...)...)
}

var loginAsRoot = "--user=" + cluster.Root + ":" + cluster.Password(cluster.Root)

// saveWithQuorate uses `quorate snapshot save`, whichever program the server is.
func (s server) saveWithQuorate(flags ...string) string {
	s.t.Helper()
	file := filepath.Join(s.t.TempDir(), "backup.db")
	output, err := snapshot.Run(saveCommand(s.t, s.ClientURL(), file, append(flags, loginAsRoot)...))
	require.NoError(s.t, err)
	require.Equal(s.t, "Snapshot saved at "+file+"\n", output)
	require.Equal(s.t, []string{"backup.db"}, namesIn(s.t, filepath.Dir(file)))
	require.Equal(s.t, os.FileMode(0o600), stat(s.t, file).Mode())
	return file
}

func namesIn(t *testing.T, dir string) (names []string) {
	t.Helper()
	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

func stat(t *testing.T, path string) os.FileInfo {
	t.Helper()
	info, err := os.Lstat(path)
	require.NoError(t, err)
	return info
}

// rowsOf has each value under "bucket/key". It also runs bbolt's check of the pages.
func rowsOf(t *testing.T, file string) map[string]string {
	t.Helper()
	db, err := bbolt.Open(file, 0, &bbolt.Options{ReadOnly: true, PreLoadFreelist: true})
	require.NoError(t, err)
	defer db.Close()
	rows := map[string]string{}
	require.NoError(t, db.View(func(tx *bbolt.Tx) error {
		for err := range tx.Check() {
			t.Error(err)
		}
		return tx.ForEach(func(name []byte, bucket *bbolt.Bucket) error {
			rows[string(name)] = "a bucket"
			return bucket.ForEach(func(key, value []byte) error {
				rows[string(name)+"/"+string(key)] = inventory.Abridge(value)
				return nil
			})
		})
	}))
	return rows
}

func TestQuorateSavesABackupOfEitherServerThatTheOtherRestores(t *testing.T) {
	for name, programs := range map[string][2]string{"etcd": {etcd(t), quorate(t)}, "Quorate": {quorate(t), etcd(t)}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			origin := prepare(t, programs[0]).start()
			h := newHistory(t, 1).on(origin).extend(10).enableAuth().compact().extend(0)
			h.expectEqual(origin, prepare(t, programs[1]).startFrom(origin.saveWithQuorate()), "from the backup")

			dir := t.TempDir()
			_, err := snapshot.Run(saveCommand(t, origin.ClientURL(), filepath.Join(dir, "backup.db")))
			require.ErrorContains(t, err, "user name is empty")
			require.Empty(t, namesIn(t, dir))
		})
	}
}

func TestABackupForAnOlderEtcdDiffersOnlyInItsVersions(t *testing.T) {
	t.Parallel()
	origin := prepare(t, quorate(t)).start()
	newHistory(t, 2).on(origin).extend(20).enableAuth().compact().extend(0)
	original := origin.saveWithQuorate()
	for _, release := range []string{"3.5", "3.6", "3.7"} {
		file := origin.saveWithQuorate("--for-etcd", release)
		// This checks the new SHA-256.
		runTool(t, quorate(t), "snapshot", "status", file)
		want, got, version := rowsOf(t, original), rowsOf(t, file), inventory.Abridge([]byte(release+".0"))
		want["cluster/clusterVersion"], want["meta/storageVersion"] = version, version
		if release == "3.5" {
			delete(want, "meta/storageVersion")
		}
		// Each login is an entry of the log.
		require.Contains(t, got, "meta/consistent_index")
		want["meta/consistent_index"] = got["meta/consistent_index"]
		require.Equal(t, want, got, release)
	}
}

func TestABackupGoesToStandardOutputFromTheFirstEndpointThatAnswersOverMutualTLS(t *testing.T) {
	t.Parallel()
	c := clustertest.Start(t, cluster.Config{Program: quorate(t), Size: 1, ClientPort: cluster.MutualTLS})
	origin, endpoints := firstOf(t, c), "https://"+clustertest.Loopback(t)+","+c.Members[0].ClientURL()
	h := newHistory(t, 3).on(origin).extend(0)
	files, err := c.IssueClient("anyone")
	require.NoError(t, err)
	for _, conversion := range [][]string{nil, {"--for-etcd=3.6"}} {
		cmd := saveCommand(t, endpoints, "-", append(conversion, "--cacert="+files.CA, "--cert="+files.Cert, "--key="+files.Key)...)
		cmd.Dir = t.TempDir()
		backup, err := snapshot.Run(cmd)
		require.NoError(t, err)
		require.Empty(t, namesIn(t, cmd.Dir))
		file := filepath.Join(cmd.Dir, "backup.db")
		require.NoError(t, os.WriteFile(file, []byte(backup), 0o600))
		h.expectEqual(origin, prepare(t, etcd(t)).startFrom(file), "from standard output")
	}
}

func TestABackupReplacesNothingButARegularFile(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	require.NoError(t, os.Symlink("elsewhere", dir+"/link"))
	for file, cause := range map[string]string{
		dir: "not a regular file", dir + "/link": "not a regular file", dir + "/new/": "not a regular file", dir + "/absent/backup.db": "No such file",
	} {
		_, err := snapshot.Run(saveCommand(t, clustertest.Loopback(t), file))
		require.ErrorContains(t, err, "cannot save "+file)
		require.ErrorContains(t, err, cause)
		require.Equal(t, []string{"link"}, namesIn(t, dir))
	}
}
