package process

import (
	"errors"
	"math/rand/v2"
	"net"
	"sync"
)

var (
	reservedMu sync.Mutex
	reserved   []*net.UDPConn
)

// Port reserves a loopback TCP port until this process ends, so that a program
// can be restarted on it. The port lies below the ephemeral range, where no
// outgoing connection takes it, and a UDP socket of the same number keeps other
// test processes off it.
func Port() (int, error) {
	loopback := net.IPv4(127, 0, 0, 1)
	for range 1000 {
		port := 12000 + rand.IntN(18000)
		marker, err := net.ListenUDP("udp", &net.UDPAddr{IP: loopback, Port: port})
		if err != nil {
			continue
		}
		trial, err := net.ListenTCP("tcp", &net.TCPAddr{IP: loopback, Port: port})
		if err != nil {
			_ = marker.Close()
			continue
		}
		reservedMu.Lock()
		reserved = append(reserved, marker)
		reservedMu.Unlock()
		return port, trial.Close()
	}
	return 0, errors.New("no free loopback port")
}

// Ports reserves a port for each variable.
func Ports(ports ...*int) (err error) {
	for _, port := range ports {
		if *port, err = Port(); err != nil {
			return err
		}
	}
	return nil
}
