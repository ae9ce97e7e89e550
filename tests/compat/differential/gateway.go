package differential

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"reflect"
	"strings"

	"github.com/google/go-cmp/cmp"
	"github.com/grpc-ecosystem/grpc-gateway/v2/runtime"
	"google.golang.org/genproto/googleapis/api/annotations"
	statuspb "google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	"quorate/tests/compat/cluster"
)

// A gatewayConn makes gRPC calls through a member's JSON gateway, so that an episode needs to know
// nothing of it. It accepts only one JSON value for each message, and one HTTP status for each
// code. Two sides whose messages are equal have therefore sent equal JSON, with equal statuses.
type gatewayConn struct {
	member *cluster.Member
	prefix string
}

// Connections are not reused, since a restart would leave dead ones in the pool.
var gatewayClient = http.Client{Transport: &http.Transport{DisableKeepAlives: true}}

var gatewayJSON = protojson.MarshalOptions{UseProtoNames: true}

// url is empty for a method that has no route.
func (g gatewayConn) url(method string) string {
	name := protoreflect.FullName(strings.ReplaceAll(method[1:], "/", "."))
	descriptor, err := protoregistry.GlobalFiles.FindDescriptorByName(name)
	if err != nil {
		panic(err)
	}
	rule := proto.GetExtension(descriptor.Options(), annotations.E_Http).(*annotations.HttpRule)
	path, routed := strings.CutPrefix(rule.GetPost(), "/v3")
	if !routed {
		return ""
	}
	return g.member.ClientURL() + g.prefix + path
}

func (g gatewayConn) Invoke(ctx context.Context, method string, request, reply any, _ ...grpc.CallOption) error {
	body, err := gatewayJSON.Marshal(request.(proto.Message))
	if err != nil {
		return err
	}
	if body, err = post(ctx, g.url(method), body); err != nil {
		return err
	}
	return decodeCanonical(body, reply.(proto.Message))
}

func (g gatewayConn) NewStream(ctx context.Context, desc *grpc.StreamDesc, method string, options ...grpc.CallOption) (grpc.ClientStream, error) {
	switch url := g.url(method); {
	case url == "":
		return g.member.Conn().NewStream(ctx, desc, method, options...)
	case desc.StreamName == "Watch":
		// Requests and responses take turns here, which etcd's plain HTTP does not allow.
		socket, err := dialWebsocket(ctx, url)
		return websocketStream{socket: socket}, err
	default:
		return &chunkedStream{ctx: ctx, url: url}, nil
	}
}

// post returns a refusal as a gRPC status.
func post(ctx context.Context, url string, body []byte) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, url, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	response, err := gatewayClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if body, err = io.ReadAll(response.Body); err != nil || response.StatusCode == http.StatusOK {
		return body, err
	}
	refusal := &statuspb.Status{}
	if err := decodeCanonical(body, refusal); err != nil {
		return nil, fmt.Errorf("HTTP status %d: %w", response.StatusCode, err)
	}
	if want := runtime.HTTPStatusFromCode(codes.Code(refusal.Code)); response.StatusCode != want {
		return nil, fmt.Errorf("HTTP status %d, want %d for %s", response.StatusCode, want, body)
	}
	return nil, status.ErrorProto(refusal)
}

func decodeCanonical(text []byte, into proto.Message) error {
	if err := protojson.Unmarshal(text, into); err != nil {
		return fmt.Errorf("%w in %.1000s", err, text)
	}
	canonical, err := gatewayJSON.Marshal(into)
	if err != nil {
		return err
	}
	var want, got any
	if err := errors.Join(json.Unmarshal(canonical, &want), json.Unmarshal(text, &got)); err != nil {
		return err
	}
	if !reflect.DeepEqual(want, got) {
		return fmt.Errorf("the JSON is not in etcd's form (- want, + got):\n%.4000s", cmp.Diff(want, got))
	}
	return nil
}
