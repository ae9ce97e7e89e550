package differential

import (
	"context"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"quorate/tests/compat/cluster"
)

// outOfSpace makes root's calls under a NOSPACE alarm. It is one step, since the session's own
// writes and its health checks would fail if shrinking left the alarm raised.
type outOfSpace struct{ calls []call }

func (o outOfSpace) play(ctx context.Context, s *session, from origin) error {
	from.caller = cluster.Root
	setAlarm := func(action pb.AlarmRequest_AlarmAction) error {
		// The id need not be a member's, and so can be the same on both sides.
		request := &pb.AlarmRequest{Action: action, Alarm: pb.AlarmType_NOSPACE, MemberID: 7}
		return call{request: request}.play(ctx, s, from)
	}
	if err := setAlarm(pb.AlarmRequest_ACTIVATE); err != nil {
		return err
	}
	for _, c := range o.calls {
		if hasASecondFault(c.request) {
			continue
		}
		if err := c.play(ctx, s, from); err != nil {
			return err
		}
	}
	return setAlarm(pb.AlarmRequest_DEACTIVATE)
}
