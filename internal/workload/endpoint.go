package workload

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
)

// Listening is where a pod can be reached.
type Listening struct {
	// IP is invalid until the pod has one.
	IP netip.Addr
	// Ports holds the TCP ports that its containers declare.
	Ports []Port
}

// Port is a declared port. Its name may be empty.
type Port struct {
	Name   string
	Number uint16
}

func listening(p *corev1.Pod) Listening {
	ip, _ := netip.ParseAddr(p.Status.PodIP)
	l := Listening{IP: ip.Unmap()}
	for _, c := range slices.Concat(p.Spec.Containers, p.Spec.InitContainers) {
		for _, port := range c.Ports {
			if port.Protocol != corev1.ProtocolUDP {
				l.Ports = append(l.Ports, Port{port.Name, uint16(port.ContainerPort)})
			}
		}
	}
	return l
}

// Declares reports whether a container lists a port.
func (l Listening) Declares(number uint16) bool {
	return slices.ContainsFunc(l.Ports, func(p Port) bool { return p.Number == number })
}

// Number resolves a port's number or name.
func (l Listening) Number(port string) (uint16, error) {
	if number, err := strconv.ParseUint(port, 10, 16); err == nil {
		return uint16(number), nil
	}
	if i := slices.IndexFunc(l.Ports, func(p Port) bool { return p.Name == port }); i >= 0 {
		return l.Ports[i].Number, nil
	}
	return 0, fmt.Errorf("no container has a TCP port named %s", port)
}

// Endpoint is Number, with the pod's address.
func (l Listening) Endpoint(port string) (netip.AddrPort, error) {
	// A pod's status can be forged, and must not lead to the agent's loopback or to a cloud's metadata service.
	if !l.IP.IsGlobalUnicast() {
		return netip.AddrPort{}, errors.New("the pod has no address of its own")
	}
	number, err := l.Number(port)
	return netip.AddrPortFrom(l.IP, number), err
}
