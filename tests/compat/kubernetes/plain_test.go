//go:build slow

package kubernetes

import (
	"testing"

	"quorate/tests/compat/cluster/clustertest"
)

func TestKubeAPIServerRunsWithoutTLS(t *testing.T) {
	runStages(t, newAPIServer(t, clustertest.StartThree(t)))
}
