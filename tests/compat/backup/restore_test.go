package backup

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"
	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/authpb"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"quorate/tests/compat/cluster"
	"quorate/tests/compat/cluster/clustertest"
	"quorate/tests/compat/migration/snapshot"
)

func TestARestoredDirectoryStartsWithTheLeasesUsersAndPasswordsOfItsMoment(t *testing.T) {
	t.Parallel()
	s, a := startSaving(t, nil)
	ctx, auth := clustertest.Context(t), pb.NewAuthClient(s.Members[0].Conn())
	setPassword := func(password string) {
		_, err := auth.UserChangePassword(ctx, &pb.AuthUserChangePasswordRequest{Name: "early", Password: password})
		require.NoError(t, err)
	}
	require.NoError(t, s.AddUser(ctx, "early", cluster.Prefix(authpb.Permission_READ, "app/")))
	require.NoError(t, s.EnableAuth(ctx))
	setPassword("then")
	kept, revoked := s.grant(), s.grant()
	s.putLeased("app/revoked", "v", revoked)
	s.revoke(revoked)
	moment := s.putLeased("app/kept", "v", kept)
	// These make no revision, and still come after the moment.
	setPassword("later")
	require.NoError(t, s.AddUser(ctx, "late"))
	s.grant()
	s.revoke(kept)
	a.awaitSaved(s.put("app/late", "v"))

	restored := a.restoreInto(prepare(t, 1, "", nil), toRevision(moment))
	conn := restored.Members[0].Conn()
	require.ErrorIs(t, restored.CatchUp(ctx), rpctypes.ErrGRPCUserEmpty)
	require.NoError(t, restored.LogInAsRoot(ctx))
	require.Equal(t, s.hashAt(moment), restored.hashAt(0))
	require.Equal(t, map[string]int64{"app/kept": kept}, restored.leasesOfKeys("app/"))
	leases, err := pb.NewLeaseClient(conn).LeaseLeases(ctx, &pb.LeaseLeasesRequest{})
	require.NoError(t, err)
	require.Len(t, leases.Leases, 1)
	lease, err := pb.NewLeaseClient(conn).LeaseTimeToLive(ctx, &pb.LeaseTimeToLiveRequest{ID: kept})
	require.NoError(t, err)
	require.EqualValues(t, longTTL, lease.GrantedTTL)

	users, err := pb.NewAuthClient(conn).UserList(ctx, &pb.AuthUserListRequest{})
	require.NoError(t, err)
	require.Equal(t, []string{"early", cluster.Root}, users.Users)
	for _, password := range []string{cluster.Password("early"), "later"} {
		_, err = cluster.LogIn(ctx, conn, "early", password)
		require.ErrorIs(t, err, rpctypes.ErrGRPCAuthFailed)
	}
	token, err := cluster.LogIn(ctx, conn, "early", "then")
	require.NoError(t, err)
	_, err = restored.kv().Range(cluster.WithToken(ctx, token), &pb.RangeRequest{Key: []byte("app/kept")})
	require.NoError(t, err)
	_, err = restored.kv().Put(cluster.WithToken(ctx, token), &pb.PutRequest{Key: []byte("app/kept")})
	require.ErrorIs(t, err, rpctypes.ErrGRPCPermissionDenied)

	restored.revoke(kept)
	require.Empty(t, restored.values("app/"))
}

func TestARestoreToATimeHasTheChangesUpToItAndNoOther(t *testing.T) {
	t.Parallel()
	before := timeBetweenWrites()
	s, a := startSaving(t, nil)
	moments := map[time.Time]hash{}
	for n := range 3 {
		live := s.hashAt(s.put("key", fmt.Sprint(n)))
		moments[timeBetweenWrites()] = live
	}
	last := s.put("key", "last")
	a.awaitSaved(last)

	for at, live := range moments {
		require.Equal(t, live, a.restoredHash(toTime(at)))
		require.Equal(t, live, a.restoredHash("--to-time="+at.Local().Format("2006-01-02 15:04:05.000")))
	}
	require.Equal(t, s.hashAt(last), a.restoredHash())
	for _, outside := range []string{toTime(before), "--to-time=10m ago", toRevision(last + 1)} {
		require.Regexp(t, fmt.Sprintf(`from revision 1 \(.*\) to revision %d `, last), a.refusesRestore(outside))
	}
}

func TestARestoreToATimeAgoHasTheLastWriteOfAnIdleCluster(t *testing.T) {
	t.Parallel()
	s, a := startSaving(t, nil)
	live, written := s.hashAt(s.put("key", "v")), time.Now()
	a.awaitSpan("goes on past the write", func(s span) bool { return s.ToTime.After(written.Add(time.Second)) })
	// However late the command starts, the time is after the write. It may not be saved yet.
	file := filepath.Join(t.TempDir(), "moment.db")
	clustertest.Await(t, func(ctx context.Context) error {
		_, err := snapshot.Run(snapshot.Command(ctx, s.Members[0].Program, "snapshot", "restore", a.url, "--to-time=1s ago", "--to-file", file))
		return err
	})
	require.Equal(t, live, hashOfFile(t, file))
}

func TestEtcdRestoresADecompressedFullBackupAndARestoredFile(t *testing.T) {
	t.Parallel()
	s, a := startSaving(t, oftenFull)
	lease := s.grant()
	s.put("app/a", "1")
	s.compact(s.put("app/a", "2"))
	last := s.putLeased("app/b", "3", lease)
	var full object
	clustertest.Await(t, func(context.Context) error {
		fulls := a.fulls()
		if full = fulls[len(fulls)-1]; full.revision(t) < last {
			return fmt.Errorf("the newest full backup is %s", full.name())
		}
		return nil
	})
	compressed, err := os.ReadFile(string(full))
	require.NoError(t, err)
	decoder, err := zstd.NewReader(nil)
	require.NoError(t, err)
	defer decoder.Close()
	plain, err := decoder.DecodeAll(compressed, nil)
	require.NoError(t, err)
	decompressed := filepath.Join(t.TempDir(), "full.db")
	require.NoError(t, os.WriteFile(decompressed, plain, 0o600))

	programs := clustertest.Programs(t)
	for _, file := range []string{decompressed, a.restoreFile(toRevision(last))} {
		etcd := server{clustertest.Prepare(t, cluster.Config{Program: programs.Etcd, Size: 1}), t}
		require.NoError(t, snapshot.Restore(t.Context(), programs, etcd.Cluster, file))
		require.Equal(t, s.hashAt(last), etcd.hashAt(0))
		etcd.revoke(lease)
		require.Equal(t, map[string]string{"app/a": "2"}, etcd.values("app/"))
	}
}

func TestVerifyShowsTheLatestRevisionAndItsHash(t *testing.T) {
	t.Parallel()
	s, a := startSaving(t, nil)
	s.compact(s.put("key", "1"))
	live := s.hashAt(s.put("key", "2"))
	a.awaitSaved(live.HashRevision)

	var verified struct {
		Revision int64
		Hash     uint32
	}
	require.NoError(t, json.Unmarshal([]byte(quorate(t, "backup", "verify", a.url, "-w", "json").succeeds()), &verified))
	require.Equal(t, live.HashRevision, verified.Revision)
	require.Equal(t, live.Hash, verified.Hash)
	require.Contains(t, quorate(t, "backup", "verify", newDirectory(t).url).fails(), "holds no continuous backup")
}

func TestAStandbysBackupRestoresTheMomentsOfItsSource(t *testing.T) {
	t.Parallel()
	source, a := startEtcd(t), newDirectory(t)
	seeded := source.put("app/seeded", "v")
	prepare(t, 1, a.url, cluster.Settings{"standby-of": cluster.Endpoints(source.Members...)}).started()
	a.awaitSaved(seeded)
	lease := source.grant()
	moments := []hash{source.hashAt(source.putLeased("app/leased", "v", lease)), source.hashAt(source.deletePrefix("app/seeded"))}
	last := source.put("app/last", "v")
	a.awaitSaved(last)
	a.requireRestores(moments...)

	restored := a.restoreInto(prepare(t, 1, "", nil))
	require.Equal(t, source.hashAt(last), restored.hashAt(0))
	require.Equal(t, map[string]int64{"app/last": 0, "app/leased": lease}, restored.leasesOfKeys("app/"))
	require.Equal(t, last+1, restored.put("app/own", "v"))
	require.Equal(t, last, source.revision())
}
