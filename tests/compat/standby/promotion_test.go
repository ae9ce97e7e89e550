package standby

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"quorate/tests/compat/cluster"
	"quorate/tests/compat/cluster/clustertest"
	"quorate/tests/compat/cluster/inventory"
	"quorate/tests/compat/cluster/move"
	"quorate/tests/compat/cluster/move/movetest"
	"quorate/tests/compat/cluster/writeload"
)

func (f *fixture) requirePromotionRefused(reason string, flags ...string) {
	f.t.Helper()
	cmd, err := move.Command(f.ctx, f.standby, append([]string{"standby", "promote"}, flags...)...)
	require.NoError(f.t, err)
	output, err := cmd.CombinedOutput()
	require.Error(f.t, err, "%s", output)
	require.Contains(f.t, string(output), reason)
	movetest.AwaitPhase(f.t, f.standby, move.Following)
}

func TestAPromotionLogsItsStepsLastsOverARestartAndCanBeRepeated(t *testing.T) {
	t.Parallel()
	f := prepare(t, setup{}).follow()
	revision := f.put(f.standby, "key", "forwarded", 0)
	movetest.Promote(t, f.standby)
	require.Regexp(t, regexp.MustCompile("(?s)promotion: checking.*promotion: holding writes.*promotion: fenced the source"+
		".*promotion: reached the source's last revision.*promotion: took over"), f.standby.Members[0].Log())
	f.requireFenced(f.source, true)

	clustertest.Kill(t, f.source.Members[0])
	require.NoError(t, f.standby.Restart(f.ctx, syscall.SIGKILL))
	movetest.Promote(t, f.standby)
	require.Equal(t, revision+1, f.put(f.standby, "key", "own", 0))
	require.Equal(t, move.Primary, f.status().Phase)
}

func TestAPromotionIsRefusedWhileAClientUsesTheSourceDirectly(t *testing.T) {
	t.Parallel()
	for name, use := range map[string]func(*fixture) (stop func()){
		"a writer": func(f *fixture) func() {
			writes := writeload.Start(f.t, f.writerTo(f.source.Members[2]))
			writes.AwaitProgress()
			return func() { require.Empty(f.t, writes.Stop()) }
		},
		"an idle watch": func(f *fixture) func() {
			ctx, stop := context.WithCancel(f.ctx)
			require.NoError(f.t, errorOf(inventory.Watch(ctx, f.source.Members[2], 0)))
			return stop
		},
		"an idle keep-alive stream": func(f *fixture) func() {
			ctx, stop := context.WithCancel(f.ctx)
			renewals, err := pb.NewLeaseClient(f.source.Members[2].Conn()).LeaseKeepAlive(ctx)
			require.NoError(f.t, err)
			require.NoError(f.t, renewals.Send(&pb.LeaseKeepAliveRequest{ID: f.grant(f.source, 600)}))
			require.NoError(f.t, errorOf(renewals.Recv()))
			return stop
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := prepare(t, setup{size: 3}).follow()
			stop := use(f)
			require.Equal(t, "some", f.status().DirectClients)
			f.requirePromotionRefused("--ignore-clients")
			f.requireFenced(f.source, false)
			stop()
			require.Equal(t, "none", f.status().DirectClients)
			movetest.Promote(t, f.standby)
		})
	}
}

func TestAPromotionIsRefusedIfTheHashesDiffer(t *testing.T) {
	t.Parallel()
	f := prepare(t, setup{})
	f.put(f.source, "key", "first", 0)
	f.put(f.source, "last", "the same", 0)
	m := f.source.Members[0]
	relay := startRelay(t, m)
	f.follow(relay.urls...)

	// The source keeps its ids and its last revision, so that only the hashes show the difference.
	everything := relay.pauseAt(func(passage) bool { return true })
	clustertest.Kill(t, m)
	m.Settings["data-dir"] = m.DataDir() + ".other"
	require.NoError(t, f.source.Start(f.ctx))
	f.put(f.source, "key", "other", 0)
	f.put(f.source, "last", "the same", 0)
	everything.release()
	clustertest.Await(t, func(context.Context) error {
		if status := f.status(); status.Hashes != "differ" {
			return fmt.Errorf("the status is %+v", status)
		}
		return nil
	})
	f.requirePromotionRefused("hash", "--ignore-clients")
	f.requireFenced(f.source, false)
}

func TestAPromotionThatCannotFinishIsAbandonedAndLiftsTheFence(t *testing.T) {
	t.Parallel()
	f := prepare(t, setup{})
	relay := startRelay(t, f.source.Members...)
	f.follow(relay.urls...)
	writes := writeload.Start(t, f.writersTo(f.standby)...)
	answer := relay.pauseAt(after(raiseAlarm))
	f.requirePromotionRefused("", "--ignore-clients")
	answer.await()
	clustertest.AwaitLog(t, f.standby.Members[0], "promotion: abandoned")
	writes.AwaitProgress()
	f.requireFenced(f.source, false)
	require.Empty(t, writes.Stop())
	writes.ExpectHeldBy(f.source.Members[0], f.standby.Members[0])
}

func TestOnlyAForcedPromotionTakesOverFromADeadSource(t *testing.T) {
	t.Parallel()
	f := prepare(t, setup{hasAuth: true})
	// A forced promotion may miss the leases of the last seconds, so this one comes with the seeding.
	lease := f.grant(f.source, 600)
	f.follow().put(f.standby, "key", "value", lease)
	want := f.stateOf(f.source)
	f.awaitState(f.standby, want)
	clustertest.Kill(t, f.source.Members[0])

	require.NotEmpty(t, f.status().Problem)
	f.requirePromotionRefused("--force")
	movetest.Promote(t, f.standby, "--force")
	require.Equal(t, want, f.stateOf(f.standby))
	require.Equal(t, want.Revision+1, f.put(f.standby, "key", "own", 0))
}

func TestAForcedPromotionStillFencesASourceThatAnswers(t *testing.T) {
	t.Parallel()
	f := prepare(t, setup{}).follow()
	movetest.Promote(t, f.standby, "--force")
	f.requireFenced(f.source, true)
}

func TestAMetricTellsWhenTheOldSourceTakesWritesAgain(t *testing.T) {
	t.Parallel()
	f := prepare(t, setup{}).follow()
	hasMoved := func(want float64) func(context.Context) error {
		return func(context.Context) error {
			if got, err := f.standby.Members[0].Metric("/metrics", "quorate_standby_source_moved", ""); err != nil || got != want {
				return fmt.Errorf("the metric is %v (error: %v), want %v", got, err, want)
			}
			return nil
		}
	}
	movetest.Promote(t, f.standby)
	f.put(f.standby, "key", "new primary", 0)
	require.Empty(t, f.status().Problem)
	require.NoError(t, hasMoved(0)(f.ctx))

	require.NoError(t, errorOf(f.connect(f.source, app).AlarmDisarm(f.ctx, &clientv3.AlarmMember{})))
	f.put(f.source, "key", "old source", 0)
	clustertest.Await(t, hasMoved(1))
	require.Equal(t, "new primary", f.get(f.standby, "key"))
}

func TestASecondStandbyReportsThatAnotherHasFencedItsSource(t *testing.T) {
	t.Parallel()
	f := prepare(t, setup{}).follow()
	first := f.standby
	f.standby = clustertest.Prepare(t, f.config(f.programs.Quorate))
	f.follow()
	movetest.Promote(t, first, "--ignore-clients")
	clustertest.Await(t, func(context.Context) error {
		if status := f.status(); !strings.Contains(status.Problem, "another standby") {
			return fmt.Errorf("the status is %+v", status)
		}
		return nil
	})
	f.requirePromotionRefused("another standby", "--ignore-clients")
	f.requireFenced(f.source, true)
}

func TestAForcedPromotionIsRefusedWhileTheSourceRejectsThePassword(t *testing.T) {
	t.Parallel()
	f := prepare(t, setup{hasAuth: true})
	require.NoError(t, f.source.AddUser(f.ctx, "copier"))
	require.NoError(t, errorOf(auth(f.source).UserGrantRole(f.ctx, &pb.AuthUserGrantRoleRequest{User: "copier", Role: cluster.Root})))
	file, m := filepath.Join(t.TempDir(), "password"), f.standby.Members[0]
	require.NoError(t, os.WriteFile(file, []byte(cluster.Password("copier")), 0o600))
	require.NoError(t, move.Configure(f.standby, f.source))
	m.Settings["standby-user"], m.Settings["standby-password-file"] = "copier", file
	require.NoError(t, f.standby.Start(f.ctx))
	require.NoError(t, f.standby.LogInAsRoot(f.ctx))

	require.NoError(t, errorOf(auth(f.source).UserChangePassword(f.ctx, &pb.AuthUserChangePasswordRequest{Name: "copier", Password: "new"})))
	f.requirePromotionRefused("the source is up", "--force")
	f.requireFenced(f.source, false)
}
