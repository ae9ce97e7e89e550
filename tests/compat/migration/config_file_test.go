package migration

// `quorate snapshot restore --config-file`.

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"quorate/tests/compat/cluster"
	"quorate/tests/compat/cluster/clustertest"
	"quorate/tests/compat/migration/snapshot"
)

// restoreIn returns all that the restore prints.
func restoreIn(t *testing.T, dir, file string, flags ...string) (string, error) {
	cmd := snapshot.Command(clustertest.Context(t), quorate(t), append([]string{"snapshot", "restore", file}, flags...)...)
	cmd.Dir = dir
	output, err := cmd.CombinedOutput()
	return string(output), err
}

func (s server) configFile() string { return filepath.Join(s.Dir(), "config.yaml") }

func TestMembersWhoseFilesAreOutOfDateFormOneClusterOnceGivenTheList(t *testing.T) {
	t.Parallel()
	c := clustertest.Start(t, cluster.Config{Program: etcd(t), Size: 3, ConfigFile: true, Settings: cluster.Settings{"bcrypt-cost": 4}})
	first := firstOf(t, c)
	h := newHistory(t, 4).on(first).extend(0)
	want, file, list := h.state(first), first.save(), first.Settings["initial-cluster"].(string)
	for i, m := range c.Members {
		require.NoError(t, m.Stop(syscall.SIGKILL))
		config := server{m, t, c}.configFile()
		output, err := restoreIn(t, m.Dir(), file, "--config-file", config)
		require.Error(t, err)
		require.Contains(t, output, "it holds etcd's data. Stop etcd, and move "+m.DataDir()+"/member aside")
		require.NoError(t, os.Rename(m.DataDir()+"/member", m.Dir()+"/aside"))

		// As if each had joined those before it.
		then := strings.Join(strings.Split(list, ",")[:i+1], ",")
		require.NoError(t, os.WriteFile(config, []byte(strings.Replace(contentsOf(t, config), list, then, 1)), 0o600))
		m.Program, m.Settings["initial-cluster"] = quorate(t), then
		output, err = restoreIn(t, m.Dir(), file, "--config-file", config)
		if then != list {
			require.Error(t, err)
			require.Contains(t, output, "its initial-cluster is "+then+", but the cluster in the snapshot was "+list)
			output, err = restoreIn(t, m.Dir(), file, "--config-file", config, "--initial-cluster", list)
		}
		require.NoError(t, err, output)
	}
	require.NoError(t, c.Start(t.Context()))
	h.expectState(want, first, "after the move")
	require.Equal(t, 3, strings.Count(first.etcdctl("member", "list"), "started"))
}

func TestARestoreRefusesOrWarnsOfAFileThatWouldMisleadIt(t *testing.T) {
	t.Parallel()
	file := prepare(t, quorate(t)).start().save()
	const (
		base      = "name: a\ndata-dir: DIR/data\ninitial-advertise-peer-urls: https://127.0.0.1:1\n"
		list      = "a=https://127.0.0.1:1,b=https://127.0.0.1:2"
		listed    = base + "initial-cluster: " + list + "\n"
		discovery = base + "discovery-config: {token: t, client: {endpoints: ['127.0.0.1:3']}}\n"
		existing  = "initial-cluster-state: existing\n"
		absent    = "{cert-file: DIR/absent, key-file: DIR/absent, trusted-ca-file: DIR/absent}\n"
	)
	for _, example := range []struct {
		yaml, flag, says string
		// makes is the data directory, if the restore is to succeed.
		makes string
	}{
		{yaml: listed, flag: "--data-dir=other", says: "--data-dir cannot be given with --config-file"},
		{yaml: listed, flag: "--wal-dir=other", says: "--wal-dir cannot be given with --config-file"},
		{yaml: listed, flag: "--name=b", says: "--name cannot be given with --config-file"},
		{yaml: listed, flag: "--initial-advertise-peer-urls=https://127.0.0.1:2", says: "urls cannot be given with --config-file"},
		{yaml: listed, flag: "--config-file=", says: "a value is required"},
		{yaml: listed, flag: "--config-file=absent.yaml", says: "absent.yaml: No such file"},
		{yaml: listed, flag: "--initial-cluster=b=https://127.0.0.1:2", says: "lists only b"},
		{yaml: "data_dir: DIR/data\n", says: "did you mean data-dir"},
		{yaml: base + "discovery-srv: example.invalid\n", says: "by discovery"},
		{yaml: discovery, says: "by discovery"},
		{yaml: base + existing, says: "no initial-cluster names the others"},
		{yaml: listed + "force-new-cluster: true\n", says: "force-new-cluster would remove the other members"},

		{yaml: discovery, flag: "--initial-cluster=" + list, says: "restored snapshot", makes: "data"},
		{yaml: listed + existing, says: "may have another initial-cluster than " + list, makes: "data"},
		{yaml: "name: a\n", says: "data-dir is unset, so the member finds this restore only if it starts in DIR;", makes: "a.etcd"},
		{yaml: "data-dir: here\n", says: "set `data-dir: DIR/here`", makes: "here"},
		{yaml: listed + "wal-dir: data/member/log\n", says: "wal-dir is relative", makes: "data"},
		{yaml: listed + "client-transport-security: " + absent + "peer-transport-security: " + absent, says: "restored snapshot", makes: "data"},
	} {
		dir := t.TempDir()
		require.NoError(t, os.WriteFile(dir+"/z.yaml", []byte(strings.ReplaceAll(example.yaml, "DIR", dir)), 0o600))
		output, err := restoreIn(t, dir, file, strings.Fields("--config-file=z.yaml "+example.flag)...)
		require.Contains(t, output, strings.ReplaceAll(example.says, "DIR", dir), example.yaml)
		require.Equal(t, example.makes != "", err == nil, output)
		require.Equal(t, strings.Fields(example.makes+" z.yaml"), namesIn(t, dir), output)
	}
}

func TestAFileAndTheSameFlagsMakeTheSameMember(t *testing.T) {
	t.Parallel()
	file, dir := prepare(t, quorate(t)).start().save(), t.TempDir()
	// The first lines have the ids, and the rest is random.
	ids := func(flags ...string) []string {
		output, err := restoreIn(t, dir, file, flags...)
		require.NoError(t, err, output)
		identity := contentsOf(t, filepath.Join(dir, "log", "identity"))
		require.NoError(t, os.RemoveAll(filepath.Join(dir, "log")))
		require.NoError(t, os.RemoveAll(filepath.Join(dir, "data")))
		return strings.Split(identity, "\n")[:3]
	}
	yaml, flags := "", []string{}
	for key, value := range map[string]string{
		"name": "b", "data-dir": "data", "wal-dir": "log", "initial-cluster-token": "one",
		"initial-advertise-peer-urls": "http://127.0.0.1:2", "initial-cluster": "a=http://127.0.0.1:1,b=http://127.0.0.1:2",
	} {
		yaml, flags = yaml+fmt.Sprintf("%s: %s\n", key, value), append(flags, "--"+key+"="+value)
	}
	require.NoError(t, os.WriteFile(dir+"/b.yaml", []byte(yaml), 0o600))
	fromFile := ids("--config-file=b.yaml")
	require.Equal(t, ids(flags...), fromFile)
	withOtherToken := ids("--config-file=b.yaml", "--initial-cluster-token=two")
	require.Equal(t, ids(append(flags, "--initial-cluster-token=two")...), withOtherToken)
	require.NotEqual(t, fromFile, withOtherToken)
}
