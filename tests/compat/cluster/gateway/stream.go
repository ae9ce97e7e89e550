package gateway

import (
	"bufio"
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"

	"github.com/gorilla/websocket"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"quorate/tests/compat/cluster"
)

// A chunkedStream sends all its requests in one body, and then reads the responses line by line.
type chunkedStream struct {
	grpc.ClientStream // nil, since client stubs call none of the other methods

	post     func(body []byte) (*http.Response, error)
	requests []byte
	response *http.Response
	lines    *bufio.Reader // nil until the first response is read
}

func (s *chunkedStream) SendMsg(request any) (err error) {
	s.requests, err = gatewayJSON.MarshalAppend(s.requests, request.(proto.Message))
	return err
}

func (s *chunkedStream) CloseSend() (err error) {
	s.response, err = s.post(s.requests)
	return err
}

func (s *chunkedStream) RecvMsg(response any) error {
	isFirst := s.lines == nil
	if isFirst {
		s.lines = bufio.NewReader(s.response.Body)
	}
	line, err := s.lines.ReadBytes('\n')
	if len(line) == 0 {
		return err
	}
	if err != nil {
		return fmt.Errorf("no newline after %.1000s", line)
	}
	outcome := decodeEnvelope(line, response.(proto.Message))
	if isFirst {
		return withStatus(s.response, outcome)
	}
	return outcome
}

// A websocketStream has one message in each frame.
type websocketStream struct {
	grpc.ClientStream // nil, since client stubs call none of the other methods

	socket *websocket.Conn
}

// DialWebsocket returns a socket that lasts as long as the context. It offers the context's token
// as a browser must, in a subprotocol.
func DialWebsocket(ctx context.Context, url string, config *tls.Config) (*websocket.Conn, error) {
	dialer := websocket.Dialer{TLSClientConfig: config}
	if token, _ := cluster.Token(ctx); token != "" {
		dialer.Subprotocols = []string{"Bearer", token}
	}
	socket, _, err := dialer.DialContext(ctx, "ws"+strings.TrimPrefix(url, "http"), nil)
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() { socket.Close() })
	return socket, nil
}

func (s websocketStream) SendMsg(request any) error {
	text, err := gatewayJSON.Marshal(request.(proto.Message))
	if err != nil {
		return err
	}
	return s.socket.WriteMessage(websocket.TextMessage, text)
}

func (s websocketStream) RecvMsg(response any) error {
	_, text, err := s.socket.ReadMessage()
	if err != nil {
		return err
	}
	return decodeEnvelope(text, response.(proto.Message))
}

func decodeEnvelope(text []byte, into proto.Message) error {
	var envelope map[string]json.RawMessage
	if err := json.Unmarshal(text, &envelope); err == nil && len(envelope) == 1 {
		if result := envelope["result"]; result != nil {
			return decodeCanonical(result, into)
		}
		if refusal := envelope["error"]; refusal != nil {
			return decodeRefusal(refusal)
		}
	}
	return fmt.Errorf("want a result or an error and nothing else, got %.1000s", text)
}
