//go:build slow

package kubernetes

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"quorate/tests/compat/cluster"
	"quorate/tests/compat/cluster/clustertest"
	"quorate/tests/compat/cluster/kubeload"
)

// callsOn lists the forms of the audited calls on keys that end so. It leaves out a comparison that
// failed, since that only shows that the apiserver's cache was behind.
func callsOn(t *testing.T, auditLog, suffix string) (forms []string) {
	text, err := os.ReadFile(auditLog)
	require.NoError(t, err)
	for line := range strings.Lines(string(text)) {
		var call struct {
			Method  string
			Keys    []struct{ Key string }
			Details map[string]any
		}
		if json.Unmarshal([]byte(line), &call) != nil || len(call.Keys) == 0 || !strings.HasSuffix(call.Keys[0].Key, suffix) {
			continue
		}
		if lease, _ := call.Details["success_first_lease"].(float64); lease != 0 {
			call.Details["success_first_lease"] = "some"
		}
		if call.Details["branch"] != "failure" {
			forms = append(forms, fmt.Sprint(call.Method, call.Details))
		}
	}
	return forms
}

func TestTheBenchmarkMakesTheCallsOfARealAPIServer(t *testing.T) {
	auditLog := filepath.Join(t.TempDir(), "audit")
	store, err := cluster.Start(t.Context(), cluster.Config{
		Program: clustertest.Programs(t).Quorate, Size: 1, Settings: cluster.Settings{"audit-log-path": auditLog, "audit-log-reads": true},
	})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, store.Close()) })
	a, imitation := newAPIServer(t, store), kubeload.NewAPIServer(store.Members[0].Conn())
	a.start(t)
	a.run(t, "create serviceaccount default")

	const pod, lease = "/api/v1/namespaces/default/pods", "/apis/coordination.k8s.io/v1/namespaces/default/leases"
	own := map[string]*kubeload.Object{"pod": {Key: "pod-imitated"}, "lease": {Key: "lease-imitated"}}
	event := func(ctx context.Context, _ *kubeload.Object) error {
		return imitation.RecordEvent(ctx, "event-imitated")
	}
	var answer string
	for _, step := range []struct {
		kind, kubectl, body string
		imitate             func(context.Context, *kubeload.Object) error
	}{
		{"lease", "create --raw " + lease, `{"metadata":{"name":"lease-real"}}`, imitation.Write},
		{"lease", "replace --raw " + lease + "/lease-real", "renewed", imitation.Write},
		{"pod", "create --raw " + pod, `{"metadata":{"name":"pod-real"},"spec":{"containers":[{"name":"c","image":"i"}]}}`, imitation.Write},
		{"pod", "create --raw " + pod + "/pod-real/binding", `{"metadata":{"name":"pod-real"},"target":{"name":"n"}}`, imitation.Write},
		{"pod", "get --raw " + pod + "/pod-real", "", imitation.Get},
		{"pod", "replace --raw " + pod + "/pod-real/status", "running", imitation.Write},
		{"pod", "delete --raw " + pod + "/pod-real", "{}", imitation.BeginDeletion},
		{"pod", "delete --raw " + pod + "/pod-real", `{"gracePeriodSeconds":0}`, imitation.FinishDeletion},
		{"event", "create --raw /api/v1/namespaces/default/events", `{"metadata":{"name":"event-real"},"involvedObject":{"namespace":"default"}}`, event},
	} {
		switch step.body {
		case "renewed":
			step.body = strings.Replace(answer, `"spec":{}`, `"spec":{"holderIdentity":"n"}`, 1)
		case "running":
			step.body = strings.Replace(answer, `"phase":"Pending"`, `"phase":"Running"`, 1)
		}
		if step.body != "" {
			step.kubectl += " --filename=-"
		}
		answer, err = a.try(t, step.kubectl, step.body)
		require.NoError(t, err)
		require.NoError(t, step.imitate(t.Context(), own[step.kind]))
	}
	clustertest.Await(t, func(context.Context) error {
		if len(callsOn(t, auditLog, "event-imitated")) == 0 {
			return fmt.Errorf("%s lacks the last call", auditLog)
		}
		return nil
	})
	for _, kind := range []string{"lease", "pod", "event"} {
		require.Equal(t, callsOn(t, auditLog, kind+"-real"), callsOn(t, auditLog, kind+"-imitated"))
	}
}
