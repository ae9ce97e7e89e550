package standby

import (
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"quorate/tests/compat/certs"
	"quorate/tests/compat/cluster"
	"quorate/tests/compat/cluster/clustertest"
	"quorate/tests/compat/cluster/move"
)

// expectRefusal expects a line with all the parts, and no member data.
func expectRefusal(t *testing.T, m *cluster.Member, parts ...string) {
	t.Helper()
	require.NoError(t, m.Start())
	clustertest.ExpectFailure(t, m, parts...)
	require.NoDirExists(t, filepath.Join(m.DataDir(), "member"))
}

func TestAFirstStartWithAnUnsuitableSourceFailsClearlyAndLeavesNoData(t *testing.T) {
	t.Parallel()
	withPassword, withCertificate := setup{hasAuth: true}, setup{hasAuth: true, protection: cluster.MutualTLS}
	useCertificate := func(f *fixture, settings cluster.Settings, issuer *cluster.Cluster, user string) {
		files, err := issuer.IssueClient(user)
		require.NoError(f.t, err)
		settings["standby-cert"], settings["standby-key"] = files.Cert, files.Key
	}
	usePassword := func(f *fixture, settings cluster.Settings, user, password string) {
		file := filepath.Join(f.t.TempDir(), "password")
		require.NoError(f.t, certs.Replace(file, []byte(password)))
		settings["standby-user"], settings["standby-password-file"] = user, file
	}
	for name, c := range map[string]struct {
		setup setup
		spoil func(*fixture, cluster.Settings)
		says  string
	}{
		"unreachable": {setup{}, func(f *fixture, s cluster.Settings) { s["standby-of"] = "http://" + clustertest.Loopback(f.t) }, "connection refused"},
		"larger than the quota": {setup{}, func(f *fixture, s cluster.Settings) {
			f.putMany(f.source, "bulk/", 1000, 4000, 0)
			// It makes etcd commit, and so count, what it has been sent.
			f.compact(f.source, 2)
			s["quota-backend-bytes"] = 1 << 20
		}, "quota-backend-bytes"},
		"a wrong password":        {withPassword, func(f *fixture, s cluster.Settings) { usePassword(f, s, cluster.Root, "wrong") }, "password"},
		"a user without root":     {withPassword, func(f *fixture, s cluster.Settings) { usePassword(f, s, app, cluster.Password(app)) }, "root"},
		"no user":                 {withPassword, func(_ *fixture, s cluster.Settings) { delete(s, "standby-user"); delete(s, "standby-password-file") }, "root"},
		"a foreign certificate":   {withCertificate, func(f *fixture, s cluster.Settings) { useCertificate(f, s, f.standby, cluster.Root) }, "certificate"},
		"a certificate, not root": {withCertificate, func(f *fixture, s cluster.Settings) { useCertificate(f, s, f.source, app) }, "root"},
		"an untrusted source":     {withCertificate, func(f *fixture, s cluster.Settings) { s["standby-cacert"] = f.standby.Members[0].ClientFiles.CA }, "certificate"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := prepare(t, c.setup)
			require.NoError(t, move.Configure(f.standby, f.source))
			m := f.standby.Members[0]
			c.spoil(f, m.Settings)
			expectRefusal(t, m, "source", c.says)

			delete(m.Settings, "quota-backend-bytes")
			f.follow().awaitState(f.standby, f.stateOf(f.source))
		})
	}
}

func TestAMemberWithDataOfItsOwnRefusesToBeAStandbyAndKeepsTheData(t *testing.T) {
	t.Parallel()
	f := prepare(t, setup{})
	m := f.standby.Members[0]
	require.NoError(t, f.standby.Start(f.ctx))
	f.put(f.standby, "own", "data", 0)
	require.NoError(t, m.Stop(syscall.SIGTERM))

	require.NoError(t, move.Configure(f.standby, f.source))
	require.NoError(t, m.Start())
	clustertest.ExpectFailure(t, m, "standby-of", "data")
	delete(m.Settings, "standby-of")
	require.NoError(t, f.standby.Start(f.ctx))
	require.Equal(t, "data", f.get(f.standby, "own"))
}

func TestAConfigurationFileCanMakeAStandby(t *testing.T) {
	t.Parallel()
	f := prepare(t, setup{hasAuth: true, protection: cluster.MutualTLS})
	config := f.config(f.programs.Quorate)
	config.ConfigFile = true
	f.standby = clustertest.Prepare(t, config)
	f.put(f.source, "key", "value", 0)
	require.Equal(t, "value", f.follow().get(f.standby, "key"))
}
