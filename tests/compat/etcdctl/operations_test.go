package etcdctl

import (
	"fmt"
	"strings"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"quorate/tests/compat/cluster/clustertest"
)

func TestMakeMirrorCopiesAPrefixAndThenFollowsIt(t *testing.T) {
	t.Parallel()
	c, source := startCluster(t)
	_, destination := startCluster(t)
	source.expect("put from/old 1", "OK")
	source.expect("put elsewhere 2", "OK")
	source.start("make-mirror --prefix=from/ --dest-prefix=to/ " + destination.members[0].ClientURL())
	destination.awaitKeys("to/old", 1)

	clustertest.KillLeader(t, c)
	source = source.on(c.Running()...)
	source.expect("del from/old", "1")
	source.expect("put from/new 3", "OK")
	destination.awaitKeys("to/new", 1)
	destination.expect("get a --from-key", "to/new 3")
}

func TestAlarmDisarmLetsWritesThroughAgain(t *testing.T) {
	t.Parallel()
	c, ctl := startCluster(t)
	maintenance := pb.NewMaintenanceClient(c.Members[0].Conn())
	status, err := maintenance.Status(t.Context(), &pb.StatusRequest{})
	if err != nil {
		t.Fatal(err)
	}
	raise := &pb.AlarmRequest{Action: pb.AlarmRequest_ACTIVATE, Alarm: pb.AlarmType_NOSPACE, MemberID: status.Header.MemberId}
	if _, err := maintenance.Alarm(t.Context(), raise); err != nil {
		t.Fatal(err)
	}

	alarm := fmt.Sprintf("memberID:%d alarm:NOSPACE", raise.MemberID)
	ctl.expect("alarm list", alarm)
	ctl.expectError("put key value", "database space exceeded")
	ctl.expect("alarm disarm", alarm)
	ctl.expect("alarm list", "")
	ctl.expect("put key value", "OK")
}

func TestVersionNamesTheAPIThatTheMembersServe(t *testing.T) {
	t.Parallel()
	c, ctl := startCluster(t)
	_, api, found := strings.Cut(strings.TrimSpace(ctl.run("version")), "API version: ")
	var statuses []struct{ Status struct{ Version string } }
	ctl.on(c.Members[0]).decode("endpoint status", &statuses)
	if !found || !strings.HasPrefix(statuses[0].Status.Version, api+".") {
		t.Errorf("etcdctl speaks API %q, and the member reports %+v", api, statuses)
	}
}
