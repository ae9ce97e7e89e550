package main

import (
	"context"
	"errors"
	"log"
	"net"
	"sync"
	"sync/atomic"

	otlp "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	"google.golang.org/grpc"

	"quorate/tests/compat/cluster"
)

// traced is traffic of which the members trace one request in a hundred.
type traced struct{ traffic }

type collector struct {
	otlp.UnimplementedTraceServiceServer
	address string
	exports atomic.Int64
}

func (c *collector) Export(context.Context, *otlp.ExportTraceServiceRequest) (*otlp.ExportTraceServiceResponse, error) {
	c.exports.Add(1)
	return &otlp.ExportTraceServiceResponse{}, nil
}

var theCollector = sync.OnceValue(func() *collector {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	c, server := &collector{address: listener.Addr().String()}, grpc.NewServer()
	otlp.RegisterTraceServiceServer(server, c)
	go func() { log.Fatal(server.Serve(listener)) }()
	return c
})

func (t traced) configure(config *cluster.Config) {
	t.traffic.configure(config)
	config.Settings["enable-distributed-tracing"] = true
	config.Settings["distributed-tracing-address"] = theCollector().address
	config.Settings["distributed-tracing-sampling-rate"] = 10_000
}

func (t traced) run(ctx context.Context, programs cluster.Programs, c *cluster.Cluster) (measurement, error) {
	before := theCollector().exports.Load()
	m, err := t.traffic.run(ctx, programs, c)
	if err == nil && theCollector().exports.Load() == before {
		err = errors.New("no span was exported")
	}
	return m, err
}
