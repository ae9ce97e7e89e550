package main

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestTheTableHasMediansAndRatiosThatFavourTheBetterServer(t *testing.T) {
	round := func(rate, delay float64) measurement {
		return measurement{{name: "rate", value: rate, higherIsBetter: true}, {name: "delay", value: delay, decimals: 1}}
	}
	var table strings.Builder
	printTable(&table, []result{
		{"both", []measurement{round(10, 9), round(90, 1), round(20, 8)}, []measurement{round(40, 2), round(40, 2), round(1, 2)}, []measurement{round(99, 1)}},
		{"one", nil, []measurement{round(2, 1), round(4, 2)}, nil},
	})
	require.Contains(t, table.String(), "| both | rate | 20 ±200% | 40 ±49% | 99 | 2.00× |\n|  | delay | 8.0 ±50% | 2.0 ±0% | 1.0 | 4.00× |\n| one | rate |  | 3 ±33% |  |  |\n")
}

func TestAPercentileIsAMeasuredDuration(t *testing.T) {
	var durations []time.Duration
	for i := 200; i > 0; i-- {
		durations = append(durations, time.Duration(i)*time.Second)
	}
	require.Equal(t, 198_000.0, percentileMilliseconds(durations, 99))
	require.Equal(t, 200_000.0, percentileMilliseconds(durations[:1], 50))
}
