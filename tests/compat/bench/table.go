package main

import (
	"fmt"
	"io"
	"slices"
)

// A result holds every round of one row. It has none of etcd if the row is for Quorate only.
type result struct {
	row                  string
	etcd, quorate, floor []measurement
}

func printTable(out io.Writer, results []result) {
	fmt.Fprintln(out, "| Workload | Measure | etcd | Quorate | Floor | Ratio |")
	fmt.Fprintln(out, "|---|---|--:|--:|--:|--:|")
	for _, r := range results {
		label := r.row
		for i, f := range r.quorate[0] {
			ratio := ""
			if len(r.etcd) > 0 && median(r.etcd, i).value*median(r.quorate, i).value > 0 {
				ratio = fmt.Sprintf("%.2f×", advantage(median(r.quorate, i), median(r.etcd, i)))
			}
			fmt.Fprintf(out, "| %s | %s | %s | %s | %s | %s |\n", label, f.name, cell(r.etcd, i), cell(r.quorate, i), cell(r.floor, i), ratio)
			label = ""
		}
	}
	fmt.Fprintln(out, "\nA ratio above 1 favours Quorate. A figure with ± is the median of the rounds and half of their range; fsync on; CPU and memory are summed over the members unless one is named.")
}

func cell(rounds []measurement, index int) string {
	if len(rounds) == 0 {
		return ""
	}
	middle, values := median(rounds, index), sorted(rounds, index)
	if len(rounds) == 1 || middle.value == 0 {
		return middle.String()
	}
	return fmt.Sprintf("%v ±%.0f%%", middle, 50*(values[len(values)-1]-values[0])/middle.value)
}

func advantage(own, other figure) float64 {
	if own.higherIsBetter {
		return own.value / other.value
	}
	return other.value / own.value
}

func sorted(rounds []measurement, index int) (values []float64) {
	for _, m := range rounds {
		values = append(values, m[index].value)
	}
	slices.Sort(values)
	return values
}

func median(rounds []measurement, index int) figure {
	middle, values := rounds[0][index], sorted(rounds, index)
	middle.value = (values[(len(values)-1)/2] + values[len(values)/2]) / 2
	return middle
}
