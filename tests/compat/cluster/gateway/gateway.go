// Package gateway lets gRPC client stubs call a member through its JSON gateway.
package gateway

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"path"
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

// A Conn sends the token that cluster.WithToken chose. It accepts only one JSON value for each
// message, and one HTTP status for each code. Two servers whose answers are equal have therefore
// sent equal JSON, with equal statuses. A method that has no route goes over gRPC.
type Conn struct {
	Member *cluster.Member
	// Prefix is /v3 or /v3beta.
	Prefix string
}

var gatewayJSON = protojson.MarshalOptions{UseProtoNames: true}

// url is empty for a method that has no route.
func (g Conn) url(method string) string {
	name := protoreflect.FullName(strings.ReplaceAll(method[1:], "/", "."))
	descriptor, err := protoregistry.GlobalFiles.FindDescriptorByName(name)
	if err != nil {
		panic(err)
	}
	rule := proto.GetExtension(descriptor.Options(), annotations.E_Http).(*annotations.HttpRule)
	route, routed := strings.CutPrefix(rule.GetPost(), "/v3")
	if !routed {
		return ""
	}
	return g.Member.ClientURL() + g.Prefix + route
}

// Invoke makes a unary call.
func (g Conn) Invoke(ctx context.Context, method string, request, reply any, options ...grpc.CallOption) error {
	if g.url(method) == "" {
		return g.Member.Conn().Invoke(ctx, method, request, reply, options...)
	}
	body, err := gatewayJSON.Marshal(request.(proto.Message))
	if err != nil {
		return err
	}
	response, err := g.post(ctx, method, body)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if body, err = io.ReadAll(response.Body); err != nil {
		return err
	}
	if response.StatusCode != http.StatusOK {
		return withStatus(response, decodeRefusal(body))
	}
	return decodeCanonical(body, reply.(proto.Message))
}

// NewStream opens a stream that lasts as long as the context.
func (g Conn) NewStream(ctx context.Context, desc *grpc.StreamDesc, method string, options ...grpc.CallOption) (grpc.ClientStream, error) {
	switch url := g.url(method); {
	case url == "":
		return g.Member.Conn().NewStream(ctx, desc, method, options...)
	case path.Base(method) == "Watch":
		// Requests and responses take turns here, which etcd's plain HTTP does not allow.
		socket, err := DialWebsocket(ctx, url, g.Member.TLS)
		return websocketStream{socket: socket}, err
	default:
		return &chunkedStream{post: func(body []byte) (*http.Response, error) { return g.post(ctx, method, body) }}, nil
	}
}

func (g Conn) post(ctx context.Context, method string, body []byte) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, g.url(method), bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	if token, _ := cluster.Token(ctx); token != "" {
		request.Header.Set("Authorization", token)
	}
	return cluster.HTTPClient(g.Member.TLS).Do(request)
}

// decodeRefusal returns a gRPC status, or a plain error if the text is not one.
func decodeRefusal(text []byte) error {
	refusal := &statuspb.Status{}
	if err := decodeCanonical(text, refusal); err != nil {
		return err
	}
	if codes.Code(refusal.Code) == codes.OK {
		return fmt.Errorf("a refusal without a code: %.1000s", text)
	}
	return status.ErrorProto(refusal)
}

// withStatus returns the outcome of a call if the HTTP status goes with it.
func withStatus(response *http.Response, outcome error) error {
	if want := runtime.HTTPStatusFromCode(status.Code(outcome)); response.StatusCode != want {
		return fmt.Errorf("HTTP status %d, want %d for: %v", response.StatusCode, want, outcome)
	}
	return outcome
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
