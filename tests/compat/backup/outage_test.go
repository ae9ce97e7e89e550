package backup

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"quorate/tests/compat/cluster"
	"quorate/tests/compat/cluster/clustertest"
)

const (
	lastSavedMetric = "quorate_backup_last_saved_timestamp_seconds"
	lastBreakMetric = "quorate_backup_last_break_timestamp_seconds"
	failuresMetric  = "quorate_backup_failures_total"
)

// A mount is a directory that members reach through a link, so that it can be taken from them at once.
type mount struct {
	archive
	link string
}

func startSavingToMount(t *testing.T, more cluster.Settings) (server, mount) {
	t.Helper()
	m := mount{newDirectory(t), filepath.Join(t.TempDir(), "mount")}
	m.attach()
	s := prepare(t, 1, "file://"+m.link, more).started()
	m.awaitSaved(1)
	return s, m
}

func (m mount) attach() { m.pointAt(m.dir) }

func (m mount) detach() { m.pointAt(os.DevNull) }

func (m mount) pointAt(target string) {
	require.NoError(m.t, os.Symlink(target, m.link+".new"))
	require.NoError(m.t, os.Rename(m.link+".new", m.link))
}

func awaitMetricAbove(s server, name string, bound float64) {
	s.t.Helper()
	clustertest.Await(s.t, func(context.Context) error {
		if value, err := s.Running()[0].Metric("/metrics", name, ""); err != nil || value <= bound {
			return fmt.Errorf("%s is %v, and not above %v (error: %v)", name, value, bound, err)
		}
		return nil
	})
}

// checkLine is one line of `quorate check cluster`, as "STATUS: DETAIL".
func (s server) checkLine(name string) string {
	s.t.Helper()
	ended := quorate(s.t, append([]string{"check", "cluster", "-w", "json"}, connection(cluster.Endpoints(s.Members...))...)...).start().wait()
	var report struct {
		Checks []struct{ Check, Status, Detail string }
	}
	require.NoError(s.t, json.Unmarshal([]byte(ended.stdout), &report), ended.stderr)
	for _, check := range report.Checks {
		if check.Check == name {
			return check.Status + ": " + check.Detail
		}
	}
	require.FailNow(s.t, "no check named "+name, ended.stdout)
	return ""
}

var shownAge = regexp.MustCompile(`(\d+) s (ago|old)`)

func TestADeadStoreFailsNoWriteShowsItsAgeAndLosesNothing(t *testing.T) {
	t.Parallel()
	s, m := startSavingToMount(t, nil)
	awaitMetricAbove(s, lastSavedMetric, 0)
	require.Regexp(t, `^ok: saved up to \d+ s ago`, s.checkLine("backup"))

	m.detach()
	died := time.Now()
	var moments []hash
	const age = 3
	clustertest.Await(t, func(context.Context) error {
		moments = append(moments, s.hashAt(s.put("key", fmt.Sprint(len(moments)))))
		if time.Since(died) < age*time.Second {
			return fmt.Errorf("the store has been dead for less than %d s", age)
		}
		return nil
	})
	awaitMetricAbove(s, failuresMetric, 0)
	require.LessOrEqual(t, s.metric(lastSavedMetric), float64(died.UnixMilli())/1000)
	line := s.checkLine("backup")
	require.Regexp(t, shownAge, line)
	shown, err := strconv.Atoi(shownAge.FindStringSubmatch(line)[1])
	require.NoError(t, err)
	require.GreaterOrEqual(t, shown, age)

	m.attach()
	last := moments[len(moments)-1]
	require.Len(t, m.awaitSaved(last.HashRevision), 1)
	awaitMetricAbove(s, lastSavedMetric, float64(died.Unix()+1))
	require.Zero(t, s.metric(lastBreakMetric))
	m.requireRestores(moments[0], moments[len(moments)/2], last)
}
