package differential

import (
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// A generated request names a revision as an offset from one of these anchors, such as
// currentRevision-2, and the session fills in the number. That keeps generation independent of
// the servers, and keeps a step's meaning when shrinking removes the writes before it.
const (
	currentRevision   int64 = 1 << 50
	compactedRevision int64 = 1 << 51
	anchorReach       int64 = 1 << 20
)

// resolve returns a copy of the request with real revisions in place of anchored ones.
func resolve[M proto.Message](s *session, request M) M {
	request = proto.CloneOf(request)
	anchors := map[int64]int64{currentRevision: s.revision, compactedRevision: s.compacted}
	visitFields(request.ProtoReflect(), func(m protoreflect.Message, field protoreflect.FieldDescriptor) {
		if field.Kind() != protoreflect.Int64Kind {
			return
		}
		for anchor, revision := range anchors {
			if offset := m.Get(field).Int() - anchor; -anchorReach < offset && offset < anchorReach {
				m.Set(field, protoreflect.ValueOfInt64(max(1, revision+offset)))
			}
		}
	})
	return request
}

// visitFields calls visit for every field that is set, at any depth.
func visitFields(m protoreflect.Message, visit func(protoreflect.Message, protoreflect.FieldDescriptor)) {
	for field, value := range m.Range {
		visit(m, field)
		switch {
		case field.Message() == nil:
		case field.IsList():
			for i := range value.List().Len() {
				visitFields(value.List().Get(i).Message(), visit)
			}
		default:
			visitFields(value.Message(), visit)
		}
	}
}
