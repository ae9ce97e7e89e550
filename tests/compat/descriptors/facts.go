package descriptors

import (
	"fmt"
	"slices"

	"google.golang.org/genproto/googleapis/api/annotations"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// facts state, one to a line, all that a client can depend on in a set of files. Two APIs are the
// same if their facts are, whatever files they are spread over and in whatever order.
type facts []string

func factsOf(files ...protoreflect.FileDescriptor) facts {
	var f facts
	for _, file := range files {
		each(file.Services(), f.addService)
		each(file.Messages(), f.addMessage)
		each(file.Enums(), f.addEnum)
	}
	slices.Sort(f)
	return f
}

func (f facts) notIn(other facts) facts {
	return slices.DeleteFunc(slices.Clone(f), func(fact string) bool { return slices.Contains(other, fact) })
}

func (f *facts) add(format string, args ...any) { *f = append(*f, fmt.Sprintf(format, args...)) }

func (f *facts) addService(service protoreflect.ServiceDescriptor) {
	f.add("service %s", service.FullName())
	each(service.Methods(), func(m protoreflect.MethodDescriptor) {
		f.add("method %s takes %s (stream: %t), returns %s (stream: %t)", m.FullName(),
			m.Input().FullName(), m.IsStreamingClient(), m.Output().FullName(), m.IsStreamingServer())
		if rule := proto.GetExtension(m.Options(), annotations.E_Http).(*annotations.HttpRule); rule != nil {
			f.add("method %s is bound to HTTP %v", m.FullName(), rule)
		}
	})
}

func (f *facts) addMessage(message protoreflect.MessageDescriptor) {
	f.add("message %s, in %v", message.FullName(), message.Syntax())
	each(message.Fields(), f.addField)
	each(message.Messages(), f.addMessage)
	each(message.Enums(), f.addEnum)
}

func (f *facts) addField(field protoreflect.FieldDescriptor) {
	fieldType := field.Kind().String()
	if message := field.Message(); message != nil {
		fieldType = string(message.FullName())
	} else if enum := field.Enum(); enum != nil {
		fieldType = string(enum.FullName())
	}
	f.add("field %s = %d is %v %s (packed: %t), %q in JSON",
		field.FullName(), field.Number(), field.Cardinality(), fieldType, field.IsPacked(), field.JSONName())
	if oneof := field.ContainingOneof(); oneof != nil {
		f.add("field %s is in oneof %s", field.FullName(), oneof.Name())
	}
}

func (f *facts) addEnum(enum protoreflect.EnumDescriptor) {
	each(enum.Values(), func(value protoreflect.EnumValueDescriptor) {
		f.add("enum %s has %s = %d", enum.FullName(), value.Name(), value.Number())
	})
}

type list[D any] interface {
	Len() int
	Get(int) D
}

func each[D any](descriptors list[D], visit func(D)) {
	for i := range descriptors.Len() {
		visit(descriptors.Get(i))
	}
}
