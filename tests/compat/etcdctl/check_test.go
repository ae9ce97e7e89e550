//go:build slow

package etcdctl

import (
	"context"
	"regexp"
	"testing"

	"quorate/tests/compat/cluster"
)

// Its verdict on speed depends on the machine and the build, so either verdict will do.
func TestCheckPerfWritesForAMinuteWithoutErrorsAndCleansUp(t *testing.T) {
	_, ctl := startCluster(t)
	report := ctl.check("perf")
	if !regexp.MustCompile(`Throughput (is|too low:) \d+ writes/s`).Match(report) || regexp.MustCompile(`ERROR`).Match(report) {
		t.Errorf("want a throughput and no errors, got:\n%s", report)
	}
	ctl.expect("get / --prefix", "")
}

func TestCheckDatascaleMeasuresMemoryAndCleansUp(t *testing.T) {
	_, ctl := startCluster(t)
	if report := ctl.check("datascale"); !regexp.MustCompile(`PASS: Approximate system memory used`).Match(report) {
		t.Errorf("want a pass, got:\n%s", report)
	}
	ctl.expect("get / --prefix", "")
}

func (e etcdctl) check(subject string) []byte {
	ctx, cancel := context.WithTimeout(e.t.Context(), 6*cluster.Patience)
	defer cancel()
	report, err := e.command(ctx, "check "+subject+" --auto-compact").CombinedOutput()
	if err != nil {
		e.t.Logf("etcdctl check %s: %v", subject, err)
	}
	return report
}
