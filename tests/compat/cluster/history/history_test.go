package history

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestTheCheckerCatchesEachKindOfViolation(t *testing.T) {
	for want, spoil := range map[string]func(*History){
		"":        func(*History) {},
		"Illegal": func(h *History) { h.add(call{kind: get, key: "k", value: "old", began: 5, ended: 6, answered: true}) },
		"was acknowledged": func(h *History) {
			h.add(call{kind: put, key: "j", value: "lost", answered: true, wrote: true, revision: 3})
		},
		"in the place of": func(h *History) { h.observe(4, 5, event{"k", "after a gap"}) },
		"is both":         func(h *History) { h.observe(3, 3, event{"k", "another"}) },
		"written twice":   func(h *History) { h.observe(4, 4, event{"k", "new"}) },
	} {
		h := New(time.Second)
		for n, value := range []string{"old", "new"} {
			revision := int64(n + 2)
			h.add(call{kind: put, key: "k", value: value, began: time.Duration(2 * n), ended: time.Duration(2*n + 1), answered: true, wrote: true, revision: revision})
			h.observe(revision, revision, event{"k", value})
		}
		spoil(h)
		if want == "" {
			require.Empty(t, h.Verdict())
		} else {
			require.Contains(t, fmt.Sprint(h.Verdict()), want)
		}
	}
}
