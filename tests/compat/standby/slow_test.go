//go:build slow

package standby

import (
	"slices"

	"quorate/tests/compat/cluster"
)

// init widens the tables of the other files to every combination.
func init() {
	for _, s := range []setup{{}, {olderEtcd: "3.5"}, {olderEtcd: "3.6"}, {fromQuorate: true}} {
		for _, s.hasAuth = range []bool{false, true} {
			for _, s.protection = range []cluster.Protection{cluster.Plain, cluster.MutualTLS} {
				if !slices.Contains(moves, s) {
					moves = append(moves, s)
				}
			}
		}
	}
	interruptions = nil
	for _, step := range promotionSteps {
		for _, party := range parties {
			interruptions = append(interruptions, interruption{party, step})
		}
	}
}
