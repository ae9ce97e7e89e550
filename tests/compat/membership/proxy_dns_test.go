//go:build slow

package membership

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"quorate/tests/compat/certs"
	"quorate/tests/compat/cluster"
	"quorate/tests/compat/cluster/clustertest"
)

func TestTheGatewayAndTheProxyTakeDiscoveredEndpointsThatProveTheDomain(t *testing.T) {
	inNamespaces(t, func() {
		g := prepare(t, cluster.Config{Size: 1, ClientPort: cluster.TLS})
		m := g.Members[0]
		_, port, _ := strings.Cut(m.ClientAddress(), ":")
		zone{addressRecord(m, "127.0.0.1"), fmt.Sprintf("--srv-host=_etcd-client-ssl._tcp.%s,%s,%s", domain, hostOf(m), port)}.serve(t)
		g.start()
		for kind, caFlag := range map[string]string{"gateway": "trusted-ca-file", "grpc-proxy": "cacert"} {
			start := func(insecure bool, hosts ...string) *cluster.Member {
				require.NoError(t, g.Authority.Issue(certs.Profile{Hosts: append(hosts, "127.0.0.1", hostOf(m))}).WritePair(m.ClientFiles))
				settings := cluster.Settings{"discovery-srv": domain, caFlag: m.ClientFiles.CA, "insecure-discovery": insecure}
				settings["endpoints"] = "127.0.0.1:1"
				config := m.TLS
				if kind == "grpc-proxy" {
					config = nil
				}
				p, err := g.StartProxy(g.ctx, m.Program, kind, settings, config)
				require.NoError(t, err)
				return p
			}
			clustertest.ExpectFailure(t, start(false), "no endpoint has shown a trusted certificate")
			require.NoError(t, start(true).CatchUp(g.ctx))
			require.NoError(t, start(false, domain).CatchUp(g.ctx))
		}
	})
}
