package faults

import (
	"fmt"
	"maps"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"
	"github.com/stretchr/testify/require"
)

type kind int

const (
	get kind = iota
	put
	swap
)

// A call is a request and its answer. Every value is written once, and each write is one revision.
type call struct {
	kind kind
	key  string
	// value is what was read, or was to be written. expected is what a swap compares with.
	value, expected string
	began, ended    time.Duration
	answered, wrote bool
	revision        int64
}

type event struct{ key, value string }

// A history is all that clients and watchers have seen.
type history struct {
	mu     sync.Mutex
	start  time.Time
	calls  []call
	events map[int64]event
	// seenAt is when a watcher first saw each value.
	seenAt   map[string]time.Duration
	problems []string
}

func newHistory() *history {
	return &history{start: time.Now(), events: map[int64]event{}, seenAt: map[string]time.Duration{}}
}

func (h *history) now() time.Duration { return time.Since(h.start) }

func (h *history) add(c call) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.calls = append(h.calls, c)
}

func (h *history) complain(format string, args ...any) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.problems = append(h.problems, fmt.Sprintf(format, args...))
}

// observe takes an event from a watcher whose next should be at revision next.
func (h *history) observe(next, revision int64, e event) {
	h.mu.Lock()
	first, known := h.events[revision]
	_, repeated := h.seenAt[e.value]
	if !known {
		h.events[revision], h.seenAt[e.value] = e, h.now()
	}
	h.mu.Unlock()
	switch {
	case revision != next:
		h.complain("a watcher got revision %d in the place of %d", revision, next)
	case known && first != e:
		h.complain("revision %d is both %v and %v", revision, first, e)
	case !known && repeated:
		h.complain("%v is written twice", e)
	}
}

// watched is the revision up to which every event has been seen.
func (h *history) watched() int64 {
	h.mu.Lock()
	defer h.mu.Unlock()
	return int64(len(h.events)) + 1
}

var register = porcupine.Model{
	Partition: func(operations []porcupine.Operation) [][]porcupine.Operation {
		byKey := map[string][]porcupine.Operation{}
		for _, operation := range operations {
			key := operation.Input.(call).key
			byKey[key] = append(byKey[key], operation)
		}
		return slices.Collect(maps.Values(byKey))
	},
	Init: func() any { return "" },
	Step: func(state, input, _ any) (bool, any) {
		switch c := input.(call); {
		case c.kind == get:
			return state == c.value, state
		case c.wrote:
			return c.kind == put || state == c.expected, c.value
		default:
			return state != c.expected, state
		}
	},
}

// verdict needs the events up to the last write.
func (h *history) verdict() []string {
	problems := slices.Clone(h.problems)
	var operations []porcupine.Operation
	for _, c := range h.calls {
		seenAt, seen := h.seenAt[c.value]
		if !c.answered {
			// The events settle its fate, which spares the search from trying both.
			if c.kind == get || !seen {
				continue
			}
			c.wrote, c.ended = true, seenAt
		} else if c.wrote && h.events[c.revision] != (event{c.key, c.value}) {
			problems = append(problems, fmt.Sprintf("%+v was acknowledged, and that revision is %v", c, h.events[c.revision]))
		} else if c.kind == swap && !c.wrote && seen {
			problems = append(problems, fmt.Sprintf("%+v failed its comparison, and was written", c))
		}
		operations = append(operations, porcupine.Operation{Input: c, Call: int64(c.began), Return: int64(c.ended)})
	}
	if result := porcupine.CheckOperationsTimeout(register, operations, 2*time.Minute); result != porcupine.Ok {
		problems = append(problems, fmt.Sprintf("Porcupine's verdict on %d calls is %s", len(operations), result))
	}
	return problems
}

func TestTheCheckerCatchesEachKindOfViolation(t *testing.T) {
	for want, spoil := range map[string]func(*history){
		"":        func(*history) {},
		"Illegal": func(h *history) { h.add(call{kind: get, key: "k", value: "old", began: 5, ended: 6, answered: true}) },
		"was acknowledged": func(h *history) {
			h.add(call{kind: put, key: "j", value: "lost", answered: true, wrote: true, revision: 3})
		},
		"in the place of": func(h *history) { h.observe(4, 5, event{"k", "after a gap"}) },
		"is both":         func(h *history) { h.observe(3, 3, event{"k", "another"}) },
		"written twice":   func(h *history) { h.observe(4, 4, event{"k", "new"}) },
	} {
		h := newHistory()
		for n, value := range []string{"old", "new"} {
			revision := int64(n + 2)
			h.add(call{kind: put, key: "k", value: value, began: time.Duration(2 * n), ended: time.Duration(2*n + 1), answered: true, wrote: true, revision: revision})
			h.observe(revision, revision, event{"k", value})
		}
		spoil(h)
		if want == "" {
			require.Empty(t, h.verdict())
		} else {
			require.Contains(t, fmt.Sprint(h.verdict()), want)
		}
	}
}
