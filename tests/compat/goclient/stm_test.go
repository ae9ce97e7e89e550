package goclient

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/client/v3/concurrency"
	"golang.org/x/sync/errgroup"

	"quorate/tests/compat/cluster/clustertest"
)

func TestConflictingSTMTransfersEachTakeEffectOnce(t *testing.T) {
	t.Parallel()
	const transfersPerLevel = 6
	levels := []concurrency.Isolation{concurrency.SerializableSnapshot, concurrency.Serializable, concurrency.RepeatableReads}
	ctx, c, client := start(t)
	coins := strings.Repeat("o", 2*transfersPerLevel*len(levels))
	put(t, client, "purse/from", coins)
	transfer := func(stm concurrency.STM) error {
		from, to := stm.Get("purse/from"), stm.Get("purse/to")
		rest, _ := strings.CutPrefix(from, "o")
		stm.Put("purse/from", rest)
		stm.Put("purse/to", to+"o")
		return nil
	}
	transferHalf := func() {
		var transfers errgroup.Group
		for _, level := range levels {
			for range transfersPerLevel {
				transfers.Go(func() error {
					_, err := concurrency.NewSTM(client, transfer, concurrency.WithIsolation(level), concurrency.WithAbortContext(ctx))
					return err
				})
			}
		}
		require.NoError(t, transfers.Wait())
	}

	transferHalf()
	clustertest.KillLeader(t, c)
	transferHalf()
	require.Equal(t, map[string]string{"purse/from": "", "purse/to": coins}, contents(t, client, "purse/"))
}
