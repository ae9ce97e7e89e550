package differential

import (
	"context"
	"slices"
	"time"
)

// shrink looks for a shorter episode that also fails, by delta debugging: it drops ever smaller
// runs of steps while the failure stays. It returns the shortest that it found within the budget.
func (m match) shrink(ctx context.Context, shortest *failure, budget time.Duration) *failure {
	ctx, cancel := context.WithTimeout(ctx, budget)
	defer cancel()
	stillFails := func(e episode) bool {
		// An episode that could not be played proves nothing, and counts as one that passed.
		f, _ := m.play(ctx, e)
		if f != nil {
			shortest = f
		}
		return f != nil
	}

	if shortest.episode.members > 1 {
		alone := shortest.episode
		alone.members = 1
		stillFails(alone)
	}
	for run := len(shortest.episode.steps) / 2; run > 0 && ctx.Err() == nil; {
		dropped := false
		for start := 0; start < len(shortest.episode.steps) && ctx.Err() == nil; {
			e := shortest.episode
			// The last step shows the failure, so it is only ever dropped on its own.
			end := min(start+run, max(start+1, len(e.steps)-1))
			if stillFails(e.with(slices.Concat(e.steps[:start], e.steps[end:]))) {
				dropped = true
			} else {
				start = end
			}
		}
		// Dropping one step can free another, so single steps are tried until none goes.
		if run > 1 || !dropped {
			run /= 2
		}
	}
	return shortest
}
