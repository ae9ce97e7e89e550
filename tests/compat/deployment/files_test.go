package deployment

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"gopkg.in/yaml.v3"

	"quorate/tests/compat/cluster/clustertest"
)

func quorateImage(t *testing.T) root {
	return image(t, clustertest.Programs(t).Quorate, "/usr/local/bin/quorate")
}

func TestTheDockerfilesCommandServes(t *testing.T) {
	clustertest.InNamespaces(t, func() {
		var line []string
		command := regexp.MustCompile(`(?m)^CMD (.*)`).FindStringSubmatch(read(t, inRepository(t, "config/docker/Dockerfile")))
		require.NoError(t, json.Unmarshal([]byte(command[1]), &line))
		b := newBridge(t, "quorate")
		b.start(t, 0, quorateImage(t), nil, line...)
		expectService(t, "--endpoints="+b.address(0)+":2379")
	})
}

// Jaeger and Prometheus take part if `tests/compat/run --all` has installed them.
func TestTheComposeFilesServicesFindEachOther(t *testing.T) {
	clustertest.InNamespaces(t, func() {
		var compose struct {
			Services map[string]struct {
				Command, Volumes []string
				Environment      map[string]string
			}
		}
		dir, installed := inRepository(t, "config/docker"), clustertest.Programs(t).Installed
		require.NoError(t, yaml.Unmarshal([]byte(read(t, dir+"/compose.yaml")), &compose))
		b := newBridge(t, "member-1", "member-2", "member-3", "jaeger", "prometheus")
		require.Len(t, compose.Services, len(b))
		start := func(host int, r root, entrypoint ...string) {
			service, environment := compose.Services[b[host]], []string(nil)
			for name, value := range service.Environment {
				environment = append(environment, name+"="+value)
			}
			for _, volume := range service.Volumes {
				if parts := strings.Split(volume, ":"); volume[0] == '.' {
					r.copy(t, filepath.Join(dir, parts[0]), parts[1])
				}
			}
			b.start(t, host, r, environment, append(entrypoint, service.Command...)...)
		}
		for host := range 3 {
			start(host, quorateImage(t))
		}
		for host := range 3 {
			expectService(t, "--endpoints="+b.address(host)+":2379")
		}
		if _, err := os.Stat(installed + "/jaeger/jaeger"); err == nil {
			start(3, image(t, installed+"/jaeger/jaeger", "/jaeger"), "/jaeger")
			awaitPage(t, "http://"+b.address(3)+":16686/api/services", "{", 1)
			expectService(t, "--endpoints="+b.address(0)+":2379")
			awaitPage(t, "http://"+b.address(3)+":16686/api/traces?service=etcd", "log.sync", 3)
		}
		if _, err := os.Stat(installed + "/prometheus"); err == nil {
			start(4, image(t, installed+"/prometheus/usr/bin/prometheus", "/bin/prometheus"), "/bin/prometheus")
			awaitPage(t, "http://"+b.address(4)+":9090/api/v1/query?query=etcd_server_has_leader", `"1"]`, 3)
		}
	})
}

func TestTheStatefulSetsPodsFormAClusterAndPassTheirProbes(t *testing.T) {
	clustertest.InNamespaces(t, func() {
		type probe struct {
			HTTPGet struct{ Path, Port string } `yaml:"httpGet"`
		}
		type container struct {
			Command, Args []string
			Env           []struct {
				Name      string
				ValueFrom map[string]map[string]string `yaml:"valueFrom"`
			}
			Mounts    []map[string]string `yaml:"volumeMounts"`
			Startup   probe               `yaml:"startupProbe"`
			Liveness  probe               `yaml:"livenessProbe"`
			Readiness probe               `yaml:"readinessProbe"`
		}
		var set struct {
			Spec struct {
				Template struct {
					Spec struct{ Containers []container }
				}
			}
		}
		manifest := read(t, inRepository(t, "config/kubernetes/quorate.yaml"))
		require.NoError(t, yaml.Unmarshal([]byte(manifest[strings.LastIndex(manifest, "---"):]), &set))
		pod, certs := set.Spec.Template.Spec.Containers[0], scratch(t)
		hosts := strings.Fields(regexp.MustCompile(`config/certificates certs (.*)`).FindStringSubmatch(manifest)[1])
		b := newBridge(t, hosts[1:]...)
		run(t, inRepository(t, "config/certificates"), append([]string{certs, b.address(0)}, hosts...)...)

		for n := range b {
			fields := map[string]string{"metadata.name": fmt.Sprint("quorate-", n), "metadata.namespace": "default"}
			line, environment := strings.Join(append(pod.Command, pod.Args...), "\n"), []string(nil)
			for _, variable := range pod.Env {
				value := fields[variable.ValueFrom["fieldRef"]["fieldPath"]]
				line, environment = strings.ReplaceAll(line, "$("+variable.Name+")", value), append(environment, variable.Name+"="+value)
			}
			r := quorateImage(t)
			r.copy(t, certs, pod.Mounts[1]["mountPath"])
			b.start(t, n, r, environment, strings.Split(line, "\n")...)
		}
		for n := range b {
			for _, p := range []probe{pod.Startup, pod.Liveness, pod.Readiness} {
				awaitPage(t, "http://"+b.address(n)+":"+p.HTTPGet.Port+p.HTTPGet.Path, "ok", 1)
			}
		}
		expectService(t, "--endpoints=https://"+b.address(0)+":2379", "--cacert="+certs+"/ca.crt", "--cert="+certs+"/client.crt", "--key="+certs+"/client.key")
	})
}

func TestEverySamplePassesTheCheck(t *testing.T) {
	samples, err := filepath.Glob(inRepository(t, "config/*.yaml"))
	require.NoError(t, err)
	require.Len(t, samples, 4)
	certificates := inRepository(t, "config/certificates")
	t.Chdir(t.TempDir())
	run(t, certificates, "certs", "127.0.0.1")
	for _, sample := range samples {
		require.Contains(t, run(t, clustertest.Programs(t).Quorate, "check", "config", sample), "is valid")
	}
}
