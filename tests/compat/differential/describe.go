package differential

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// compare returns an error that shows the fields in which two messages differ, if any do.
func compare(what string, want, got proto.Message) error {
	if proto.Equal(want, got) {
		return nil
	}
	return fmt.Errorf("%s differs (- etcd, + Quorate):\n%.4000s", what, cmp.Diff(lines(want), lines(got)))
}

// describe writes a message on one line, exactly enough to send it again.
func describe(m proto.Message) string {
	return string(m.ProtoReflect().Descriptor().Name()) + describeMessage(m.ProtoReflect())
}

// lines writes a message with one top-level field, or one item of a list, to a line.
func lines(m proto.Message) []string {
	return append([]string{string(m.ProtoReflect().Descriptor().Name())}, describeFields(m.ProtoReflect())...)
}

func describeMessage(m protoreflect.Message) string {
	return "{" + strings.Join(describeFields(m), " ") + "}"
}

func describeFields(m protoreflect.Message) []string {
	var parts []string
	fields := m.Descriptor().Fields()
	for i := range fields.Len() {
		field := fields.Get(i)
		switch {
		case !m.Has(field):
		case field.IsList():
			list := m.Get(field).List()
			for j := range list.Len() {
				parts = append(parts, field.TextName()+":"+describeValue(field, list.Get(j)))
			}
		default:
			parts = append(parts, field.TextName()+":"+describeValue(field, m.Get(field)))
		}
	}
	if unknown := m.GetUnknown(); len(unknown) > 0 {
		parts = append(parts, "unknown fields:"+describeBytes(unknown))
	}
	return parts
}

func describeValue(field protoreflect.FieldDescriptor, value protoreflect.Value) string {
	switch field.Kind() {
	case protoreflect.MessageKind:
		return describeMessage(value.Message())
	case protoreflect.BytesKind:
		return describeBytes(value.Bytes())
	case protoreflect.EnumKind:
		if known := field.Enum().Values().ByNumber(value.Enum()); known != nil {
			return string(known.Name())
		}
	}
	return value.String()
}

// describeBytes abbreviates runs of one byte, of which long keys and values are made: 'k'*479+'a'.
// It avoids double quotes, which a diff would escape.
func describeBytes(data []byte) string {
	const shortestRun = 8
	var parts []string
	quote := func(text []byte) string {
		quoted := strconv.QuoteToASCII(string(text))
		return "'" + quoted[1:len(quoted)-1] + "'"
	}
	literalStart := 0
	for start, end := 0, 0; start < len(data); start = end {
		for end < len(data) && data[end] == data[start] {
			end++
		}
		if end-start >= shortestRun {
			if literalStart < start {
				parts = append(parts, quote(data[literalStart:start]))
			}
			parts = append(parts, fmt.Sprintf("%s*%d", quote(data[start:start+1]), end-start))
			literalStart = end
		}
	}
	if literalStart < len(data) || len(parts) == 0 {
		parts = append(parts, quote(data[literalStart:]))
	}
	return strings.Join(parts, "+")
}
