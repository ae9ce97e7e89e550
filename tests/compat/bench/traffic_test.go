package main

import (
	"strings"
	"testing"
)

const cleanReport = `
Summary:
  Total:	2 secs.
  Requests/sec:	512.5

Latency distribution:
  95% in 0.125 secs.
  99% in 0.25 secs.
  99.9% in 0.5 secs.
`

func TestAReportYieldsItsRateAndP99(t *testing.T) {
	got, err := parseReport(cleanReport)
	if want := (report{requestsPerSecond: 512.5, p99Milliseconds: 250}); err != nil || got != want {
		t.Errorf("got %v, %v; want %v", got, err, want)
	}
}

func TestAReportWithFailedRequestsIsRefused(t *testing.T) {
	_, err := parseReport(cleanReport + "\nError distribution:\n  [3]\tetcdserver: too many requests\n")
	if err == nil || !strings.Contains(err.Error(), "too many requests") {
		t.Errorf("got %v, want the failures", err)
	}
}
