package operations

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"quorate/tests/compat/cluster"
	"quorate/tests/compat/cluster/clustertest"
	"quorate/tests/compat/cluster/writeload"
)

// A family is a metric's type, its labels' names and its buckets' bounds.
type family struct {
	kind           string
	labels, bounds map[string]bool
}

var (
	compared = regexp.MustCompile(`^(etcd|grpc_server|process|os)_`)
	label    = regexp.MustCompile(`(\w+)="([^"]*)"`)
)

func families(t *testing.T, m *cluster.Member) map[string]family {
	found, current := map[string]family{}, family{}
	_, page := get(t, m, "/metrics")
	for line := range strings.Lines(page) {
		if words := strings.Fields(line); strings.HasPrefix(line, "# TYPE ") {
			current = family{words[3], map[string]bool{}, map[string]bool{}}
			if compared.MatchString(words[2]) {
				found[words[2]] = current
			}
		} else if line[0] != '#' {
			for _, pair := range label.FindAllStringSubmatch(line, -1) {
				current.labels[pair[1]] = true
				var bound float64
				if _, err := fmt.Sscan(pair[2], &bound); err == nil && pair[1] == "le" {
					current.bounds[fmt.Sprintf("%.6g", bound)] = true
				}
			}
		}
	}
	return found
}

// exercised is a leader that has served enough for its series to exist.
func exercised(t *testing.T, program string) *cluster.Member {
	c := clustertest.Start(t, cluster.Config{Program: program, Size: 3, Settings: cluster.Settings{"metrics": "extensive"}})
	m := clustertest.Leader(t, c)
	put(t, m)
	get(t, m, "/readyz")
	raiseAlarm(t, m, pb.AlarmType_NOSPACE)
	return m
}

func documentedAsAbsent(t *testing.T) (patterns []string) {
	page, err := os.ReadFile("../../../docs/monitoring.md")
	require.NoError(t, err)
	_, table, _ := strings.Cut(string(page), "### Absent")
	table, _, _ = strings.Cut(table, "\n#")
	for _, match := range regexp.MustCompile("`([a-z_*]+)`").FindAllStringSubmatch(table, -1) {
		patterns = append(patterns, match[1])
	}
	return patterns
}

func TestEachOfEtcdsSeriesHasItsLikeOrIsDocumentedAsAbsent(t *testing.T) {
	programs, absent := clustertest.Programs(t), documentedAsAbsent(t)
	theirs, quorate := families(t, exercised(t, programs.Etcd)), exercised(t, programs.Quorate)
	// It depends on timing whether etcd has failed to reach a peer, and has pinged one.
	maps.DeleteFunc(theirs, func(name string, _ family) bool {
		return strings.HasSuffix(name, "_failures_total") && strings.Contains(name, "_peer_")
	})
	require.Greater(t, len(theirs), 90)
	clustertest.Await(t, func(context.Context) error {
		ours, wrong := families(t, quorate), []string{}
		for name, want := range theirs {
			got, served := ours[name]
			isAbsent := slices.ContainsFunc(absent, func(pattern string) bool {
				matches, _ := path.Match(pattern, name)
				return matches
			})
			if served == isAbsent || (served && fmt.Sprint(got) != fmt.Sprint(want)) {
				wrong = append(wrong, fmt.Sprintf("%s: etcd %v, Quorate %v, documented as absent: %t", name, want, got, isAbsent))
			}
		}
		if len(wrong) > 0 {
			return fmt.Errorf("%s", strings.Join(wrong, "\n"))
		}
		return nil
	})
}

func TestProbesAnswerAsEtcdsDo(t *testing.T) {
	programs := clustertest.Programs(t)
	answers := func(program string) (all []string) {
		m := clustertest.Start(t, cluster.Config{Program: program, Size: 1}).Members[0]
		for _, alarm := range []pb.AlarmType{pb.AlarmType_NONE, pb.AlarmType_NOSPACE, pb.AlarmType_CORRUPT} {
			if alarm != pb.AlarmType_NONE {
				raiseAlarm(t, m, alarm)
			}
			paths := []string{"/readyz/data_corruption", "/readyz/non_learner?verbose"}
			// Under a CORRUPT alarm, which check etcd fails first varies.
			if alarm != pb.AlarmType_CORRUPT {
				paths = append(paths, "/livez", "/livez?verbose", "/livez/serializable_read", "/readyz", "/readyz?verbose",
					"/readyz?verbose&exclude=linearizable_read&exclude=unknown", "/health", "/health?exclude=NOSPACE")
			}
			for _, path := range paths {
				status, body := get(t, m, path)
				// etcd runs its checks in no fixed order.
				all = append(all, fmt.Sprint(alarm, path, status, slices.Sorted(strings.Lines(strings.TrimSpace(body)+"\n"))))
			}
		}
		for _, path := range []string{"/readyz/unknown", "/debug/pprof/profile", "/debug/requests"} {
			status, _ := get(t, m, path)
			all = append(all, fmt.Sprint(path, status))
		}
		return all
	}
	require.Equal(t, answers(programs.Etcd), answers(programs.Quorate))
}

func TestGoToolPprofOpensAProfile(t *testing.T) {
	m := clustertest.Start(t, cluster.Config{Program: clustertest.Programs(t).Quorate, Size: 1, Settings: cluster.Settings{"enable-pprof": true}}).Members[0]
	load := writeload.Start(t, writeload.Through(m.Conn()), writeload.Through(m.Conn()))
	// There is one sample for each 10 ms of work, so those writers alone, who pause, might leave none.
	busy, stop := context.WithCancel(t.Context())
	defer stop()
	go func() {
		for busy.Err() == nil {
			_, _ = pb.NewKVClient(m.Conn()).Range(busy, &pb.RangeRequest{Key: []byte("key")})
		}
	}()
	status, profile := get(t, m, "/debug/pprof/profile?seconds=2")
	stop()
	require.Equal(t, 200, status, profile)
	require.Empty(t, load.Stop())
	file := filepath.Join(t.TempDir(), "profile")
	require.NoError(t, os.WriteFile(file, []byte(profile), 0o600))
	top, succeeded := run(t, "go", "tool", "pprof", "-top", "-cum", "-nodefraction=0", file)
	require.True(t, succeeded, top)
	require.Contains(t, top, "Type: cpu")
	require.Contains(t, top, "quorate")
}
