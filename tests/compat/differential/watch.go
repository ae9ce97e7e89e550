package differential

import (
	"context"
	"fmt"
	"maps"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"quorate/tests/compat/cluster"
)

// Each side has one watch stream at a time. Control replies are compared as they come. Events
// pile up unread until the stream is settled: a progress reply proves that each side has sent
// all it is going to, and then each watch's events are compared as one sequence. etcd serves
// history only every 100 ms, so settling seldom lets many watches share one wait.

// watchSet is what the session knows about the watches on the open streams.
type watchSet struct {
	caller string
	byID   map[int64]watch
	// settledAt is the revision of the last progress reply.
	settledAt int64
	// owesHistory is set while a watch from a past revision awaits its first settling.
	owesHistory bool
}

type watch struct {
	startRevision int64
	// compacted means that it starts before the last compaction, and is due a notice of that.
	compacted bool
}

func (w watchSet) ids() []int64 { return slices.Sorted(maps.Keys(w.byID)) }

type createWatch struct{ request *pb.WatchCreateRequest }

func (c createWatch) play(ctx context.Context, s *session, from origin) error {
	if err := s.openStream(ctx, from); err != nil {
		return err
	}
	request := resolve(s, c.request)
	avoidEmptyRanges(request, s.watches.caller)
	s.record("%s", describe(request))
	reply, err := s.control(ctx, &pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{CreateRequest: request}})
	if err != nil || reply.Canceled {
		return err
	}
	start := request.StartRevision
	s.watches.byID[reply.WatchId] = watch{startRevision: start, compacted: 0 < start && start < s.compacted}
	s.watches.owesHistory = s.watches.owesHistory || 0 < start && start <= s.revision
	return nil
}

type cancelWatch struct{ id int64 }

func (c cancelWatch) play(ctx context.Context, s *session, from origin) error {
	if err := s.openStream(ctx, from); err != nil {
		return err
	}
	if _, exists := s.watches.byID[c.id]; exists {
		// Whether events on their way survive a cancellation would be a matter of timing.
		if err := s.settle(ctx); err != nil {
			return err
		}
	}
	return s.cancel(ctx, c.id)
}

type requestProgress struct{}

func (requestProgress) play(ctx context.Context, s *session, from origin) error {
	if err := s.openStream(ctx, from); err != nil {
		return err
	}
	if len(s.watches.byID) > 0 {
		return s.settle(ctx)
	}
	s.record("WatchProgressRequest{}, on a stream without watches")
	return s.sendUnanswered(ctx, progressRequest())
}

// hangUp ends the stream, so that the next watch starts a new one, perhaps on another member.
type hangUp struct{}

func (hangUp) play(ctx context.Context, s *session, _ origin) error { return s.closeStream(ctx) }

func (s *session) openStream(ctx context.Context, from origin) error {
	if s.watches.byID != nil {
		return nil
	}
	if err := s.logIn(ctx, from.caller, from.member); err != nil {
		return err
	}
	s.record("%s: open a watch stream", s.describeOrigin(from))
	s.watches = watchSet{caller: from.caller, byID: map[int64]watch{}}
	return s.onBothSides(func(d *side) error { return d.openStream(d.as(ctx, from.caller), d.member(from.member)) })
}

func (s *session) closeStream(ctx context.Context) error {
	if s.watches.byID == nil {
		return nil
	}
	if err := s.settle(ctx); err != nil {
		return err
	}
	s.record("close the watch stream")
	s.watches = watchSet{}
	s.reference.dropStream()
	s.candidate.dropStream()
	return nil
}

// control sends a request that is due one reply, compares the two, and returns the reference's.
func (s *session) control(ctx context.Context, request *pb.WatchRequest) (*pb.WatchResponse, error) {
	if err := s.onBothSides(func(d *side) error { return d.stream.exchange(ctx, request) }); err != nil {
		return nil, err
	}
	want, got := s.reference.stream.reply, s.candidate.stream.reply
	return want, compare("the reply", want, got)
}

// sendUnanswered sends a request that is due no reply. Silence cannot be waited for, so a watch
// that is sure to be refused follows it, and the refusal must be the next reply.
func (s *session) sendUnanswered(ctx context.Context, request *pb.WatchRequest) error {
	if err := s.onBothSides(func(d *side) error { return d.stream.client.Send(request) }); err != nil {
		return err
	}
	beforeTime := &pb.WatchCreateRequest{StartRevision: -1}
	_, err := s.control(ctx, &pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{CreateRequest: beforeTime}})
	return err
}

func (s *session) cancel(ctx context.Context, id int64) error {
	cancellation := &pb.WatchCancelRequest{WatchId: id}
	s.record("%s", describe(cancellation))
	request := &pb.WatchRequest{RequestUnion: &pb.WatchRequest_CancelRequest{CancelRequest: cancellation}}
	if _, exists := s.watches.byID[id]; !exists {
		return s.sendUnanswered(ctx, request)
	}
	if _, err := s.control(ctx, request); err != nil {
		return err
	}
	delete(s.watches.byID, id)
	return s.compareDeliveries(id)
}

// settle waits until both sides have sent all events up to the current revision, and compares them.
func (s *session) settle(ctx context.Context) error {
	if err := s.cancelProgressBlockers(ctx); err != nil || len(s.watches.byID) == 0 {
		return err
	}
	if s.watches.owesHistory && s.watches.settledAt == s.revision {
		// etcd may still have spare progress replies at this revision on their way, which know
		// nothing of the new watch. A write tells them from the one to wait for.
		if err := (call{request: &pb.PutRequest{Key: []byte("fence")}}).play(ctx, s, origin{caller: cluster.Root}); err != nil {
			return err
		}
	}
	s.record("WatchProgressRequest{}")
	if err := s.onBothSides(func(d *side) error { return d.stream.awaitProgress(ctx, s.revision) }); err != nil {
		return err
	}
	s.watches.settledAt, s.watches.owesHistory = s.revision, false
	for _, id := range s.watches.ids() {
		if err := s.compareDeliveries(id); err != nil {
			return err
		}
	}
	return compare("the progress reply", s.reference.stream.progress, s.candidate.stream.progress)
}

// cancelProgressBlockers ends the watches that would keep etcd from ever reporting progress.
func (s *session) cancelProgressBlockers(ctx context.Context) error {
	for _, id := range s.watches.ids() {
		w := s.watches.byID[id]
		if w.compacted {
			if err := s.onBothSides(func(d *side) error { return d.stream.awaitCompactionNotice(ctx, id) }); err != nil {
				return err
			}
		}
		if w.compacted || w.startRevision > s.revision {
			if err := s.cancel(ctx, id); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *session) compareDeliveries(id int64) error {
	return compare(fmt.Sprintf("what watch %d delivered", id), s.reference.stream.take(id), s.candidate.stream.take(id))
}
