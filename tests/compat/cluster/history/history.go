// Package history records what callers and watchers see, and checks it: the calls with Porcupine,
// and the events against each other and the acknowledged writes. Every revision of the store must
// change exactly one key, under Prefix.
package history

import (
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/anishathalye/porcupine"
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
	failure         error
}

type event struct{ key, value string }

// A History is all that clients and watchers have seen.
type History struct {
	patience time.Duration

	mu     sync.Mutex
	start  time.Time
	calls  []call
	events map[int64]event
	// seenAt is when a watcher first saw each value.
	seenAt   map[string]time.Duration
	problems []string
}

// New starts a history whose callers wait this long for each answer.
func New(patience time.Duration) *History {
	return &History{patience: patience, start: time.Now(), events: map[int64]event{}, seenAt: map[string]time.Duration{}}
}

func (h *History) now() time.Duration { return time.Since(h.start) }

func (h *History) add(c call) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.calls = append(h.calls, c)
}

func (h *History) complain(format string, args ...any) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.problems = append(h.problems, fmt.Sprintf(format, args...))
}

// observe takes an event from a watcher whose next should be at revision next.
func (h *History) observe(next, revision int64, e event) {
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

// Watched is the revision up to which every event has been seen.
func (h *History) Watched() int64 {
	h.mu.Lock()
	defer h.mu.Unlock()
	return int64(len(h.events)) + 1
}

// Calls counts the calls that have ended.
func (h *History) Calls() int {
	h.mu.Lock()
	defer h.mu.Unlock()
	return len(h.calls)
}

// Failures describes each call that got no answer.
func (h *History) Failures() (failures []string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, c := range h.calls {
		if !c.answered {
			failures = append(failures, fmt.Sprintf("%s, from %v to %v: %v", c.value, c.began, c.ended, c.failure))
		}
	}
	return failures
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

// Verdict lists the violations. It needs the events up to the last write.
func (h *History) Verdict() []string {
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
