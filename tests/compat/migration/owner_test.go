package migration

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

func ownerOf(t *testing.T, path string) string {
	ids := stat(t, path).Sys().(*syscall.Stat_t)
	return fmt.Sprint(ids.Uid, ":", ids.Gid)
}

func TestARestoreByRootGivesAllThatItMakesToTheDirectorysOwner(t *testing.T) {
	if os.Getuid() != 0 {
		t.Skip("only root can give files away")
	}
	t.Parallel()
	file := prepare(t, quorate(t)).start().save()
	const given = "belong to user 4001 and group 4002, as DIR/"
	for _, example := range []struct {
		name, flags string
		// owned is user 4001's beforehand, and roots is root's.
		owned, roots, says string
	}{
		{name: "data-dir exists", flags: "--data-dir=data", owned: "data", says: given + "data does"},
		{name: "with a file", flags: "--config-file=../member.yaml", owned: "data", says: given + "data does"},
		{name: "both exist", flags: "--data-dir=data --wal-dir=log", owned: "data log", says: given + "data does"},
		{name: "only wal-dir exists", flags: "--data-dir=data --wal-dir=log", owned: "log", says: given + "log does"},
		{name: "only a parent exists", flags: "--data-dir=lib/new/data", owned: "lib", says: "Made DIR/lib/new/data. The new files " + given + "lib does"},
		{name: "wal-dir is root's", flags: "--data-dir=data --wal-dir=log", owned: "data", roots: "log", says: "wal-dir DIR/log belongs to user 0"},
		{name: "nothing exists", flags: "--data-dir=data", says: "Made DIR/data. The new files belong to root"},
	} {
		t.Run(example.name, func(t *testing.T) {
			dir := t.TempDir()
			require.NoError(t, os.WriteFile(dir+"/../member.yaml", []byte("data-dir: data\nwal-dir: new/log\n"), 0o600))
			want, before := ownerOf(t, dir), map[string]string{}
			for _, name := range strings.Fields(example.owned + " " + example.roots) {
				path := filepath.Join(dir, name)
				require.NoError(t, os.Mkdir(path, 0))
				require.NoError(t, os.Chmod(path, 0o751))
				if name != example.roots {
					require.NoError(t, os.Chown(path, 4001, 4002))
					want = "4001:4002"
				}
				before[path] = ownerOf(t, path)
			}
			output, err := restoreIn(t, dir, file, strings.Fields(example.flags)...)
			require.NoError(t, err, output)
			require.Contains(t, output, strings.ReplaceAll(example.says, "DIR", dir))

			var made []string
			require.NoError(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
				if owner, existed := before[path]; existed {
					require.Equal(t, owner, ownerOf(t, path), path)
					require.Equal(t, fs.FileMode(0o751), stat(t, path).Mode().Perm(), path)
				} else if path != dir {
					require.Equal(t, want, ownerOf(t, path), path)
					made = append(made, entry.Name())
				}
				return err
			}))
			require.Subset(t, made, []string{"member", "db", "identity"})
		})
	}
}
