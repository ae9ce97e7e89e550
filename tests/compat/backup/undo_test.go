package backup

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/authpb"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"quorate/tests/compat/cluster"
	"quorate/tests/compat/cluster/clustertest"
)

func (s server) undo(prefix string, flags ...string) command {
	return quorate(s.t, slices.Concat([]string{"undo", "--prefix", prefix}, connection(cluster.Endpoints(s.Members...)), flags)...)
}

var (
	beforeMistake = map[string]string{"app/changed": "old", "app/deleted": "old", "app/same": "old"}
	afterMistake  = map[string]string{"app/changed": "new", "app/created": "new", "app/same": "old"}
)

const mistakeListed = "change  app/changed\ndelete  app/created\ncreate  app/deleted\n"

// fill returns the revision that has the values of beforeMistake.
func (s server) fill() (revision int64) {
	for key, value := range beforeMistake {
		revision = s.put(key, value)
	}
	return revision
}

func (s server) makeMistake() (revision int64) {
	s.put("app/changed", "new")
	s.put("app/created", "new")
	return s.deletePrefix("app/deleted")
}

func TestUndoPutsAPrefixBackByWritesThatAWatcherSees(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(*testing.T) server{"Quorate": start, "etcd": startEtcd} {
		t.Run(name, func(t *testing.T) {
			s := start(t)
			moment := s.fill()
			s.makeMistake()
			// These are the keys just before and just after the prefix.
			s.put("app", "new")
			now := s.put("app0", "new")
			watch, err := pb.NewWatchClient(s.Members[0].Conn()).Watch(clustertest.Context(t))
			require.NoError(t, err)
			everything := &pb.WatchCreateRequest{Key: []byte{0}, RangeEnd: []byte{0}, StartRevision: now + 1}
			require.NoError(t, watch.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{CreateRequest: everything}}))

			output := s.undo("app/", toRevision(moment), "--yes").succeeds()
			require.Contains(t, output, mistakeListed)
			require.Equal(t, beforeMistake, s.values("app/"))
			require.Equal(t, now+1, s.revision())
			var events []string
			for len(events) == 0 {
				reply, err := watch.Recv()
				require.NoError(t, err)
				for _, event := range reply.Events {
					events = append(events, fmt.Sprintf("%v %s=%s", event.Type, event.Kv.Key, event.Kv.Value))
				}
			}
			require.Equal(t, []string{"PUT app/changed=old", "DELETE app/created=", "PUT app/deleted=old"}, events)

			require.Contains(t, s.undo("app/", toRevision(moment), "--yes").succeeds(), "nothing to put back")
			require.Equal(t, now+1, s.revision())
			require.Contains(t, output, fmt.Sprintf("undo to revision %d.", now))
			s.undo("app/", toRevision(now), "--yes").succeeds()
			require.Equal(t, afterMistake, s.values("app/"))
		})
	}
}

func TestUndoChangesNothingInADryRunWithoutATerminalOrForAFutureRevision(t *testing.T) {
	t.Parallel()
	s := start(t)
	moment, now := s.fill(), s.makeMistake()
	summary := fmt.Sprintf("Back to revision %d: 1 to create, 1 to change, 1 to delete.\n", moment)
	require.Equal(t, mistakeListed+summary, s.undo("app/", toRevision(moment), "--dry-run").succeeds())
	require.Contains(t, s.undo("app/", toRevision(moment)).fails(), "give --yes or --dry-run")
	require.Contains(t, s.undo("app/", toRevision(now+1), "--yes").fails(), fmt.Sprint("only at revision ", now))
	require.Equal(t, now, s.revision())
}

func TestUndoToATimeTakesBackTheChangesAfterIt(t *testing.T) {
	t.Parallel()
	s := start(t)
	s.fill()
	at := timeBetweenWrites()
	s.makeMistake()
	s.undo("app/", toTime(at), "--yes").succeeds()
	require.Equal(t, beforeMistake, s.values("app/"))
}

func TestUndoToATimeAsksForARevisionAgainstEtcd(t *testing.T) {
	t.Parallel()
	s := startEtcd(t)
	s.fill()
	at := timeBetweenWrites()
	now := s.makeMistake()
	require.Contains(t, s.undo("app/", toTime(at), "--yes").fails(), "give --to-revision")
	require.Equal(t, now, s.revision())
}

func TestUndoKeepsLiveLeasesAndPutsBackKeysOfLostOnesOnlyOnRequest(t *testing.T) {
	t.Parallel()
	s := start(t)
	live, lost := s.grant(), s.grant()
	s.putLeased("app/live", "v", live)
	moment := s.putLeased("app/lost", "v", lost)
	s.deletePrefix("app/")
	s.revoke(lost)

	output := s.undo("app/", toRevision(moment), "--yes").succeeds()
	require.Contains(t, output, "skip    app/lost\n")
	require.Contains(t, output, "--without-lost-leases")
	require.Equal(t, map[string]int64{"app/live": live}, s.leasesOfKeys("app/"))

	require.Contains(t, s.undo("app/", toRevision(moment), "--yes", "--without-lost-leases").succeeds(), "will not expire")
	require.Equal(t, map[string]int64{"app/live": live, "app/lost": 0}, s.leasesOfKeys("app/"))
	require.Equal(t, map[string]string{"app/live": "v", "app/lost": "v"}, s.values("app/"))
}

func TestUndoReachesPastACompactionOnlyFromABackup(t *testing.T) {
	t.Parallel()
	s, a := startSaving(t, nil)
	revision := s.fill()
	for _, moment := range []string{toRevision(revision), toTime(timeBetweenWrites())} {
		now := s.makeMistake()
		s.compact(now)
		a.awaitSaved(now)
		require.Regexp(t, "compacted.*--from URL", s.undo("app/", moment, "--yes").fails())
		require.Equal(t, now, s.revision())

		require.Contains(t, s.undo("app/", moment, "--yes", "--from="+a.url).succeeds(), mistakeListed)
		require.Equal(t, beforeMistake, s.values("app/"))
	}
}

func TestUndoNeedsTheRightsToItsPrefixAndNoOthers(t *testing.T) {
	t.Parallel()
	s, ctx := start(t), clustertest.Context(t)
	require.NoError(t, s.AddUser(ctx, "owner", cluster.Prefix(authpb.Permission_READWRITE, "app/")))
	require.NoError(t, s.AddUser(ctx, "reader", cluster.Prefix(authpb.Permission_READ, "app/")))
	require.NoError(t, s.EnableAuth(ctx))
	as := func(user string) string { return "--user=" + user + ":" + cluster.Password(user) }
	s.putLeased("app/deleted-with-a-lease", "v", s.grant())
	revision := s.fill()
	want, at := s.values("app/"), timeBetweenWrites()

	for _, moment := range []string{toRevision(revision), toTime(at)} {
		s.makeMistake()
		now := s.revision()
		require.Contains(t, s.undo("app/", moment, "--yes", as("reader")).fails(), "permission denied")
		require.Contains(t, s.undo("", moment, "--yes", as("owner")).fails(), "permission denied")
		require.Equal(t, now, s.revision())
		s.undo("app/", moment, "--yes", as("owner")).succeeds()
		require.Equal(t, want, s.values("app/"))
	}
}

func TestUndoRefusesAnotherClustersBackupAndATimeBeforeTheFirstWriteUnlessTold(t *testing.T) {
	t.Parallel()
	other, a := startSaving(t, cluster.Settings{"initial-cluster-token": "other"})
	history := a.awaitSaved(other.fill())[0].History
	s, tooEarly := start(t), timeBetweenWrites()
	now := s.put("app/own", "v")
	from := []string{"--from=" + a.url, toRevision(other.revision()), "--yes"}

	require.Contains(t, s.undo("app/", from...).fails(), "of another cluster")
	require.Contains(t, s.undo("app/", toTime(tooEarly), "--yes").fails(), "before the cluster's first write")
	require.Contains(t, quorate(t, "snapshot", "restore", a.url, "--to-file", a.restoreFile()).fails(), "exists already")
	require.Equal(t, now, s.revision())
	s.undo("app/", append(from, "--history="+history)...).succeeds()
	require.Equal(t, beforeMistake, s.values("app/"))
}

func TestUndoNamesAKeyWhoseLeaseReachesOutsideItsRightsAndPutsBackTheRest(t *testing.T) {
	t.Parallel()
	s, ctx := start(t), clustertest.Context(t)
	require.NoError(t, s.AddUser(ctx, "owner", cluster.Prefix(authpb.Permission_READWRITE, "app/")))
	require.NoError(t, s.EnableAuth(ctx))
	shared := s.grant()
	s.putLeased("app/leased", "v", shared)
	s.putLeased("elsewhere", "v", shared)
	revision := s.fill()
	s.deletePrefix("app/")
	complaint := s.undo("app/", toRevision(revision), "--yes", "--user=owner:"+cluster.Password("owner")).fails()
	require.Contains(t, complaint, "another key of its lease: app/leased")
	require.Equal(t, beforeMistake, s.values("app/"))
}
