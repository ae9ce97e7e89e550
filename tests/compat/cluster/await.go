package cluster

import (
	"context"
	"fmt"
	"time"
)

// Patience bounds every wait. It is long enough for a debug build on a busy machine, so that
// running out of it means something is stuck.
const Patience = 30 * time.Second

// PollInterval spaces the checks of a condition that announces no change.
const PollInterval = 10 * time.Millisecond

// Await polls until check returns nil. If that never happens, the error holds its last complaint.
func Await(ctx context.Context, check func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, Patience)
	defer cancel()
	for {
		err := check(ctx)
		if err == nil {
			return nil
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("gave up (%w): %w", context.Cause(ctx), err)
		case <-time.After(PollInterval):
		}
	}
}
