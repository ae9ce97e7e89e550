package backup

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"
	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"quorate/tests/compat/cluster"
	"quorate/tests/compat/cluster/clustertest"
	"quorate/tests/compat/cluster/writeload"
)

const keySetting = "encryption-key-file"

func newKey() string {
	key := make([]byte, 32)
	rand.Read(key)
	return base64.StdEncoding.EncodeToString(key)
}

func keyFile(t *testing.T, lines ...string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "keys")
	require.NoError(t, os.WriteFile(path, []byte(strings.Join(lines, "\n")+"\n"), 0o600))
	return path
}

func withKeys(file string) string { return "--" + keySetting + "=" + file }

// Besides the planted key and value: a user's name, and how a bcrypt hash begins.
var secrets = []string{"planted-key-name", "planted-value", "planted-user", "$2b$04$"}

func (s server) plantSecrets() int64 {
	s.t.Helper()
	_, err := pb.NewAuthClient(s.Running()[0].Conn()).UserAdd(s.t.Context(), &pb.AuthUserAddRequest{Name: secrets[2], Password: "password"})
	require.NoError(s.t, err)
	return s.putLeased(secrets[0], secrets[1], s.grant())
}

// contentsOf reads every file below the directories, by its path.
func contentsOf(t *testing.T, dirs ...string) map[string][]byte {
	t.Helper()
	contents := map[string][]byte{}
	for _, dir := range dirs {
		require.NoError(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
			if err == nil && entry.Type().IsRegular() {
				contents[path], err = os.ReadFile(path)
				contents[path] = bytes.Clone(bytes.TrimRight(contents[path], "\x00"))
			}
			if os.IsNotExist(err) {
				return nil // A running member has removed it.
			}
			return err
		}))
	}
	return contents
}

// readableSecrets says which can be found in any file of the members or the backup, compressed or not.
func readableSecrets(s server, a archive) (found []string) {
	s.t.Helper()
	dirs := []string{a.dir}
	for _, m := range s.Members {
		dirs = append(dirs, m.DataDir())
	}
	for path, stored := range contentsOf(s.t, dirs...) {
		decoder, err := zstd.NewReader(bytes.NewReader(stored))
		require.NoError(s.t, err)
		unpacked, _ := io.ReadAll(decoder) // Most files are not compressed.
		decoder.Close()
		for _, secret := range secrets {
			// The log has a hash in base64, as the API carries it.
			inBase64 := base64.StdEncoding.EncodeToString([]byte(secret[:6]))
			if both := string(stored) + string(unpacked); strings.Contains(both, secret) || strings.Contains(both, inBase64) {
				found = append(found, secret+" in "+path)
			}
		}
	}
	return found
}

// awaitEncryption returns the line of `check cluster`, once that finds nothing left to do.
func (s server) awaitEncryption() (detail string) {
	s.t.Helper()
	clustertest.Await(s.t, func(context.Context) error {
		var done bool
		if detail, done = strings.CutPrefix(s.checkLine("encryption"), "ok: "); !done {
			return errors.New(detail)
		}
		return nil
	})
	return detail
}

// rollKeys restarts one member at a time with this file, or with none, and waits until all is rewritten.
func (s server) rollKeys(file string, between func()) string {
	s.t.Helper()
	for _, m := range s.Members {
		require.NoError(s.t, m.Stop(syscall.SIGTERM))
		m.Settings[keySetting] = file
		require.NoError(s.t, m.Start())
		require.NoError(s.t, m.AwaitHealthy(s.t.Context()))
		between()
	}
	return s.awaitEncryption()
}

func TestEncryptionIsTurnedOnRotatedAndTurnedOffWithWritesFlowing(t *testing.T) {
	a, old, next := newDirectory(t), newKey(), newKey()
	s := prepare(t, 3, a.url, cluster.Settings{"backup-interval": "300ms"}).started()
	planted := s.hashAt(s.plantSecrets())
	a.awaitSaved(planted.HashRevision)
	require.NoError(t, s.Restart(t.Context(), syscall.SIGTERM))
	requireReadable := func() {
		t.Helper()
		found := strings.Join(readableSecrets(s, a), "\n")
		for _, secret := range secrets {
			for _, file := range []string{`/db`, `\.log`, `\.zst(\.\d+\.plain)?`} {
				require.Regexp(t, "(?m)^"+regexp.QuoteMeta(secret)+" in .*"+file+"$", found)
			}
		}
	}
	requireReadable()
	load := writeload.Start(t, paced(t, s.Members[0]), paced(t, s.Members[2]))

	first := s.rollKeys(keyFile(t, old), load.AwaitProgress)
	require.Contains(t, first, "all data is under key")
	require.Empty(t, readableSecrets(s, a))

	require.NotEqual(t, first, s.rollKeys(keyFile(t, next, old), load.AwaitProgress))
	require.Empty(t, readableSecrets(s, a))
	onlyNext := keyFile(t, next, "strict")
	s.rollKeys(onlyNext, load.AwaitProgress)
	require.Equal(t, planted, a.restoredHash(toRevision(planted.HashRevision), withKeys(onlyNext)))
	require.Contains(t, a.refusesRestore(withKeys(keyFile(t, old))), "add the missing key")

	require.Equal(t, "off", s.rollKeys(keyFile(t, "none", next), load.AwaitProgress))
	s.rollKeys("", load.AwaitProgress)
	load.Stop()
	load.ExpectHeldBy(s.Members...)
	requireReadable()
	last := s.hashAt(s.revision())
	require.EqualValues(t, 1, a.awaitOneSpan(last.HashRevision).FromRevision)
	a.requireRestores(planted, last)
}

func paced(t *testing.T, m *cluster.Member) writeload.Writer {
	kv := pb.NewKVClient(clustertest.Reconnecting(t, m))
	return func(ctx context.Context, put *pb.PutRequest) (*pb.PutResponse, error) {
		time.Sleep(writerPause)
		return kv.Put(ctx, put)
	}
}

func TestNoSecretIsInAnyFileOfAClusterThatIsEncryptedFromTheStart(t *testing.T) {
	keys := keyFile(t, newKey(), "strict")
	a := newDirectory(t)
	s := prepare(t, 3, a.url, cluster.Settings{keySetting: keys, "backup-full-interval": "500ms"}).started()
	planted := s.hashAt(s.plantSecrets())
	a.awaitSpan("has a later full backup", func(found span) bool { return found.FullBackups > 2 && found.ToRevision >= planted.HashRevision })

	// One member defragments, and one fetches its database from another.
	_, err := pb.NewMaintenanceClient(s.Members[0].Conn()).Defragment(t.Context(), &pb.DefragmentRequest{})
	require.NoError(t, err)
	clustertest.Kill(t, s.Members[1])
	require.NoError(t, os.RemoveAll(filepath.Join(s.Members[1].DataDir(), "member", "snap")))
	require.NoError(t, s.Members[1].Start())
	require.NoError(t, s.Members[1].AwaitHealthy(t.Context()))
	require.NoError(t, s.Restart(t.Context(), syscall.SIGKILL))
	require.Empty(t, readableSecrets(s, a))

	s.compact(s.deletePrefix(secrets[0]))
	undo := []string{"undo", "--yes", "--prefix=planted", "--from=" + a.url, withKeys(keys), toRevision(planted.HashRevision)}
	quorate(t, append(undo, connection(cluster.Endpoints(s.Members...))...)...).succeeds()
	require.Equal(t, map[string]string{secrets[0]: secrets[1]}, s.values("planted"))
	quorate(t, "backup", "verify", a.url, withKeys(keys)).succeeds()

	restored := a.restoreInto(prepare(t, 1, "", cluster.Settings{keySetting: keys}), withKeys(keys), toRevision(planted.HashRevision))
	require.Empty(t, readableSecrets(restored, a))
	require.Equal(t, planted, restored.started().hashAt(planted.HashRevision))
}

func TestAMissingOrWrongKeyIsRefusedAndChangesNothing(t *testing.T) {
	key := newKey()
	s, a := startSaving(t, cluster.Settings{keySetting: keyFile(t, key)})
	m, live := s.Members[0], s.hashAt(s.plantSecrets())
	a.awaitSaved(live.HashRevision)
	require.NoError(t, m.Stop(syscall.SIGTERM))
	database, before := filepath.Join(m.DataDir(), "member", "snap", "db"), contentsOf(t, m.DataDir(), a.dir)

	for file, cause := range map[string]string{
		"":                       "give --encryption-key-file",
		keyFile(t, newKey()):     "add the missing key",
		keyFile(t, key[:40]):     "holds 30 bytes",
		keyFile(t) + ".misspelt": "No such file",
		key:                      "was given a key",
	} {
		m.Settings[keySetting] = file
		require.NoError(t, m.Start())
		clustertest.ExpectFailure(t, m, cause)
		require.Contains(t, a.refusesRestore(withKeys(file)), cause)
		for _, command := range [][]string{{"hashkv", database}, {"snapshot", "status", database}, {"usage", "--file", database}, {"defrag", "--data-dir", m.DataDir()}} {
			require.Contains(t, quorate(t, append(command, withKeys(file))...).fails(), cause)
		}
	}
	require.Equal(t, before, contentsOf(t, m.DataDir(), a.dir))
	require.NotContains(t, m.Log(), key)

	m.Settings[keySetting] = keyFile(t, newKey(), key)
	quorate(t, "defrag", "--data-dir", m.DataDir(), withKeys(m.Settings[keySetting].(string))).succeeds()
	require.Equal(t, live, s.started().hashAt(live.HashRevision))
}

func TestAnEncryptedObjectThatIsAlteredMovedOrForgedIsNamed(t *testing.T) {
	key := newKey()
	s, a := startSaving(t, cluster.Settings{keySetting: keyFile(t, key)})
	for n := range 3 {
		a.awaitSaved(s.put("key", fmt.Sprint(n)))
	}
	require.NoError(t, s.Members[0].Stop(syscall.SIGTERM))
	for name, change := range map[string]func(path, other string) error{
		"fails authentication": func(path, other string) error { return os.Rename(other, path) },
		"altered or cut short": func(path, _ string) error { return os.Truncate(path, 80) },
		"says `strict`":        func(path, _ string) error { return os.Rename(path, path[:strings.Index(path, ".zst")+4]) },
	} {
		copied := a.copyFor(t)
		segments, err := filepath.Glob(filepath.Join(copied.dir, "*", "log", "*.zst.0.*"))
		require.NoError(t, err)
		require.NoError(t, change(segments[1], segments[len(segments)-1]))
		complaint := copied.refusesRestore(withKeys(keyFile(t, key, "strict")))
		require.Contains(t, complaint, name)
		require.Contains(t, complaint, filepath.Base(segments[1])[:20])
	}
}
