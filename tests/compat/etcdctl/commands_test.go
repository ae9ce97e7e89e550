package etcdctl

import (
	"fmt"
	"regexp"
	"strings"
	"testing"
)

func TestGetReadsWhatWasPutThroughAnyMember(t *testing.T) {
	t.Parallel()
	c, ctl := startCluster(t)
	ctl.on(c.Members[0]).expect("put fruit/b banana", "OK")
	ctl.on(c.Members[1]).expect("put fruit/c cherry", "OK")
	ctl.on(c.Members[2]).expect("put fruit/a damson", "OK")
	ctl.expect("put fruit/b apple --prev-kv", "OK fruit/b banana")

	for _, m := range c.Members {
		ctl.on(m).expect("get fruit/b", "fruit/b apple")
		ctl.on(m).expect("get fruit/b --consistency=s", "fruit/b apple")
	}
	ctl.expect("get fruit/b --rev=2", "fruit/b banana")
	ctl.expect("get fruit/ --prefix", "fruit/a damson fruit/b apple fruit/c cherry")
	ctl.expect("get fruit/ --prefix --stream", "fruit/a damson fruit/b apple fruit/c cherry")
	ctl.expect("get fruit/ --prefix --keys-only --limit=2", "fruit/a fruit/b")
	ctl.expect("get fruit/ --prefix --print-value-only --sort-by=VALUE", "apple cherry damson")
	ctl.expect("get fruit/ --prefix --keys-only --sort-by=MODIFY --order=DESCEND --limit=2", "fruit/b fruit/a")

	ctl.expect("del fruit/a --prev-kv", "1 fruit/a damson")
	ctl.expect("del fruit/ --prefix", "2")
	ctl.expect("get fruit/ --prefix", "")
}

func TestTxnTakesTheBranchThatItsComparesChoose(t *testing.T) {
	t.Parallel()
	_, ctl := startCluster(t)
	claim := ctl.withInput("create(\"owner\") = \"0\"\n\nput owner me\n\nget owner\n\n")
	claim.expect("txn", "SUCCESS OK")
	claim.expect("txn", "FAILURE owner me")
}

func TestCompactionDropsOlderRevisionsOnly(t *testing.T) {
	t.Parallel()
	_, ctl := startCluster(t)
	for _, value := range []string{"two", "three", "four"} {
		ctl.expect("put key "+value, "OK")
	}
	ctl.expect("compaction 3 --physical", "compacted revision 3")
	ctl.expect("get key --rev=3", "key three")
	ctl.expectError("get key --rev=2", "required revision has been compacted")
	ctl.expectError("watch key --rev=2", "required revision has been compacted")
	ctl.expectError("compaction 9", "required revision is a future revision")
}

func TestWatchReplaysHistoryAndThenFollowsChanges(t *testing.T) {
	t.Parallel()
	c, ctl := startCluster(t)
	ctl.expect("put job/1 queued", "OK")

	watch := ctl.on(c.Members[0]).start("watch job/ --prefix --rev=2 --prev-kv")
	watch.Expect("PUT", "job/1", "queued")
	ctl.on(c.Members[1]).expect("put unrelated value", "OK")
	ctl.on(c.Members[1]).expect("put job/1 done", "OK")
	watch.Expect("PUT", "job/1", "queued", "job/1", "done")
	ctl.on(c.Members[2]).expect("del job/1", "1")
	watch.Expect("DELETE", "job/1", "done", "job/1")
}

func TestALeaseIsServedByEveryMemberAndTakesItsKeysWithIt(t *testing.T) {
	t.Parallel()
	c, ctl := startCluster(t)
	var grant struct{ ID int64 }
	ctl.decode("lease grant 600", &grant)
	id := fmt.Sprintf("%016x", grant.ID)
	ctl.expect("put session alive --lease="+id, "OK")
	ctl.catchUp()

	timeToLive := regexp.MustCompile(`granted with TTL\(600s\), remaining\((5\d\d|600)s\), attached keys\(\[session\]\)`)
	for _, m := range c.Members {
		ctl.on(m).expect("lease keep-alive --once "+id, "lease "+id+" keepalived with TTL(600)")
		ctl.on(m).expect("lease list", "found 1 leases "+id)
		if output := ctl.on(m).run("lease timetolive --keys " + id); !timeToLive.MatchString(output) {
			t.Errorf("%s printed %q, want a match for %v", m.Name, output, timeToLive)
		}
	}

	ctl.expect("lease revoke "+id, "lease "+id+" revoked")
	ctl.catchUp()
	ctl.expect("get session", "")
	ctl.expect("lease timetolive "+id, "lease "+id+" already expired")
	ctl.expectError("lease revoke "+id, "requested lease not found")
}

func TestTheMembersReportOneHealthyCluster(t *testing.T) {
	t.Parallel()
	c, ctl := startCluster(t)
	ctl.expect("put key value", "OK")
	ctl.catchUp()

	members := ctl.run("member list")
	for _, m := range c.Members {
		if want := fmt.Sprintf("started, %s, %s, %s, false\n", m.Name, m.PeerURL(), m.ClientURL()); !strings.Contains(members, want) {
			t.Errorf("member list lacks %q:\n%s", want, members)
		}
	}

	var statuses []struct {
		Status struct {
			Header struct {
				MemberID uint64 `json:"member_id"`
			}
			Leader  uint64
			Version string
		}
	}
	ctl.decode("endpoint status", &statuses)
	leaders := 0
	for _, endpoint := range statuses {
		if endpoint.Status.Leader == endpoint.Status.Header.MemberID {
			leaders++
		}
		if endpoint.Status.Leader != statuses[0].Status.Leader || !strings.HasPrefix(endpoint.Status.Version, "3.7.") {
			t.Errorf("want one leader and version 3.7 everywhere, got %+v", statuses)
		}
	}
	if len(statuses) != 3 || leaders != 1 {
		t.Errorf("want three members and one leader, got %+v", statuses)
	}

	if health := ctl.run("endpoint health --cluster --write-out=json"); strings.Count(health, `"health":true`) != 3 {
		t.Errorf("want three healthy members, got %s", health)
	}
	ctl.expectEqualHashes()
	ctl.expect("alarm list", "")
}
