package membership

import (
	"fmt"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"quorate/tests/compat/cluster"
	"quorate/tests/compat/cluster/clustertest"
)

// tryEtcdctl runs as root, and splits the line at spaces.
func (g group) tryEtcdctl(endpoints []*cluster.Member, format string, values ...any) (string, error) {
	flags := []string{"--endpoints", cluster.Endpoints(endpoints...), "--user", cluster.Root + ":" + cluster.Password(cluster.Root), "--command-timeout", cluster.Patience.String()}
	cmd := exec.CommandContext(g.ctx, clustertest.Programs(g.t).Etcdctl, append(flags, strings.Fields(fmt.Sprintf(format, values...))...)...)
	output, err := cluster.Confine(cmd).CombinedOutput()
	return string(output), err
}

func (g group) etcdctl(via *cluster.Member, format string, values ...any) string {
	g.t.Helper()
	output, err := g.tryEtcdctl([]*cluster.Member{via}, format, values...)
	require.NoError(g.t, err, output)
	return output
}

var printedSetting = regexp.MustCompile(`(?m)^ETCD_(\w+)="(.*)"$`)

func TestEtcdctlTakesAMemberFromAddToRemoveThroughAFollower(t *testing.T) {
	t.Parallel()
	g := start(t, cluster.Config{Size: 2})
	require.NoError(t, g.EnableAuth(g.ctx))
	g.expectVoters()
	leader, via, m := g.leader(), g.follower(), g.grow()
	clusterID := g.status(via).Header.ClusterId

	added := g.etcdctl(via, "member add %s --learner --peer-urls %s", m.Name, m.PeerURL())
	var id uint64
	_, err := fmt.Sscanf(added, "Member %x added as learner to cluster", &id)
	require.NoError(t, err, added)
	require.Contains(t, g.etcdctl(via, "member list"), fmt.Sprintf("%x, unstarted, , %s, , true\n", id, m.PeerURL()))
	refusal, err := g.tryEtcdctl([]*cluster.Member{via}, "member promote %x", id)
	require.Error(t, err)
	require.Contains(t, refusal, "Error: etcdserver: can only promote a learner member which is in sync with leader\n")

	// The member starts with what was printed, in place of what the harness would give it.
	printed := printedSetting.FindAllStringSubmatch(added, -1)
	require.Len(t, printed, 4, added)
	for _, setting := range printed {
		m.Settings[strings.ReplaceAll(strings.ToLower(setting[1]), "_", "-")] = setting[2]
	}
	delete(m.Settings, "initial-cluster-token")
	g.start()
	require.Equal(t, fmt.Sprintf("Member %16x promoted in cluster %16x\n", id, clusterID), g.etcdctl(via, "member promote %x", id))
	g.expectVoters()

	urls := m.PeerURL() + "," + g.vacantURL()
	require.Equal(t, fmt.Sprintf("Member %16x updated in cluster %16x\n", id, clusterID), g.etcdctl(via, "member update %x --peer-urls %s", id, urls))
	require.Contains(t, g.etcdctl(m, "member list"), fmt.Sprintf("%x, started, %s, %s, %s, false\n", id, m.Name, urls, m.ClientURL()))

	moved, err := g.tryEtcdctl(g.Members, "move-leader %x", id)
	require.NoError(t, err, moved)
	require.Equal(t, fmt.Sprintf("Leadership transferred from %x to %x\n", g.id(leader), id), moved)
	require.Equal(t, m, g.leader())

	require.Equal(t, fmt.Sprintf("Member %16x removed from cluster %16x\n", id, clusterID), g.etcdctl(via, "member remove %x", id))
	g.Forget(m)
	g.expectVoters()
}
