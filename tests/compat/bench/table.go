package main

import (
	"fmt"
	"io"
	"slices"
)

// A result holds every round of one row. It has none of etcd if the row is for Quorate only.
type result struct {
	row           string
	etcd, quorate []measurement
}

func printTable(out io.Writer, results []result, rounds int) {
	fmt.Fprintln(out, "| Workload | Measure | etcd | Quorate | Ratio |")
	fmt.Fprintln(out, "|---|---|--:|--:|--:|")
	for _, r := range results {
		label := r.row
		for i := range r.quorate[0] {
			quorate := median(r.quorate, i)
			if len(r.etcd) == 0 {
				fmt.Fprintf(out, "| %s | %s | | %v | |\n", label, quorate.name, quorate)
			} else {
				etcd := median(r.etcd, i)
				fmt.Fprintf(out, "| %s | %s | %v | %v | %.2f× |\n", label, quorate.name, etcd, quorate, advantage(quorate, etcd))
			}
			label = ""
		}
	}
	fmt.Fprintf(out, "\nA ratio above 1 favours Quorate. Median of %d round(s), %d members, fsync on; CPU and memory are summed over the members unless one is named.\n", rounds, members)
}

func advantage(own, other figure) float64 {
	if own.higherIsBetter {
		return own.value / other.value
	}
	return other.value / own.value
}

func median(rounds []measurement, index int) figure {
	var values []float64
	for _, m := range rounds {
		values = append(values, m[index].value)
	}
	slices.Sort(values)
	middle := rounds[0][index]
	middle.value = (values[(len(values)-1)/2] + values[len(values)/2]) / 2
	return middle
}
