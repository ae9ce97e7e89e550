package standby

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"quorate/tests/compat/cluster"
	"quorate/tests/compat/cluster/clustertest"
	"quorate/tests/compat/cluster/move"
	"quorate/tests/compat/cluster/move/movetest"
	"quorate/tests/compat/cluster/writeload"
)

// A promotion is one run of the command, against a source behind a relay.
type promotion struct {
	*fixture
	relay                *relay
	leader, sourceLeader *cluster.Member
	// inUse is the source's member that was last called.
	inUse   *cluster.Member
	command *clustertest.Process
}

// A step starts the promotion, and returns once it is held at some point.
type step struct {
	name  string
	reach func(*promotion) (release func())
}

func heldAt(matches func(passage) bool) func(*promotion) func() {
	return func(p *promotion) func() {
		pause := p.relay.pauseAt(matches)
		p.start()
		p.inUse = pause.await().member
		return pause.release
	}
}

var (
	checking       = step{"during the checks", heldAt(after(pb.Maintenance_HashKV_FullMethodName))}
	beforeFence    = step{"before the fence", heldAt(before(raiseAlarm))}
	afterFence     = step{"after the fence", heldAt(after(raiseAlarm))}
	readingFence   = step{"as the fence is read back", heldAt(onceFenced(after(listAlarms)))}
	catchingUp     = step{"before the last revision", (*promotion).holdLastRevision}
	listingLeases  = step{"as the leases are listed", heldAt(onceFenced(before(pb.Lease_LeaseLeases_FullMethodName)))}
	lastCheck      = step{"at the last check", heldAt(onceFenced(after(pb.Auth_AuthStatus_FullMethodName)))}
	committing     = step{"as the take-over is committed", (*promotion).passLastCheck}
	promotionSteps = []step{checking, beforeFence, afterFence, readingFence, catchingUp, listingLeases, lastCheck, committing}
)

// holdLastRevision has the source acknowledge a write just before the fence, and withholds its event.
func (p *promotion) holdLastRevision() func() {
	raise := heldAt(before(raiseAlarm))(p)
	events, readBack := p.relay.pauseAt(after(pb.Watch_Watch_FullMethodName)), p.relay.pauseAt(onceFenced(after(listAlarms)))
	p.put(p.source, "last", "write", 0)
	raise()
	readBack.await()
	readBack.release()
	p.inUse = events.await().member
	return events.release
}

// passLastCheck leaves the kill to race with the commit, since no call to the source comes between.
func (p *promotion) passLastCheck() func() {
	lastCheck.reach(p)()
	return func() {}
}

// A party is who is killed. The command has no members.
type party struct {
	name    string
	members func(*promotion) []*cluster.Member
}

var (
	standbyLeader   = party{"the leader", func(p *promotion) []*cluster.Member { return []*cluster.Member{p.leader} }}
	standbyFollower = party{"a follower", func(p *promotion) []*cluster.Member { return allBut(p.standby, p.leader)[:1] }}
	wholeStandby    = party{"the whole standby", func(p *promotion) []*cluster.Member { return p.standby.Members }}
	sourceInUse     = party{"the source's member in use", func(p *promotion) []*cluster.Member { return []*cluster.Member{p.inUse} }}
	sourceLeader    = party{"the source's leader", func(p *promotion) []*cluster.Member { return []*cluster.Member{p.sourceLeader} }}
	theCommand      = party{"the command", func(*promotion) []*cluster.Member { return nil }}
	parties         = []party{standbyLeader, standbyFollower, wholeStandby, sourceInUse, sourceLeader, theCommand}
)

func allBut(c *cluster.Cluster, m *cluster.Member) []*cluster.Member {
	return slices.DeleteFunc(slices.Clone(c.Members), func(other *cluster.Member) bool { return other == m })
}

type interruption struct {
	party party
	step  step
}

// The slow tests kill every party at every step.
var interruptions = []interruption{{standbyLeader, afterFence}, {wholeStandby, catchingUp}, {sourceInUse, afterFence}, {theCommand, beforeFence}}

func TestAnInterruptedPromotionEndsInATakeOverOrAnUnfencedSourceAndLosesNoWrite(t *testing.T) {
	for _, i := range interruptions {
		t.Run(i.party.name+" dies "+i.step.name, func(t *testing.T) {
			t.Parallel()
			p := &promotion{fixture: prepare(t, setup{size: 3})}
			// The source's leader comes last, so that the member in use is another.
			p.sourceLeader = clustertest.Leader(t, p.source)
			p.relay = startRelay(t, append(allBut(p.source, p.sourceLeader), p.sourceLeader)...)
			p.follow(p.relay.urls...)
			writes := writeload.Start(t, append(p.writersTo(p.standby), p.directWriter())...)
			writes.AwaitProgress()

			p.interrupt(i)
			t.Log("it ended in the phase", p.awaitOutcome())
			writes.AwaitProgress()
			movetest.Promote(t, p.standby, "--ignore-clients")
			writes.AwaitProgress()
			writes.Stop()
			writes.ExpectHeldBy(p.standby.Members...)
			p.requireSourceEndsWithinTheStandbysHistory()
		})
	}
}

func (p *promotion) start() {
	p.leader = clustertest.Leader(p.t, p.standby)
	cmd, err := move.Command(p.ctx, p.standby, "standby", "promote", "--ignore-clients")
	require.NoError(p.t, err)
	p.command = clustertest.StartProcess(p.t, cmd)
}

// interrupt returns once the command has ended, and the killed members have been started again.
func (p *promotion) interrupt(i interruption) {
	release := i.step.reach(p)
	victims := i.party.members(p)
	for _, m := range victims {
		clustertest.Kill(p.t, m)
	}
	if victims == nil {
		p.command.Kill()
	}
	release()
	if victims == nil {
		clustertest.Await(p.t, func(context.Context) error {
			if log := p.leader.Log(); !strings.Contains(log, "promotion: took over") && !strings.Contains(log, "promotion: abandoned") {
				return errors.New("the promotion has stopped with the command")
			}
			return nil
		})
	}
	// With a quorum left, the promotion has to end without the dead.
	hasQuorum := len(victims) < len(p.standby.Members)
	if hasQuorum {
		p.awaitCommand()
		p.awaitOutcome()
	}
	for _, m := range victims {
		require.NoError(p.t, m.Start())
	}
	p.awaitCommand()
}

func (p *promotion) awaitCommand() {
	if p.command.Succeeds() {
		movetest.AwaitPhase(p.t, p.standby, move.Primary)
	}
}

// awaitOutcome returns the phase in which the standby and the fence agree.
func (p *promotion) awaitOutcome() (phase string) {
	p.t.Helper()
	clustertest.Await(p.t, func(ctx context.Context) error {
		fenced, err := isFenced(ctx, p.source)
		if err != nil {
			return err
		}
		phase = map[bool]string{true: move.Primary, false: move.Following}[fenced]
		if err := move.CheckPhase(phase, p.standby.Running()...); err != nil {
			return fmt.Errorf("the source is fenced: %v, and %w", fenced, err)
		}
		return nil
	})
	return phase
}

// requireSourceEndsWithinTheStandbysHistory shows that no revision was written by both.
func (f *fixture) requireSourceEndsWithinTheStandbysHistory() {
	f.t.Helper()
	for _, m := range f.source.Members {
		clustertest.Await(f.t, m.CatchUp)
		_, err := pb.NewKVClient(m.Conn()).Put(f.ctx, &pb.PutRequest{Key: []byte("late")})
		require.ErrorIs(f.t, err, rpctypes.ErrGRPCCorrupt)
	}
	source, standby := f.stateOf(f.source), f.stateOf(f.standby)
	require.Greater(f.t, standby.Revision, source.Revision)
	require.Equal(f.t, source.Events, standby.Events[:len(source.Events)])
}
