package cluster

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Settings are server settings under etcd's names. Values are strings, integers or booleans.
type Settings map[string]any

func (s Settings) flags() []string {
	var flags []string
	for _, name := range slices.Sorted(maps.Keys(s)) {
		flags = append(flags, fmt.Sprintf("--%s=%v", name, s[name]))
	}
	return flags
}

func (s Settings) yaml() []byte {
	var text strings.Builder
	for _, name := range slices.Sorted(maps.Keys(s)) {
		fmt.Fprintf(&text, "%s: %#v\n", name, s[name])
	}
	return []byte(text.String())
}
