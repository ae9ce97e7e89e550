package differential

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"strings"

	"github.com/gorilla/websocket"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
)

// A chunkedStream sends all its requests in one body, and then reads the responses line by line.
type chunkedStream struct {
	grpc.ClientStream // nil, since an episode calls none of the other methods

	ctx                 context.Context
	url                 string
	requests, responses []byte
}

func (s *chunkedStream) SendMsg(request any) (err error) {
	s.requests, err = gatewayJSON.MarshalAppend(s.requests, request.(proto.Message))
	return err
}

func (s *chunkedStream) CloseSend() (err error) {
	s.responses, err = post(s.ctx, s.url, s.requests)
	return err
}

func (s *chunkedStream) RecvMsg(response any) error {
	if len(s.responses) == 0 {
		return io.EOF
	}
	line, rest, terminated := bytes.Cut(s.responses, []byte("\n"))
	if !terminated {
		return fmt.Errorf("no newline after %.1000s", line)
	}
	s.responses = rest
	return decodeResult(line, response.(proto.Message))
}

// A websocketStream has one message in each frame.
type websocketStream struct {
	grpc.ClientStream // nil, since an episode calls none of the other methods

	socket *websocket.Conn
}

// dialWebsocket returns a socket that lasts as long as the context.
func dialWebsocket(ctx context.Context, url string) (*websocket.Conn, error) {
	socket, _, err := new(websocket.Dialer).DialContext(ctx, "ws"+strings.TrimPrefix(url, "http"), nil)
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
	return decodeResult(text, response.(proto.Message))
}

func decodeResult(text []byte, into proto.Message) error {
	var envelope map[string]json.RawMessage
	if err := json.Unmarshal(text, &envelope); err != nil || len(envelope) != 1 || envelope["result"] == nil {
		return fmt.Errorf("want a result and nothing else, got %.1000s", text)
	}
	return decodeCanonical(envelope["result"], into)
}
