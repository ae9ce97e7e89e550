package goclient

import (
	"context"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/concurrency"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3lock/v3lockpb"
	"golang.org/x/sync/errgroup"

	"quorate/tests/compat/cluster/clustertest"
)

const lockName = "door"

// A locker is the client's own mutex or the server's Lock service.
type locker interface {
	Lock(context.Context) error
	Unlock(context.Context) error
	Key() string
}

type serviceLock struct {
	client v3lockpb.LockClient
	lease  clientv3.LeaseID
	key    []byte
}

func newServiceLock(client *clientv3.Client, lease clientv3.LeaseID) *serviceLock {
	return &serviceLock{client: v3lockpb.NewLockClient(client.ActiveConnection()), lease: lease}
}

func (l *serviceLock) Lock(ctx context.Context) error {
	reply, err := l.client.Lock(ctx, &v3lockpb.LockRequest{Name: []byte(lockName), Lease: int64(l.lease)})
	l.key = reply.GetKey()
	return err
}

func (l *serviceLock) Unlock(ctx context.Context) error {
	_, err := l.client.Unlock(ctx, &v3lockpb.UnlockRequest{Key: l.key})
	return err
}

func (l *serviceLock) Key() string { return string(l.key) }

var lockers = map[string]func(*concurrency.Session) locker{
	"mutex":   func(s *concurrency.Session) locker { return concurrency.NewMutex(s, lockName) },
	"service": func(s *concurrency.Session) locker { return newServiceLock(s.Client(), s.Lease()) },
}

func TestALockPassesBetweenMutexAndServiceAfterTheLeaderIsKilled(t *testing.T) {
	t.Parallel()
	for from, to := range map[string]string{"mutex": "service", "service": "mutex"} {
		t.Run(from+" to "+to, func(t *testing.T) {
			ctx, c, client := start(t)
			// A call to the service ends with its member, so the waiter keeps to the survivors.
			session := newSession(t, connect(t, followers(t, c)))
			holder, waiter := lockers[from](newSession(t, client)), lockers[to](session)
			require.NoError(t, holder.Lock(ctx))
			acquired := inBackground(func() error { return waiter.Lock(ctx) })
			awaitKeys(t, client, lockName, 2)

			clustertest.KillLeader(t, c)
			require.ErrorIs(t, concurrency.NewMutex(newSession(t, client), lockName).TryLock(ctx), concurrency.ErrLocked)
			require.Empty(t, acquired, "the waiter returned while the lock was held")

			require.NoError(t, holder.Unlock(ctx))
			require.NoError(t, receive(t, acquired))
			require.Equal(t, fmt.Sprintf("%s/%x", lockName, session.Lease()), waiter.Key())
			require.NoError(t, waiter.Unlock(ctx))
			require.Empty(t, contents(t, client, lockName))
		})
	}
}

func TestMutexesAndTheServiceExcludeEachOtherUnderContention(t *testing.T) {
	t.Parallel()
	const rounds = 10
	ctx, c, client := start(t)
	put(t, client, "tally", "")
	// The read and the write are separate, so two holders at once would lose a mark.
	mark := func(lock locker) error {
		if err := lock.Lock(ctx); err != nil {
			return err
		}
		tally, err := client.Get(ctx, "tally")
		if err != nil {
			return err
		}
		if _, err := client.Put(ctx, "tally", string(tally.Kvs[0].Value)+"|"); err != nil {
			return err
		}
		return lock.Unlock(ctx)
	}

	var contenders errgroup.Group
	for i := range c.Members {
		for _, newLocker := range lockers {
			lock := newLocker(newSession(t, connect(t, c.Members[i:i+1])))
			contenders.Go(func() (err error) {
				for round := 0; round < rounds && err == nil; round++ {
					err = mark(lock)
				}
				return err
			})
		}
	}
	require.NoError(t, contenders.Wait())
	require.Len(t, contents(t, client, "tally")["tally"], rounds*len(c.Members)*len(lockers))
}

func TestAWaiterWhoseLeaseIsRevokedNeverGetsTheLock(t *testing.T) {
	t.Parallel()
	ctx, _, client := start(t)
	for kind, newLocker := range lockers {
		t.Run(kind, func(t *testing.T) {
			holder, session := concurrency.NewMutex(newSession(t, client), lockName), newSession(t, client)
			require.NoError(t, holder.Lock(ctx))
			acquired := inBackground(func() error { return newLocker(session).Lock(ctx) })
			awaitKeys(t, client, lockName, 2)

			require.NoError(t, session.Close())
			require.NoError(t, holder.Unlock(ctx))
			require.ErrorContains(t, receive(t, acquired), concurrency.ErrSessionExpired.Error())
			require.Empty(t, contents(t, client, lockName))
		})
	}
}

func TestAWaiterWhoseLeaseExpiresNeverGetsTheLock(t *testing.T) {
	t.Parallel()
	ctx, _, client := start(t)
	holder := concurrency.NewMutex(newSession(t, client), lockName)
	require.NoError(t, holder.Lock(ctx))
	session, err := concurrency.NewSession(client, concurrency.WithTTL(4))
	require.NoError(t, err)
	acquired := inBackground(func() error { return newServiceLock(client, session.Lease()).Lock(ctx) })
	awaitKeys(t, client, lockName, 2)

	session.Orphan()
	awaitKeys(t, client, lockName, 1)
	require.NoError(t, holder.Unlock(ctx))
	require.ErrorContains(t, receive(t, acquired), concurrency.ErrSessionExpired.Error())
}

func TestAWaiterThatHangsUpLeavesTheQueue(t *testing.T) {
	t.Parallel()
	ctx, _, client := start(t)
	holder, waiter := lockers["mutex"](newSession(t, client)), lockers["service"](newSession(t, client))
	require.NoError(t, holder.Lock(ctx))
	waiting, hangUp := context.WithCancel(ctx)
	defer hangUp()
	acquired := inBackground(func() error { return waiter.Lock(waiting) })
	awaitKeys(t, client, lockName, 2)

	hangUp()
	require.Error(t, receive(t, acquired))
	awaitKeys(t, client, lockName, 1)
	require.Contains(t, contents(t, client, lockName), holder.Key())
}
