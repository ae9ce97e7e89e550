package main

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	random "math/rand/v2"
	"net/http"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/concurrency"

	"quorate/tests/compat/cluster"
	"quorate/tests/compat/migration/snapshot"
)

// unusualRows look for whatever etcd does better.
func unusualRows(scaled func(float64) int) []row {
	const roundTrip, syncDelay = 20 * time.Millisecond, 10 * time.Millisecond
	lone := func(w workload) experiment { return toEveryMember{traffic{w, unguarded{}, 1, 1, 200}} }
	busy := func(w workload, requests float64) traffic {
		return traffic{w, unguarded{}, 100, 1000, scaled(requests)}
	}
	all := func(request *pb.RangeRequest) *pb.RangeRequest {
		request.Key, request.RangeEnd = snapshot.Key(0), snapshot.Key(rangeKeys)
		return request
	}
	ranges := func(requests int, r rangeOfAll) clientLoad { return clientLoad{1, 1, 1, requests, r.begin} }
	rows := []row{
		// These two use one member. Through all three, one of etcd's falls so far behind that its puts time out.
		{name: "put of 1 MB, 8 clients", experiment: clientLoad{members, 1, 8, scaled(200), txnsOf(1, 1_000_000)}},
		{name: "put of 64 KB, 64 clients", experiment: clientLoad{members, 1, 64, scaled(3_000), txnsOf(1, 64_000)}},
		{name: "get of 1 MB, 8 clients, one member", experiment: clientLoad{1, 8, 8, scaled(1_500), randomGets(200, 1_000_000)}},
		{name: "get among 500,000 keys, 100 clients, one member", experiment: clientLoad{1, 10, 100, scaled(40_000), randomGets(500_000, valueBytes)}},
		{name: "txn of 128 puts, 32 clients", experiment: clientLoad{members, 8, 32, scaled(1_500), txnsOf(128, valueBytes)}},
		{name: "count of 100,000 keys", experiment: ranges(400, rangeOfAll{request: all(&pb.RangeRequest{CountOnly: true})})},
		{name: "first of 100,000 keys", experiment: ranges(400, rangeOfAll{request: all(&pb.RangeRequest{Limit: 1}), rows: 1})},
		{name: "names of 100,000 keys", experiment: ranges(20, rangeOfAll{request: all(&pb.RangeRequest{KeysOnly: true}), rows: rangeKeys})},
		{name: "100 newest of 100,000 keys", experiment: ranges(20, rangeOfAll{request: all(&pb.RangeRequest{Limit: 100, SortTarget: pb.RangeRequest_MOD, SortOrder: pb.RangeRequest_DESCEND}), rows: 100})},
		{name: "100,000 keys sorted by value", experiment: ranges(5, rangeOfAll{request: all(&pb.RangeRequest{SortTarget: pb.RangeRequest_VALUE, SortOrder: pb.RangeRequest_ASCEND}), rows: rangeKeys})},
		{name: "range over 100,000 tombstones", experiment: ranges(400, rangeOfAll{request: all(&pb.RangeRequest{}), isDeleted: true})},
		{name: "put under 10,000 watch streams", experiment: clientLoad{members, 100, 100, 20_000, smallStreams}},
		{name: "watch opened and closed, 100 clients", experiment: clientLoad{members, 10, 100, scaled(20_000), shortWatches}},
		{name: "lease granted, used and revoked, 100 clients", experiment: clientLoad{members, 10, 100, scaled(5_000), shortLeases}},
		{name: "one lock, 20 clients", experiment: clientLoad{members, 20, 20, scaled(500), oneLock}},
		{name: "JSON put and get, 100 clients", experiment: clientLoad{members, 1, 100, scaled(5_000), jsonPutsAndGets}},
		{name: "JSON page of 500 keys of 1 KB, one member", experiment: clientLoad{1, 1, 1, scaled(200), jsonPages}},
		{name: "a second of idleness", experiment: clientLoad{members, 1, 1, 5, idleSeconds}},
		{name: "five members, put, 1,000 clients", experiment: onFiveMembers{busy(puts{}, 20_000)}},
		{name: "five members, linearizable get, 1,000 clients", experiment: onFiveMembers{busy(gets{}, 30_000)}},
		{name: "20 ms between members, put, 1 client", experiment: farApart{lone(puts{}), roundTrip}},
		{name: "20 ms between members, linearizable get, 1 client", experiment: farApart{lone(gets{}), roundTrip}},
		{name: "20 ms between members, put, 1,000 clients", experiment: farApart{busy(puts{}, 20_000), roundTrip}},
		{name: "10 ms for each sync, put, 1 client", experiment: onSlowDisks{lone(puts{}), syncDelay}},
		{name: "10 ms for each sync, put, 1,000 clients", experiment: onSlowDisks{busy(puts{}, 20_000), syncDelay}},
	}
	for i := range rows {
		rows[i].name = "unusual: " + rows[i].name
	}
	return rows
}

func hasCount(ctx context.Context, keys int) func(*cluster.Member) error {
	return func(m *cluster.Member) error {
		all, err := pb.NewKVClient(m.Conn()).Range(ctx, &pb.RangeRequest{Key: []byte{0}, RangeEnd: []byte{0}, CountOnly: true})
		if err == nil && all.Count != int64(keys) {
			err = fmt.Errorf("%s has %d keys in the place of %d", m.Name, all.Count, keys)
		}
		return err
	}
}

// txnsOf writes new keys, in no order.
func txnsOf(puts, bytes int) func(context.Context, *loadTarget) (script, error) {
	return func(ctx context.Context, s *loadTarget) (script, error) {
		value, order := make([]byte, bytes), random.Perm(s.requests*puts)
		_, err := rand.Read(value)
		return script{verify: hasCount(ctx, len(order)), request: func(client, n int) error {
			var ops []clientv3.Op
			for _, key := range order[n*puts:][:puts] {
				ops = append(ops, clientv3.OpPut(string(snapshot.Key(key)), string(value)))
			}
			_, err := s.connection(client).Txn(ctx).Then(ops...).Commit()
			return err
		}}, err
	}
}

func randomGets(keys, bytes int) func(context.Context, *loadTarget) (script, error) {
	return func(ctx context.Context, s *loadTarget) (script, error) {
		return script{request: func(client, _ int) error {
			reply, err := s.connection(client).Get(ctx, string(snapshot.Key(random.IntN(keys))))
			if err == nil && (len(reply.Kvs) != 1 || len(reply.Kvs[0].Value) != bytes) {
				err = errors.New("a value is missing")
			}
			return err
		}}, restore(ctx, s.programs, s.cluster.Members[0], snapshot.Synthetic{Keys: keys, Versions: 1, ValueBytes: bytes})
	}
}

const rangeKeys = 100_000

// rangeOfAll makes a put before each range, so that none gains from the one before.
type rangeOfAll struct {
	request   *pb.RangeRequest
	rows      int
	isDeleted bool
}

func (r rangeOfAll) begin(ctx context.Context, s *loadTarget) (script, error) {
	m, count := s.cluster.Members[0], int64(rangeKeys)
	if err := restore(ctx, s.programs, m, snapshot.Synthetic{Keys: rangeKeys, Versions: 1, ValueBytes: 1000}); err != nil {
		return script{}, err
	}
	kv := pb.NewKVClient(m.Conn())
	if r.isDeleted {
		if _, err := kv.DeleteRange(ctx, &pb.DeleteRangeRequest{Key: r.request.Key, RangeEnd: r.request.RangeEnd}); err != nil {
			return script{}, err
		}
		count = 0
		time.Sleep(commitDelay)
	}
	return script{request: func(_, _ int) error {
		_, putErr := kv.Put(ctx, &pb.PutRequest{Key: []byte("other")})
		reply, err := kv.Range(ctx, r.request)
		if err == nil && (reply.Count != count || len(reply.Kvs) != r.rows) {
			err = fmt.Errorf("got %d rows and a count of %d", len(reply.Kvs), reply.Count)
		}
		return errors.Join(putErr, err)
	}}, nil
}

func openWatch(ctx context.Context, client *clientv3.Client, key []byte) (pb.Watch_WatchClient, error) {
	stream, err := pb.NewWatchClient(client.ActiveConnection()).Watch(ctx)
	if err != nil {
		return nil, err
	}
	sent := stream.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{CreateRequest: &pb.WatchCreateRequest{Key: key}}})
	_, err = stream.Recv()
	return stream, errors.Join(sent, err)
}

// smallStreams has a stream for each key, and each put waits for its event.
func smallStreams(ctx context.Context, s *loadTarget) (script, error) {
	streams := make([]pb.Watch_WatchClient, 10_000)
	_, err := inParallel(s.connections, len(streams), func(_, n int) (err error) {
		streams[n], err = openWatch(ctx, s.connection(n), snapshot.Key(n))
		return err
	})
	eachClient, turns := len(streams)/s.clients, make([]int, s.clients)
	return script{request: func(client, _ int) error {
		turns[client]++
		n := client*eachClient + turns[client]%eachClient
		put, err := s.connection(client).Put(ctx, string(snapshot.Key(n)), "value")
		if err != nil {
			return err
		}
		response, err := streams[n].Recv()
		if err == nil && (len(response.Events) != 1 || response.Events[0].Kv.ModRevision != put.Header.Revision) {
			err = fmt.Errorf("got %v after revision %d", response, put.Header.Revision)
		}
		return err
	}}, err
}

func shortWatches(ctx context.Context, s *loadTarget) (script, error) {
	return script{request: func(client, n int) error {
		ctx, hangUp := context.WithCancel(ctx)
		defer hangUp()
		_, err := openWatch(ctx, s.connection(client), snapshot.Key(n))
		return err
	}}, nil
}

func shortLeases(ctx context.Context, s *loadTarget) (script, error) {
	return script{verify: hasCount(ctx, 0), request: func(client, n int) error {
		lease, err := s.connection(client).Grant(ctx, 60)
		if err != nil {
			return err
		}
		_, putErr := s.connection(client).Put(ctx, fmt.Sprint(n), "", clientv3.WithLease(lease.ID))
		_, err = s.connection(client).Revoke(ctx, lease.ID)
		return errors.Join(putErr, err)
	}}, nil
}

func oneLock(ctx context.Context, s *loadTarget) (script, error) {
	locks := make([]*concurrency.Mutex, s.clients)
	_, err := inParallel(s.clients, s.clients, func(_, n int) error {
		session, err := concurrency.NewSession(s.connection(n), concurrency.WithContext(ctx))
		locks[n] = concurrency.NewMutex(session, "lock")
		return err
	})
	return script{verify: hasCount(ctx, 0), request: func(client, _ int) error {
		return errors.Join(locks[client].Lock(ctx), locks[client].Unlock(ctx))
	}}, err
}

// postJSON wants an answer of at least so many bytes.
func postJSON(client *http.Client, url string, request map[string]any, bytesMin int64) error {
	body, err := json.Marshal(request)
	if err != nil {
		return err
	}
	response, err := client.Post(url, "application/json", bytes.NewReader(body))
	if err != nil {
		return err
	}
	defer response.Body.Close()
	length, err := io.Copy(io.Discard, response.Body)
	if err == nil && (response.StatusCode != http.StatusOK || length < bytesMin) {
		err = fmt.Errorf("%s answered %s, with %d bytes", url, response.Status, length)
	}
	return err
}

func jsonPutsAndGets(ctx context.Context, s *loadTarget) (script, error) {
	web, urls := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: s.clients}}, cluster.ClientURLs(s.cluster.Members...)
	return script{verify: hasCount(ctx, s.requests), request: func(client, n int) error {
		url, key := urls[client%len(urls)], snapshot.Key(n)
		return errors.Join(
			postJSON(web, url+"/v3/kv/put", map[string]any{"key": key, "value": make([]byte, valueBytes)}, 0),
			postJSON(web, url+"/v3/kv/range", map[string]any{"key": key}, valueBytes))
	}}, nil
}

func jsonPages(ctx context.Context, s *loadTarget) (script, error) {
	const keys, bytes = 500, 1000
	web, m := &http.Client{Transport: &http.Transport{}}, s.cluster.Members[0]
	return script{request: func(_, _ int) error {
		return postJSON(web, m.ClientURL()+"/v3/kv/range", map[string]any{"key": snapshot.Key(0), "range_end": snapshot.Key(keys)}, keys*bytes)
	}}, restore(ctx, s.programs, m, snapshot.Synthetic{Keys: keys, Versions: 1, ValueBytes: bytes})
}

func idleSeconds(context.Context, *loadTarget) (script, error) {
	return script{request: func(_, _ int) error {
		time.Sleep(time.Second)
		return nil
	}}, nil
}
