package cluster

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
)

// These lie below the kernel's ephemeral range, so no outgoing connection can take the port of a
// member that is down for a restart.
const (
	firstPort = 12000
	portCount = 8000
)

// A port is a loopback TCP port reserved for one member. The reservation is a UDP socket with the
// same number: other test processes see it, it leaves TCP free, and it cannot outlive its holder.
type port struct {
	address     string
	reservation net.PacketConn
}

func reservePort() (port, error) {
	start := rand.IntN(portCount)
	for offset := range portCount {
		address := fmt.Sprintf("127.0.0.1:%d", firstPort+(start+offset)%portCount)
		reservation, err := net.ListenPacket("udp", address)
		if err != nil {
			continue
		}
		if probe, err := net.Listen("tcp", address); err == nil {
			probe.Close()
			return port{address, reservation}, nil
		}
		reservation.Close()
	}
	return port{}, errors.New("no free loopback port")
}

func (p port) url() string { return "http://" + p.address }

func (p port) release() { p.reservation.Close() }
