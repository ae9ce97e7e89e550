//go:build slow

package kubernetes

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"quorate/tests/compat/certs"
	"quorate/tests/compat/cluster"
	"quorate/tests/compat/cluster/clustertest"
)

const writePause = 50 * time.Millisecond

type object struct {
	Metadata struct{ Name, ResourceVersion string }
}

// request tries just once, unlike kubectl. The caller must close the body.
func (a *apiserver) request(ctx context.Context, method, path, body string) (io.ReadCloser, error) {
	request, err := http.NewRequestWithContext(ctx, method, "https://"+a.address+path, strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header = http.Header{"Authorization": {"Bearer " + a.token}, "Content-Type": {"application/json"}}
	response, err := cluster.HTTPClient(certs.ClientConfig(nil, a.authority)).Do(request)
	if err != nil {
		return nil, err
	}
	if response.StatusCode >= http.StatusMultipleChoices {
		defer response.Body.Close()
		text, _ := io.ReadAll(response.Body) // The status is the error already.
		return nil, fmt.Errorf("%s %s: %s: %s", method, path, response.Status, text)
	}
	return response.Body, nil
}

// configMapTraffic creates config maps, and follows them as an informer does: with one list, and then
// watches that each start at the last version seen. Whatever would make an informer list again fails the test.
type configMapTraffic struct {
	t    *testing.T
	stop func()

	mutex sync.Mutex
	// created and seen hold resource versions by name.
	created, seen map[string]string
	lastSeen      string
	names         int
}

func startConfigMapTraffic(t *testing.T, servers ...*apiserver) *configMapTraffic {
	servers[0].run(t, "create namespace busy")
	c := &configMapTraffic{t: t, stop: func() {}, created: map[string]string{}, seen: map[string]string{}}
	c.lastSeen = servers[0].list(t, configMapsIn("busy")).Metadata.ResourceVersion
	t.Cleanup(func() { c.stop() })
	c.routeTo(servers...)
	return c
}

// routeTo does a load balancer's job. Each of the servers gets a writer, and the first gets the watch.
func (c *configMapTraffic) routeTo(servers ...*apiserver) {
	c.stop()
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	c.stop = func() { cancel(); running.Wait() }
	running.Go(func() {
		if err := c.watch(ctx, servers[0]); ctx.Err() == nil {
			c.t.Errorf("the informer's watch has ended: %v", err)
		}
	})
	for _, a := range servers {
		running.Go(func() {
			for ctx.Err() == nil && assert.NoError(c.t, c.create(a)) {
				time.Sleep(writePause)
			}
		})
	}
	c.awaitProgress()
}

func (c *configMapTraffic) create(a *apiserver) error {
	c.mutex.Lock()
	c.names++
	manifest := fmt.Sprintf(`{"metadata": {"name": "item-%d"}}`, c.names)
	c.mutex.Unlock()
	ctx, cancel := context.WithTimeout(context.Background(), cluster.Patience)
	defer cancel()
	body, err := a.request(ctx, http.MethodPost, configMapsIn("busy"), manifest)
	if err != nil {
		return err
	}
	defer body.Close()
	var made object
	err = json.NewDecoder(body).Decode(&made)
	c.mutex.Lock()
	defer c.mutex.Unlock()
	c.created[made.Metadata.Name] = made.Metadata.ResourceVersion
	return err
}

func (c *configMapTraffic) watch(ctx context.Context, a *apiserver) error {
	body, err := a.request(ctx, http.MethodGet, configMapsIn("busy")+"?watch=true&resourceVersion="+c.lastSeen, "")
	if err != nil {
		return err
	}
	defer body.Close()
	for events := json.NewDecoder(body); ; {
		var event struct {
			Type   string
			Object struct {
				object
				Message string
			}
		}
		if err := events.Decode(&event); err != nil {
			return err
		}
		added := event.Object.Metadata
		c.mutex.Lock()
		_, isRepeat := c.seen[added.Name]
		c.seen[added.Name], c.lastSeen = added.ResourceVersion, added.ResourceVersion
		c.mutex.Unlock()
		if event.Type != "ADDED" || isRepeat {
			return fmt.Errorf("unexpected event %+v", event)
		}
	}
}

// awaitProgress returns once the informer has seen some writes that began after the call.
func (c *configMapTraffic) awaitProgress() {
	c.t.Helper()
	c.mutex.Lock()
	goal := c.names + 20
	c.mutex.Unlock()
	c.awaitSeen(goal)
}

func (c *configMapTraffic) awaitSeen(goal int) {
	c.t.Helper()
	clustertest.Await(c.t, func(context.Context) error {
		c.mutex.Lock()
		defer c.mutex.Unlock()
		if len(c.seen) < goal {
			return fmt.Errorf("the informer has seen %d of %d config maps", len(c.seen), goal)
		}
		return nil
	})
}

// finish checks that the informer has seen exactly the acknowledged writes.
func (c *configMapTraffic) finish(a *apiserver) {
	c.stop()
	ctx, cancel := context.WithCancel(context.Background())
	var watcher sync.WaitGroup
	c.stop = func() { cancel(); watcher.Wait() }
	watcher.Go(func() { assert.ErrorIs(c.t, c.watch(ctx, a), context.Canceled) })
	c.awaitSeen(c.names)
	c.stop()
	require.Equal(c.t, c.created, c.seen)
	require.Len(c.t, a.list(c.t, configMapsIn("busy")).Items, c.names)
	c.t.Logf("created and saw %d config maps", c.names)
}
