package differential

import pb "go.etcd.io/etcd/api/v3/etcdserverpb"

// watchID is mostly among those that the server hands out first, so that chosen ids collide
// with them and cancellations find their watch.
func (g *generator) watchID() int64 {
	if g.percent(10) {
		return oneOf[int64](g, -7, 1<<40)
	}
	return g.Int64N(8)
}

func (g *generator) createWatch() action {
	key, end := g.span(25)
	request := &pb.WatchCreateRequest{
		Key:      key,
		RangeEnd: end,
		PrevKv:   g.percent(50),
		Fragment: g.percent(25),
		// No episode lasts until the first notification is due.
		ProgressNotify: g.percent(10),
	}
	if g.percent(55) {
		request.StartRevision = g.revision()
	}
	if g.percent(30) {
		request.WatchId = g.watchID()
	}
	for range oneOf(g, 0, 0, 0, 0, 1, 1, 2) {
		request.Filters = append(request.Filters, enum(g, pb.WatchCreateRequest_NODELETE))
	}
	return createWatch{request}
}

func (g *generator) watchControl() action {
	switch roll := g.IntN(100); {
	case roll < 55:
		return cancelWatch{g.watchID()}
	case roll < 75:
		return requestProgress{}
	default:
		return hangUp{}
	}
}
