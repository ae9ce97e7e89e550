package standby

import (
	"bytes"
	"context"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"

	"quorate/tests/compat/cluster"
	"quorate/tests/compat/cluster/clustertest"
)

// A relay stands in front of each member of a cluster without TLS, and can pause the calls that pass.
type relay struct {
	t    *testing.T
	urls []string
	// hasFenced is set once a member has answered a call that raises an alarm.
	hasFenced atomic.Bool

	mutex  sync.Mutex
	pauses []*pause
}

// A passage is a call at one point on its way.
type passage struct {
	// method is gRPC's full name. For Alarm, the action follows it.
	method string
	// isAnswered is false before the member has the request. It is true before each part of the
	// answer is passed on, and answeredBytes have been passed on by then.
	isAnswered    bool
	answeredBytes int
	isAfterFence  bool
	member        *cluster.Member
}

const (
	raiseAlarm = pb.Maintenance_Alarm_FullMethodName + " ACTIVATE"
	listAlarms = pb.Maintenance_Alarm_FullMethodName + " GET"
)

// A pause holds every passage that matches, until it is released.
type pause struct {
	t        *testing.T
	matches  func(passage) bool
	first    chan passage
	released context.Context
	release  func()
}

func startRelay(t *testing.T, members ...*cluster.Member) *relay {
	r := &relay{t: t}
	var both, http2 http.Protocols
	both.SetHTTP1(true)
	both.SetUnencryptedHTTP2(true)
	http2.SetUnencryptedHTTP2(true)
	for _, m := range members {
		listener, err := net.Listen("tcp", clustertest.Loopback(t))
		require.NoError(t, err)
		calls, pages := &http.Transport{Protocols: &http2, DisableCompression: true}, &http.Transport{DisableKeepAlives: true}
		server := &http.Server{Protocols: &both, Handler: http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
			if request.Method == http.MethodGet {
				proxyTo(m, pages).ServeHTTP(w, request)
			} else {
				r.pass(w, request, m, proxyTo(m, calls))
			}
		})}
		go func() { _ = server.Serve(listener) }() // It fails only once it is closed.
		t.Cleanup(func() { server.Close() })
		r.urls = append(r.urls, "http://"+listener.Addr().String())
	}
	return r
}

func proxyTo(m *cluster.Member, transport *http.Transport) *httputil.ReverseProxy {
	return &httputil.ReverseProxy{
		Rewrite:       func(r *httputil.ProxyRequest) { r.Out.URL.Scheme, r.Out.URL.Host = "http", m.ClientAddress() },
		Transport:     transport,
		FlushInterval: -1,
		ErrorLog:      log.New(io.Discard, "", 0),
	}
}

func (r *relay) pass(w http.ResponseWriter, request *http.Request, m *cluster.Member, proxy *httputil.ReverseProxy) {
	p := passage{method: request.URL.Path, member: m, isAfterFence: r.hasFenced.Load()}
	if p.method == pb.Maintenance_Alarm_FullMethodName {
		const frameHeaderBytes = 5
		var alarm pb.AlarmRequest
		frame, err := io.ReadAll(request.Body)
		if err != nil || len(frame) < frameHeaderBytes || proto.Unmarshal(frame[frameHeaderBytes:], &alarm) != nil {
			panic(http.ErrAbortHandler)
		}
		p.method, request.Body = p.method+" "+alarm.Action.String(), io.NopCloser(bytes.NewReader(frame))
	}
	r.hold(request.Context(), p)
	proxy.ModifyResponse = func(response *http.Response) error {
		if p.isAnswered = true; p.method == raiseAlarm {
			r.hasFenced.Store(true)
		}
		response.Body = &heldBody{response.Body, func(count int) {
			r.hold(request.Context(), p)
			p.answeredBytes += count
		}}
		return nil
	}
	proxy.ServeHTTP(w, request)
}

type heldBody struct {
	io.ReadCloser
	hold func(count int)
}

func (b *heldBody) Read(buffer []byte) (int, error) {
	count, err := b.ReadCloser.Read(buffer)
	if count > 0 {
		b.hold(count)
	}
	return count, err
}

// hold drops the call if its caller gives up meanwhile.
func (r *relay) hold(ctx context.Context, at passage) {
	r.mutex.Lock()
	pauses := r.pauses
	r.mutex.Unlock()
	for _, p := range pauses {
		if p.released.Err() != nil || !p.matches(at) {
			continue
		}
		select {
		case p.first <- at:
		default:
		}
		select {
		case <-p.released.Done():
		case <-ctx.Done():
			panic(http.ErrAbortHandler)
		}
	}
}

func (r *relay) pauseAt(matches func(passage) bool) *pause {
	p := &pause{t: r.t, matches: matches, first: make(chan passage, 1)}
	p.released, p.release = context.WithCancel(r.t.Context())
	r.mutex.Lock()
	defer r.mutex.Unlock()
	r.pauses = append(r.pauses, p)
	return p
}

// await returns the first passage that was held.
func (p *pause) await() passage {
	p.t.Helper()
	ctx, cancel := context.WithTimeout(p.t.Context(), cluster.Patience)
	defer cancel()
	select {
	case at := <-p.first:
		return at
	case <-ctx.Done():
		p.t.Fatal("no call has reached the pause")
		return passage{}
	}
}

func before(method string) func(passage) bool {
	return func(p passage) bool { return p.method == method && !p.isAnswered }
}

func after(method string) func(passage) bool {
	return func(p passage) bool { return p.method == method && p.isAnswered }
}

func onceFenced(matches func(passage) bool) func(passage) bool {
	return func(p passage) bool { return p.isAfterFence && matches(p) }
}
