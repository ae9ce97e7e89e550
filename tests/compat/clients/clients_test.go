//go:build slow

// Package clients tests Quorate with libraries in other languages. Each has a scenario beside this
// file, which prints what the library sees, and asks for the leader to be killed along the way.
package clients

import (
	"encoding/json"
	"fmt"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/authpb"

	"quorate/tests/compat/cluster"
	"quorate/tests/compat/cluster/clustertest"
)

// After printing this, a scenario waits for a line of input, which says that a new leader serves.
const killTheLeader = "kill the leader"

func TestJetcdWorksAcrossALeaderChange(t *testing.T) {
	c := clustertest.StartThree(t)
	classpath := installed(t, "java/classes") + ":" + installed(t, "java/lib/*")
	play(t, c, exec.Command("java", append([]string{"-classpath", classpath, "JetcdScenario"}, cluster.ClientURLs(c.Members...)...)...),
		"members: 3",
		"range: [fruit/a=apple, fruit/b=banana]",
		"swapped: true",
		"swapped: false",
		"compacted: true",
		"event: PUT job=queued",
		killTheLeader,
		"renewed: 600",
		"attached: [job]",
		"event: DELETE job=",
		"lock waits: true",
		"lock passed: true",
		"elected: anne",
		"elected: bob",
	)
}

func TestEtcd3ForNodeWorksAcrossALeaderChange(t *testing.T) {
	c := clustertest.StartThree(t)
	play(t, c, exec.Command("node", append([]string{installed(t, "node/scenario.js")}, cluster.ClientURLs(c.Members...)...)...),
		"members: 3",
		`range: {"fruit/a":"apple","fruit/b":"banana"}`,
		"swapped: true",
		"swapped: false",
		"tally: 5",
		"lock refused: true",
		"lock passed: true",
		"elected: ann",
		"elected: bob",
		"put: queued",
		killTheLeader,
		"renewed: 600",
		"deleted: job",
	)
}

func TestAetcdWorksAcrossALeaderChange(t *testing.T) {
	c := clustertest.StartThree(t)
	// The library takes one endpoint, so it gets a member that will survive.
	follower := c.Members[0]
	if follower == clustertest.Leader(t, c) {
		follower = c.Members[1]
	}
	play(t, c, python(t, "aetcd_scenario.py", follower.ClientURL()),
		"members: 3",
		"version: 3.7",
		"range: banana apple",
		"swapped: True",
		"swapped: False",
		"deleted: 2",
		"event: PUT job=queued",
		"locked: True False",
		killTheLeader,
		"renewed: 600",
		"attached: job",
		"event: DELETE job=",
		"lock waits: True",
		"lock passed: True",
	)
}

func TestPatroniElectsOneLeaderKeepsItAndReplacesIt(t *testing.T) {
	for name, start := range map[string]func(*testing.T) (*cluster.Cluster, patroniSettings){
		"plain":           startPlain,
		"with a password": startWithPassword,
		"mutual TLS":      startWithCertificate,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c, settings := start(t)
			// Patroni is told of the member that will die, and has to discover the others.
			settings["hosts"] = clustertest.Leader(t, c).ClientAddress()
			encoded, err := json.Marshal(settings)
			require.NoError(t, err)
			play(t, c, python(t, "patroni_scenario.py", string(encoded)),
				"members: ann bob cy",
				"initialized: True False False",
				"winners: 1",
				killTheLeader,
				"renewing",
				"same leader and lease: True",
				"usurped: False",
				"the silent leader expired",
				"winners: 1",
				"stepped down: True",
			)
		})
	}
}

// patroniSettings are the etcd3 section of Patroni's configuration.
type patroniSettings map[string]string

func startPlain(t *testing.T) (*cluster.Cluster, patroniSettings) {
	return clustertest.StartThree(t), patroniSettings{}
}

func startWithPassword(t *testing.T) (*cluster.Cluster, patroniSettings) {
	const user = "patroni"
	c := clustertest.Start(t, cluster.Config{Program: clustertest.Programs(t).Quorate, Size: 3, Settings: cluster.Settings{"bcrypt-cost": 4}})
	require.NoError(t, c.AddUser(t.Context(), user, cluster.Prefix(authpb.Permission_READWRITE, "/service/")))
	require.NoError(t, c.EnableAuth(t.Context()))
	return c, patroniSettings{"username": user, "password": cluster.Password(user)}
}

func startWithCertificate(t *testing.T) (*cluster.Cluster, patroniSettings) {
	c := clustertest.Start(t, cluster.Config{Program: clustertest.Programs(t).Quorate, Size: 3, ClientPort: cluster.MutualTLS, PeerPort: cluster.MutualTLS})
	files, err := c.IssueClient("patroni")
	require.NoError(t, err)
	return c, patroniSettings{"protocol": "https", "cacert": files.CA, "cert": files.Cert, "key": files.Key}
}

func installed(t *testing.T, path string) string {
	return filepath.Join(clustertest.Programs(t).Installed, path)
}

func python(t *testing.T, script, argument string) *exec.Cmd {
	return exec.Command(installed(t, "python/bin/python"), "-u", filepath.Join("python", script), argument)
}

// play expects exactly this transcript from a scenario, and then a clean exit.
func play(t *testing.T, c *cluster.Cluster, cmd *exec.Cmd, transcript ...string) {
	t.Helper()
	input, err := cmd.StdinPipe()
	require.NoError(t, err)
	scenario := clustertest.StartProcess(t, cluster.Confine(cmd))
	for _, line := range transcript {
		scenario.Expect(line)
		if line == killTheLeader {
			clustertest.KillLeader(t, c)
			_, err := fmt.Fprintln(input)
			require.NoError(t, err)
		}
	}
	scenario.ExpectSuccess()
}
