package cluster

import (
	"fmt"
	"io"
	"strconv"
	"strings"
)

// Page fetches a path from the member's client port.
func (m *Member) Page(path string) (string, error) {
	scheme := "http://"
	if m.TLS != nil {
		scheme = "https://"
	}
	response, err := HTTPClient(m.TLS).Get(scheme + m.ClientAddress() + path)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return string(body), err
}

// Metric is the value on the first line of the page that starts with the name and holds the label.
func (m *Member) Metric(path, name, label string) (float64, error) {
	page, err := m.Page(path)
	for line := range strings.Lines(page) {
		if fields := strings.Fields(line); strings.HasPrefix(line, name) && strings.Contains(line, label) {
			return strconv.ParseFloat(fields[len(fields)-1], 64)
		}
	}
	return 0, fmt.Errorf("no %s in %s of %s: %v", name, path, m.Name, err)
}
