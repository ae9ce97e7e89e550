// Package lockload has clients compete for a lock of etcd's concurrency package, and reports a
// lock that is held twice or lost. A contender can change its connection and keep its lease and hold.
package lockload

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/concurrency"

	"quorate/tests/compat/cluster"
)

const checkInterval = 100 * time.Millisecond

// A Lock is shared by its contenders.
type Lock struct {
	Name         string
	LeaseSeconds int
	// IsKept makes the first holder keep it for good. Otherwise each holder soon releases it.
	IsKept bool

	holder atomic.Pointer[Contender]
	checks atomic.Int64
}

// Checks counts how often a holder has found that it still holds the lock.
func (l *Lock) Checks() int64 { return l.checks.Load() }

// A Contender is one client's part.
type Contender struct {
	Lock  *Lock
	lease clientv3.LeaseID
	// owns is true in the store for as long as this contender holds the lock.
	owns clientv3.Cmp
}

// Run competes until the context ends, or something goes wrong. The next Run goes on from there.
func (c *Contender) Run(ctx context.Context, client *clientv3.Client) error {
	session, err := concurrency.NewSession(client, concurrency.WithTTL(c.Lock.LeaseSeconds), concurrency.WithLease(c.lease))
	if err != nil {
		return err
	}
	defer session.Orphan()
	c.lease = session.Lease()
	for err == nil {
		if c.Lock.holder.Load() != c {
			err = c.acquire(ctx, session)
		}
		select {
		case <-ctx.Done():
			if errors.Is(err, context.Canceled) {
				return nil
			}
			return err
		case <-session.Done():
			return fmt.Errorf("the renewals of lease %x have ended", c.lease)
		case <-time.After(checkInterval):
		}
		if err == nil {
			err = c.check(client)
		}
	}
	return fmt.Errorf("lock %s: %w", c.Lock.Name, err)
}

func (c *Contender) acquire(ctx context.Context, session *concurrency.Session) error {
	mutex := concurrency.NewMutex(session, c.Lock.Name)
	if err := mutex.Lock(ctx); err != nil {
		return err
	}
	if !c.Lock.holder.CompareAndSwap(nil, c) {
		return errors.New("it is held twice")
	}
	c.owns = mutex.IsOwner()
	return nil
}

// check also releases a lock that is not kept.
func (c *Contender) check(client *clientv3.Client) error {
	ctx, cancel := context.WithTimeout(client.Ctx(), cluster.Patience)
	defer cancel()
	txn := client.Txn(ctx).If(c.owns)
	if !c.Lock.IsKept {
		c.Lock.holder.Store(nil)
		txn = txn.Then(clientv3.OpDelete(string(c.owns.KeyBytes())))
	}
	reply, err := txn.Commit()
	if err != nil {
		return err
	}
	if !reply.Succeeded {
		return fmt.Errorf("the holder with lease %x has lost it", c.lease)
	}
	c.Lock.checks.Add(1)
	return nil
}
