package main

import (
	"fmt"
	"html"
	"strings"
)

// drawChart has a group of bars for each row with a floor, scaled so that etcd's are all as long.
func drawChart(results []result) string {
	const left, barWidth, barHeight = 70, 520, 15
	var body strings.Builder
	y := 30
	for _, r := range results {
		if len(r.floor) == 0 {
			continue
		}
		y += 24
		fmt.Fprintf(&body, `<text x="10" y="%d" font-weight="bold">%s</text>`+"\n", y-6, html.EscapeString(r.row))
		for i, rounds := range [][]measurement{r.etcd, r.quorate, r.floor} {
			cpu := median(rounds, 0)
			width := barWidth * cpu.value / median(r.etcd, 0).value
			fmt.Fprintf(&body, `<text x="10" y="%d">%s</text><rect x="%d" y="%d" width="%.0f" height="%d" fill="%s"/><text x="%.0f" y="%[1]d">%[9]v µs</text>`+"\n",
				y+11, []string{"etcd", "Quorate", "floor"}[i], left, y, width, barHeight-2, []string{"#999", "#16a", "#ccc"}[i], left+width+6, cpu)
			y += barHeight
		}
	}
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" width="680" height="%d" font-family="sans-serif" font-size="12">
<rect width="100%%" height="100%%" fill="white"/>
<text x="10" y="20" font-size="15">Server CPU per request or event, summed over the members. Shorter is better.</text>
%s</svg>
`, y+10, &body)
}
