package descriptors

import (
	"context"
	"strings"
	"testing"

	"go.etcd.io/etcd/api/v3/authpb"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3election/v3electionpb"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3lock/v3lockpb"
	"google.golang.org/genproto/googleapis/api/annotations"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/descriptorpb"

	"quorate/tests/compat/cluster"
	"quorate/tests/compat/cluster/clustertest"
)

var publishedFiles = []protoreflect.FileDescriptor{
	pb.File_rpc_proto, mvccpb.File_kv_proto, authpb.File_auth_proto,
	v3lockpb.File_v3lock_proto, v3electionpb.File_v3election_proto,
}

func TestQuorateDescribesExactlyEtcdsPublishedAPI(t *testing.T) {
	quorate := clustertest.Programs(t).Quorate
	if cluster.IsEtcd(quorate) {
		t.Skip("etcd's descriptors are the reference here")
	}
	c := clustertest.Start(t, cluster.Config{Program: quorate, Size: 1})

	published, served := publishedFacts(), servedFacts(t, c.Members[0].Conn())
	for _, fact := range published.notIn(served) {
		t.Errorf("only in etcd: %s", fact)
	}
	for _, fact := range served.notIn(published) {
		t.Errorf("only in Quorate: %s", fact)
	}
}

func TestAChangedFieldOrRouteShowsInBothDirections(t *testing.T) {
	changes := map[string]func(*descriptorpb.FileDescriptorProto){
		"etcdserverpb.ResponseHeader.cluster_id": func(file *descriptorpb.FileDescriptorProto) {
			file.MessageType[0].Field[0].Number = proto.Int32(99)
		},
		"etcdserverpb.KV.Range is bound to HTTP": func(file *descriptorpb.FileDescriptorProto) {
			rule := &annotations.HttpRule{Pattern: &annotations.HttpRule_Post{Post: "/elsewhere"}}
			proto.SetExtension(file.Service[0].Method[0].Options, annotations.E_Http, rule)
		},
	}
	original := factsOf(pb.File_rpc_proto)
	for subject, change := range changes {
		source := protodesc.ToFileDescriptorProto(pb.File_rpc_proto)
		change(source)
		// etcd registers its files under other names than it imports them by.
		file, err := protodesc.FileOptions{AllowUnresolvable: true}.New(source, nil)
		if err != nil {
			t.Fatal(err)
		}
		changed := factsOf(file)
		for _, difference := range []facts{original.notIn(changed), changed.notIn(original)} {
			if len(difference) != 1 || !strings.Contains(difference[0], subject) {
				t.Errorf("got %q, want one fact about %s", difference, subject)
			}
		}
	}
}

func publishedFacts() facts {
	published := factsOf(publishedFiles...)
	for _, file := range publishedFiles {
		each(file.Services(), func(service protoreflect.ServiceDescriptor) {
			published.add("reflection lists %s", service.FullName())
		})
	}
	return published
}

// servedFacts leaves out other packages, such as gRPC's health service.
func servedFacts(t *testing.T, conn *grpc.ClientConn) facts {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), cluster.Patience)
	defer cancel()
	services, registry, err := fetch(ctx, conn)
	if err != nil {
		t.Fatal(err)
	}
	var served facts
	for _, published := range publishedFiles {
		registry.RangeFilesByPackage(published.Package(), func(file protoreflect.FileDescriptor) bool {
			served = append(served, factsOf(file)...)
			return true
		})
		for _, service := range services {
			if protoreflect.FullName(service).Parent() == published.Package() {
				served.add("reflection lists %s", service)
			}
		}
	}
	return served
}
