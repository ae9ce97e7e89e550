package snapshot

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"

	"go.etcd.io/bbolt"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/protobuf/proto"
)

// bbolt holds a transaction in memory until it commits.
const transactionBytes = 32 << 20

// A Synthetic history puts every key in turn, and does that Versions times. Writing its snapshot
// directly is many times faster than sending it to a server.
type Synthetic struct {
	Keys, Versions, ValueBytes int
}

// Key names one of a Synthetic history's keys, counting from zero.
func Key(n int) []byte { return fmt.Appendf(nil, "synthetic/%010d", n) }

// Revision is the one in which a key got a version, counting from one.
func (s Synthetic) Revision(key, version int) int64 { return int64(2 + (version-1)*s.Keys + key) }

// Write makes a file like that of `etcdctl snapshot save`.
func (s Synthetic) Write(ctx context.Context, file string) error {
	db, err := bbolt.Open(file, 0o600, &bbolt.Options{NoSync: true, NoGrowSync: true})
	if err != nil {
		return err
	}
	if err := errors.Join(s.fill(ctx, db), db.Close()); err != nil {
		return err
	}
	return appendHash(file)
}

func (s Synthetic) fill(ctx context.Context, db *bbolt.DB) error {
	err := db.Update(createBuckets)
	random := rand.NewChaCha8([32]byte{})
	rows, batch := s.Keys*s.Versions, max(1, transactionBytes/(s.ValueBytes+100))
	for first := 0; first < rows && err == nil; first += batch {
		err = db.Update(func(tx *bbolt.Tx) error {
			bucket := tx.Bucket([]byte("key"))
			bucket.FillPercent = 1
			for row := first; row < min(rows, first+batch); row++ {
				if err := s.put(bucket, row%s.Keys, 1+row/s.Keys, random); err != nil {
					return err
				}
			}
			return ctx.Err()
		})
	}
	return err
}

func (s Synthetic) put(bucket *bbolt.Bucket, key, version int, random *rand.ChaCha8) error {
	kv := &mvccpb.KeyValue{
		Key: Key(key), Value: make([]byte, s.ValueBytes),
		CreateRevision: s.Revision(key, 1), ModRevision: s.Revision(key, version), Version: int64(version),
	}
	_, _ = random.Read(kv.Value) // It never fails.
	record, err := proto.Marshal(kv)
	if err != nil {
		return err
	}
	// A row's name is its revision, an underscore, and its place within the revision.
	name := append(binary.BigEndian.AppendUint64(nil, uint64(kv.ModRevision)), '_')
	return bucket.Put(binary.BigEndian.AppendUint64(name, 0), record)
}

func createBuckets(tx *bbolt.Tx) error {
	for _, name := range []string{"alarm", "auth", "authRoles", "authUsers", "cluster", "key", "lease", "members", "members_removed", "meta"} {
		if _, err := tx.CreateBucket([]byte(name)); err != nil {
			return err
		}
	}
	return tx.Bucket([]byte("meta")).Put([]byte("storageVersion"), []byte("3.7.0"))
}

func appendHash(path string) error {
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	hash := sha256.New()
	if _, err = io.Copy(hash, file); err == nil {
		_, err = file.Write(hash.Sum(nil))
	}
	return errors.Join(err, file.Close())
}
