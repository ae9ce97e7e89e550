// Package descriptors compares the API that a server describes through gRPC reflection with the
// one that etcd publishes.
package descriptors

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"google.golang.org/grpc"
	reflection "google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/descriptorpb"
)

type reflectionClient struct {
	stream reflection.ServerReflection_ServerReflectionInfoClient
	files  map[string]*descriptorpb.FileDescriptorProto
}

// fetch returns the services that a server lists, and the files that define them with all their
// imports. It starts from symbols, since the names of the files are the server's own business.
func fetch(ctx context.Context, conn *grpc.ClientConn) (services []string, files *protoregistry.Files, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := reflection.NewServerReflectionClient(conn).ServerReflectionInfo(ctx)
	if err != nil {
		return nil, nil, err
	}
	c := reflectionClient{stream, map[string]*descriptorpb.FileDescriptorProto{}}
	list, err := c.ask(&reflection.ServerReflectionRequest{MessageRequest: &reflection.ServerReflectionRequest_ListServices{}})
	if err != nil {
		return nil, nil, err
	}
	for _, service := range list.GetListServicesResponse().GetService() {
		services = append(services, service.Name)
		bySymbol := &reflection.ServerReflectionRequest_FileContainingSymbol{FileContainingSymbol: service.Name}
		if err := c.load(&reflection.ServerReflectionRequest{MessageRequest: bySymbol}); err != nil {
			return nil, nil, err
		}
	}
	files, err = protodesc.NewFiles(&descriptorpb.FileDescriptorSet{File: slices.Collect(maps.Values(c.files))})
	return services, files, err
}

// load adds the files in the answer to a request, and then any imports that did not come with them.
func (c reflectionClient) load(request *reflection.ServerReflectionRequest) error {
	response, err := c.ask(request)
	if err != nil {
		return err
	}
	var imports []string
	for _, encoded := range response.GetFileDescriptorResponse().GetFileDescriptorProto() {
		file := &descriptorpb.FileDescriptorProto{}
		if err := proto.Unmarshal(encoded, file); err != nil {
			return err
		}
		if c.files[file.GetName()] == nil {
			c.files[file.GetName()] = file
			imports = append(imports, file.Dependency...)
		}
	}
	for _, name := range imports {
		if c.files[name] != nil {
			continue
		}
		byName := &reflection.ServerReflectionRequest_FileByFilename{FileByFilename: name}
		if err := c.load(&reflection.ServerReflectionRequest{MessageRequest: byName}); err != nil {
			return err
		}
	}
	return nil
}

func (c reflectionClient) ask(request *reflection.ServerReflectionRequest) (*reflection.ServerReflectionResponse, error) {
	// If Send fails, Recv has the reason.
	_ = c.stream.Send(request)
	response, err := c.stream.Recv()
	if err != nil {
		return nil, fmt.Errorf("%v: %w", request, err)
	}
	if refusal := response.GetErrorResponse(); refusal != nil {
		return nil, fmt.Errorf("%v: %s", request, refusal.ErrorMessage)
	}
	return response, nil
}
