package operations

import (
	"crypto/x509"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"quorate/tests/compat/certs"
	"quorate/tests/compat/cluster"
	"quorate/tests/compat/cluster/clustertest"
)

func TestEveryFlagAndGateInEtcdsHelpIsInOurs(t *testing.T) {
	programs := clustertest.Programs(t)
	theirs, _ := run(t, programs.Etcd, "--help")
	ours, _ := run(t, programs.Quorate, "--help")
	flags := regexp.MustCompile(`(?m)^ +(--[a-z0-9-]+)`).FindAllStringSubmatch(theirs, -1)
	require.Greater(t, len(flags), 100)
	for _, flag := range flags {
		require.Regexp(t, `(?m)^  `+flag[1]+`( |$)`, ours)
	}
	gates := regexp.MustCompile(`(\w+)=true\|false`).FindAllStringSubmatch(theirs, -1)
	require.NotEmpty(t, gates)
	for _, gate := range gates {
		output, valid := checkConfig(t, "feature-gates: "+gate[1]+"=true")
		require.True(t, valid, output)
	}
}

func checkConfig(t *testing.T, text string, flags ...string) (string, bool) {
	file := filepath.Join(t.TempDir(), "config.yaml")
	require.NoError(t, os.WriteFile(file, []byte(text), 0o600))
	return run(t, clustertest.Programs(t).Quorate, append([]string{"check", "config", file}, flags...)...)
}

// Only the ports are changed, since the machine may be using etcd's.
func TestEtcdsSampleFileStartsAMember(t *testing.T) {
	module, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}", "go.etcd.io/etcd/v3").Output()
	require.NoError(t, err)
	sample, err := os.ReadFile(filepath.Join(strings.TrimSpace(string(module)), "etcd.conf.yml.sample"))
	require.NoError(t, err)
	output, valid := checkConfig(t, string(sample))
	require.True(t, valid, output)
	require.NotContains(t, output, "no such setting")

	m := clustertest.Prepare(t, cluster.Config{Program: clustertest.Programs(t).Quorate, Size: 1}).Members[0]
	moved := strings.NewReplacer("localhost:2379", m.ClientAddress(), "localhost:2380", m.PeerAddress(), "\ndata-dir:", "\ndata-dir: "+m.DataDir())
	m.Settings["config-file"] = filepath.Join(m.Dir(), "sample.yaml")
	require.NoError(t, os.WriteFile(m.Settings["config-file"].(string), []byte(moved.Replace(string(sample))), 0o600))
	require.NoError(t, m.Start())
	require.NoError(t, m.AwaitHealthy(t.Context()))
	put(t, m)
}

func TestKubeadmsFlagsStartAMemberThatAnswersItsProbes(t *testing.T) {
	for name, corruptCheck := range map[string]cluster.Settings{
		"of today":    {"feature-gates": "InitialCorruptCheck=true", "watch-progress-notify-interval": "5s"},
		"of etcd 3.5": {"experimental-initial-corrupt-check": true, "experimental-watch-progress-notify-interval": "5s"},
	} {
		t.Run(name, func(t *testing.T) {
			port, err := cluster.ReservePort()
			require.NoError(t, err)
			defer port.Release()
			corruptCheck["listen-metrics-urls"], corruptCheck["snapshot-count"] = "http://"+port.Address(), 10000
			m := clustertest.Start(t, cluster.Config{
				Program: clustertest.Programs(t).Quorate, Size: 1, Settings: corruptCheck, ClientPort: cluster.MutualTLS, PeerPort: cluster.MutualTLS,
			}).Members[0]
			clustertest.AwaitLog(t, m, "initial corruption checking passed")
			for _, path := range []string{"/livez", "/readyz", "/health?exclude=NOSPACE&serializable=true"} {
				output, succeeded := run(t, "curl", "--fail", "--silent", "--noproxy", "*", "http://"+port.Address()+path)
				require.True(t, succeeded, "%s: %s", path, output)
			}
		})
	}
}

func TestCheckConfigReadsTheCertificatesUnlessToldNotTo(t *testing.T) {
	authority, dir := certs.NewAuthority("ca"), t.TempDir()
	issue := func(name string, lasts time.Duration) certs.Files {
		files, err := authority.Issue(certs.Profile{NotAfter: time.Now().Add(lasts)}).Write(dir, name)
		require.NoError(t, err)
		return files
	}
	good, soon, expired := issue("good", 1000*time.Hour), issue("soon", time.Hour), issue("expired", -time.Second*5)
	for _, c := range []struct {
		cert, key, says string
		valid           bool
	}{
		{good.Cert, good.Key, "is valid", true},
		{soon.Cert, soon.Key, "expires at", true},
		{expired.Cert, expired.Key, "expired at", false},
		{good.Cert, soon.Key, "does not match the private key", false},
		{"/no/such.crt", good.Key, "/no/such.crt", false},
	} {
		text := fmt.Sprintf("listen-client-urls: https://127.0.0.1:1\nclient-transport-security:\n  cert-file: %s\n  key-file: %s\n", c.cert, c.key)
		output, valid := checkConfig(t, text)
		require.Equal(t, c.valid, valid, output)
		require.Contains(t, output, c.says)
		output, valid = checkConfig(t, text, "--skip-files")
		require.True(t, valid, output)
	}
}

func TestCheckConfigRefusesACertificateThatPeersWouldRefuse(t *testing.T) {
	authority, dir, own := certs.NewAuthority("ca"), t.TempDir(), []string{"127.0.0.1"}
	trusted, err := authority.Issue(certs.Profile{}).Write(dir, "trusted")
	require.NoError(t, err)
	for says, certificate := range map[string]*certs.Certificate{
		"is valid": authority.Issue(certs.Profile{Hosts: own}),
		"not valid for 127.0.0.1, only for a.test": authority.Issue(certs.Profile{Hosts: []string{"a.test"}}),
		"it has no subject alternative name":       authority.Issue(certs.Profile{}),
		"not among the trusted CAs":                certs.NewAuthority("other").Issue(certs.Profile{Hosts: own}),
		"without clientAuth":                       authority.Issue(certs.Profile{Hosts: own, Usages: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}}),
		"without serverAuth":                       authority.Issue(certs.Profile{Hosts: own, Usages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}}),
	} {
		files, err := certificate.Write(dir, "peer")
		require.NoError(t, err)
		output, valid := checkConfig(t, fmt.Sprintf("listen-peer-urls: https://127.0.0.1:1\ninitial-advertise-peer-urls: https://127.0.0.1:1\n"+
			"peer-transport-security:\n  cert-file: %s\n  key-file: %s\n  trusted-ca-file: %s\n", files.Cert, files.Key, trusted.CA))
		require.Equal(t, says == "is valid", valid, output)
		require.Contains(t, output, says)
	}
}

func TestALowLimitOnAddressSpaceIsNamed(t *testing.T) {
	m := clustertest.Prepare(t, cluster.Config{Program: clustertest.Programs(t).Quorate, Size: 1}).Members[0]
	output, started := run(t, "prlimit", append([]string{"--as=17179869184"}, m.Command(t.Context(), m.Program).Args...)...)
	require.False(t, started)
	require.Contains(t, output, "ulimit -v")
}

func TestCheckConfigWarnsOfAForcedNewClusterThatWasLeftInTheFile(t *testing.T) {
	output, valid := checkConfig(t, "force-new-cluster: true\n", "--skip-files")
	require.True(t, valid, output)
	require.Contains(t, output, "Warning: force-new-cluster removes every other member at each start")
}
