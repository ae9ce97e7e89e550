package kubernetes

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"
)

func ownManifestIsAccepted(t *testing.T, a *apiserver) {
	manifest, err := os.ReadFile("../../../config/kubernetes/quorate.yaml")
	require.NoError(t, err)
	_, err = a.try(t, "create -f -", `{"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "own", "labels": {"pod-security.kubernetes.io/warn": "restricted"}}}`)
	require.NoError(t, err)
	created, err := a.try(t, "create --namespace=own --validate=strict --warnings-as-errors --output=name -f -", string(manifest))
	require.NoError(t, err)
	for _, kind := range []string{"service", "poddisruptionbudget.policy", "statefulset.apps"} {
		require.Contains(t, created, kind+"/quorate")
	}
}
