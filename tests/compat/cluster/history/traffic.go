package history

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync/atomic"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
)

// Prefix begins every key.
const Prefix = "key/"

const (
	keys = 6
	// Values are padded to this at most, so that files grow and segments fill.
	paddingBytesMax = 8000
)

func unpadded(value []byte) string { return strings.TrimRight(string(value), " ") }

// Call makes requests until the context ends, and lets the last one finish. No name may be used twice.
func (h *History) Call(ctx context.Context, client *clientv3.Client, name string, random *rand.Rand) {
	lastRead := map[string][]byte{}
	for n := 0; ctx.Err() == nil; n++ {
		time.Sleep(time.Duration(random.IntN(40)) * time.Millisecond)
		c := call{kind: kind(random.IntN(3)), key: fmt.Sprint(Prefix, random.IntN(keys)), value: fmt.Sprint(name, "#", n), began: h.now()}
		write := clientv3.OpPut(c.key, c.value+strings.Repeat(" ", random.IntN(paddingBytesMax)))
		limited, cancel := context.WithTimeout(context.WithoutCancel(ctx), h.patience)
		if c.kind == swap && lastRead[c.key] == nil {
			c.kind = get
		}
		switch c.kind {
		case get:
			reply, err := client.Get(limited, c.key)
			if c.failure = err; err == nil {
				for _, kv := range reply.Kvs {
					lastRead[c.key] = kv.Value
				}
				c.answered, c.value = true, ""
				if len(reply.Kvs) > 0 {
					c.value = unpadded(reply.Kvs[0].Value)
				}
			}
		case put:
			reply, err := client.Do(limited, write)
			if c.failure = err; err == nil {
				c.answered, c.wrote, c.revision = true, true, reply.Put().Header.Revision
			}
		case swap:
			c.expected = unpadded(lastRead[c.key])
			unchanged := clientv3.Compare(clientv3.Value(c.key), "=", string(lastRead[c.key]))
			reply, err := client.Txn(limited).If(unchanged).Then(write).Commit()
			if c.failure = err; err == nil {
				c.answered, c.wrote, c.revision = true, reply.Succeeded, reply.Header.Revision
			}
			delete(lastRead, c.key)
		}
		cancel()
		c.ended = h.now()
		h.add(c)
	}
}

// Watch follows every key until the context ends. next is the first revision that it has not seen.
func (h *History) Watch(ctx context.Context, client *clientv3.Client, next *atomic.Int64) {
	for ctx.Err() == nil {
		h.WatchOnce(ctx, client, next)
	}
}

// WatchOnce is like Watch, but also returns if the server ends the watch.
func (h *History) WatchOnce(ctx context.Context, client *clientv3.Client, next *atomic.Int64) {
	for response := range client.Watch(ctx, Prefix, clientv3.WithPrefix(), clientv3.WithRev(next.Load()), clientv3.WithProgressNotify()) {
		if response.IsProgressNotify() && response.Header.Revision >= next.Load() {
			h.complain("progress to revision %d overtook %d", response.Header.Revision, next.Load())
		}
		for _, e := range response.Events {
			// Deletions and the keys of locks have no value to tell them apart.
			value := cmp.Or(unpadded(e.Kv.Value), fmt.Sprint(e.Type, " at ", e.Kv.ModRevision))
			h.observe(next.Swap(e.Kv.ModRevision+1), e.Kv.ModRevision, event{string(e.Kv.Key), value})
		}
		if response.CompactRevision > h.Watched() {
			h.complain("revision %d is said to be compacted, and was not", response.CompactRevision)
		}
		next.Store(max(next.Load(), response.CompactRevision))
	}
}

// Maintain compacts what has been watched, and defragments. Under faults both may fail.
func (h *History) Maintain(ctx context.Context, client *clientv3.Client, random *rand.Rand) {
	for ctx.Err() == nil {
		time.Sleep(time.Duration(random.IntN(1000)) * time.Millisecond)
		limited, cancel := context.WithTimeout(ctx, h.patience)
		if endpoints := client.Endpoints(); random.IntN(3) > 0 {
			_, _ = client.Defragment(limited, endpoints[random.IntN(len(endpoints))])
		} else {
			_, _ = client.Compact(limited, max(1, h.Watched()-int64(random.IntN(50))))
		}
		cancel()
	}
}
