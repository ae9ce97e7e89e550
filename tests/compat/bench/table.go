package main

import (
	"fmt"
	"io"
	"slices"
)

// A result holds every round of one row.
type result struct {
	row           string
	etcd, quorate []measurement
}

var metrics = []struct {
	name           string
	decimals       int
	higherIsBetter bool
	of             func(measurement) float64
}{
	{"requests/s", 0, true, func(m measurement) float64 { return m.requestsPerSecond }},
	{"p99, ms", 2, false, func(m measurement) float64 { return m.p99Milliseconds }},
	{"CPU per request, µs", 0, false, func(m measurement) float64 { return m.cpuMicrosecondsPerRequest }},
	{"peak memory, MiB", 0, false, func(m measurement) float64 { return m.peakMebibytes }},
}

func printTable(out io.Writer, results []result, rounds int) {
	fmt.Fprintln(out, "| Workload | Measure | etcd | Quorate | Ratio |")
	fmt.Fprintln(out, "|---|---|--:|--:|--:|")
	for _, r := range results {
		label := r.row
		for _, metric := range metrics {
			etcd, quorate := median(r.etcd, metric.of), median(r.quorate, metric.of)
			ratio := etcd / quorate
			if metric.higherIsBetter {
				ratio = quorate / etcd
			}
			fmt.Fprintf(out, "| %s | %s | %.*f | %.*f | %.2f× |\n", label, metric.name, metric.decimals, etcd, metric.decimals, quorate, ratio)
			label = ""
		}
	}
	fmt.Fprintf(out, "\nA ratio above 1 favours Quorate. Median of %d round(s), %d members, fsync on; CPU and memory are summed over the members.\n", rounds, members)
}

func median(rounds []measurement, of func(measurement) float64) float64 {
	var values []float64
	for _, m := range rounds {
		values = append(values, of(m))
	}
	slices.Sort(values)
	return (values[(len(values)-1)/2] + values[len(values)/2]) / 2
}
