package kubernetes

import (
	"testing"

	"quorate/tests/compat/console/browser"
)

func consoleShowsObjects(t *testing.T, a *apiserver) {
	a.run(t, "create deployment shown --image=shop:1 --replicas=3")
	a.run(t, "create secret generic hidden --from-literal=password=swordfish")
	browser.Start(t, a.store, browser.Command(t, a.store)).Run("kubernetes")
}
