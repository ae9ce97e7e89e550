package deployment

import (
	"errors"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"quorate/tests/compat/cluster"
	"quorate/tests/compat/cluster/clustertest"
)

// installTarball runs the manual's commands, with dir for the root.
func installTarball(t *testing.T, tarball, dir string) {
	commands := regexp.MustCompile(`(?m)^tar -C / -xf FILE (.*)`).FindAllStringSubmatch(read(t, inRepository(t, "docs/deploying.md")), -1)
	require.NotEmpty(t, commands)
	for _, command := range commands {
		run(t, "sh", "-c", `tar -C "$0" -xf "$1" `+command[1], dir, tarball)
	}
}

func TestEachPackageInstallsIntoAnEmptyRootAndServesFromIt(t *testing.T) {
	clustertest.InNamespaces(t, func() {
		packages := strings.Fields(run(t, inRepository(t, "config/package/build"), scratch(t)))
		fromDeb, fromTarball := scratch(t), scratch(t)
		require.NoError(t, os.MkdirAll(fromDeb+"/var/lib/dpkg", 0o755))
		run(t, "dpkg", "--root="+fromDeb, "--log=/dev/null", "--force-script-chrootless", "--force-depends", "--install", packages[0])
		require.Contains(t, read(t, fromDeb+"/etc/passwd"), "quorate:")
		installTarball(t, packages[1], fromTarball)

		for _, dir := range []string{fromDeb, fromTarball} {
			root(dir).addLibrariesOf(t, dir+"/usr/bin/quorate")
			unit := dir + "/usr/lib/systemd/system/quorate.service"
			line := regexp.MustCompile(`ExecStart=(.*)`).FindStringSubmatch(read(t, unit))[1]
			server := clustertest.StartProcess(t, root(dir).command(nil, strings.Fields(line)...))
			expectService(t)
			server.Interrupt()
			require.FileExists(t, dir+"/usr/share/doc/quorate/config/monitoring/alerts.yaml")

			// It fails above this exposure, out of 100.
			run(t, "systemd-analyze", "security", "--offline=true", "--threshold=20", unit)
			page := run(t, "zcat", dir+"/usr/share/man/man1/quorate.1.gz")
			require.True(t, strings.Contains(page, `quota\-backend\-bytes`) && strings.Contains(page, `retry\-delay`))
			complete := `source "$0"; COMP_WORDS=(quorate --quota) COMP_CWORD=1; _quorate quorate --quota quorate; echo "${COMPREPLY[@]}"`
			require.Equal(t, "--quota-backend-bytes\n", run(t, "bash", "-c", complete, dir+"/usr/share/bash-completion/completions/quorate"))
		}

		program, settings := fromTarball+"/usr/bin/quorate", fromTarball+"/etc/quorate/quorate.yaml"
		require.NoError(t, errors.Join(os.Remove(program), os.WriteFile(program, nil, 0o755), os.WriteFile(settings, []byte("name: edited"), 0o644)))
		installTarball(t, packages[1], fromTarball)
		require.Contains(t, run(t, program, "--version"), "quorate ", "an upgrade replaces the program")
		require.Equal(t, "name: edited", read(t, settings))

		etcd, etcdutl := fromDeb+"/usr/lib/quorate/etcd", fromDeb+"/usr/lib/quorate/etcdutl"
		require.Regexp(t, "^etcd Version: 3.7.0\n", run(t, etcd, "--version"))
		require.Regexp(t, "^etcdutl version: 3.7.0\nAPI version: 3.7\n", run(t, etcdutl, "version"))
		t.Chdir(scratch(t))
		server := clustertest.StartProcess(t, cluster.Confine(exec.Command(etcd, "-data-dir", "first")))
		expectService(t)
		run(t, clustertest.Programs(t).Etcdctl, "snapshot", "save", "backup")
		server.Interrupt()
		run(t, etcdutl, "--data-dir=second", "snapshot", "restore", "backup")
		require.Contains(t, run(t, etcdutl, "--write-out=json", "snapshot", "status", "backup"), `"totalKey":1`)
		run(t, etcdutl, "defrag", "--data-dir", "second")
	})
}
