package main

import (
	"context"
	"fmt"
	"strings"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"quorate/tests/compat/cluster"
)

const (
	keyBytes   = 8
	valueBytes = 256
)

// A workload is what the load generator does, and what must be true before and after.
type workload interface {
	prepare(ctx context.Context, kv pb.KVClient) error
	arguments(requests int) []string
	// writes is how many keys, each written once, the store must hold afterwards.
	writes(requests int) int
}

// puts writes a new key each time, so that a lost write shows in the count.
type puts struct{}

func (puts) prepare(context.Context, pb.KVClient) error { return nil }

func (puts) arguments(requests int) []string {
	return strings.Fields(fmt.Sprintf("put --key-size=%d --val-size=%d --sequential-keys --key-space-size=%d", keyBytes, valueBytes, requests))
}

func (puts) writes(requests int) int { return requests }

// gets reads one key that exists.
type gets struct{ serializable bool }

var readKey = strings.Repeat("k", keyBytes)

func (gets) prepare(ctx context.Context, kv pb.KVClient) error {
	_, err := kv.Put(ctx, &pb.PutRequest{Key: []byte(readKey), Value: make([]byte, valueBytes)})
	return err
}

func (g gets) arguments(int) []string {
	if g.serializable {
		return []string{"range", readKey, "--consistency=s"}
	}
	return []string{"range", readKey, "--consistency=l"}
}

func (gets) writes(int) int { return 1 }

// readBack checks that a member holds every write, whole and applied exactly once.
func readBack(ctx context.Context, m *cluster.Member, writes int) error {
	all, err := pb.NewKVClient(m.Conn()).Range(ctx, &pb.RangeRequest{Key: []byte{0}, RangeEnd: []byte{0}})
	if err != nil {
		return err
	}
	if revision := all.GetHeader().GetRevision(); len(all.Kvs) != writes || revision != int64(writes)+1 {
		return fmt.Errorf("%s holds %d keys at revision %d after %d writes", m.Name, len(all.Kvs), revision, writes)
	}
	for _, kv := range all.Kvs {
		// The load generator draws one random value and writes it to every key.
		if len(kv.Key) != keyBytes || len(kv.Value) != valueBytes || string(kv.Value) != string(all.Kvs[0].Value) {
			return fmt.Errorf("%s holds something that was not written: %v", m.Name, kv)
		}
	}
	return nil
}
