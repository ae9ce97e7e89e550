package cluster

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Settings are server settings under etcd's names. Values are strings, integers or booleans.
type Settings map[string]any

// Flags are the settings as a command line has them.
func (s Settings) Flags() []string {
	var flags []string
	for _, name := range slices.Sorted(maps.Keys(s)) {
		flags = append(flags, fmt.Sprintf("--%s=%v", name, s[name]))
	}
	return flags
}

// In a file, these are in a section for each port, and lose their "peer-".
var sectioned = []string{"cert-file", "key-file", "client-cert-auth", "trusted-ca-file", "auto-tls"}

func (s Settings) yaml() []byte {
	sections := map[string]string{}
	for _, name := range slices.Sorted(maps.Keys(s)) {
		short, ofPeers := strings.CutPrefix(name, "peer-")
		switch {
		case !slices.Contains(sectioned, short):
			sections[""] += fmt.Sprintf("%s: %#v\n", name, s[name])
		case ofPeers:
			sections["peer-transport-security:\n"] += fmt.Sprintf("  %s: %#v\n", short, s[name])
		default:
			sections["client-transport-security:\n"] += fmt.Sprintf("  %s: %#v\n", short, s[name])
		}
	}
	var text []byte
	for _, heading := range slices.Sorted(maps.Keys(sections)) {
		text = append(text, heading+sections[heading]...)
	}
	return text
}
