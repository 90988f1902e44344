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
	// Ports holds the TCP ports that have a name.
	Ports map[string]int32
}

func listening(p *corev1.Pod) Listening {
	ip, _ := netip.ParseAddr(p.Status.PodIP)
	l := Listening{IP: ip.Unmap(), Ports: map[string]int32{}}
	for _, c := range slices.Concat(p.Spec.InitContainers, p.Spec.Containers) {
		for _, port := range c.Ports {
			if port.Name != "" && port.Protocol != corev1.ProtocolUDP {
				l.Ports[port.Name] = port.ContainerPort
			}
		}
	}
	return l
}

// Endpoint resolves a port's number or name.
func (l Listening) Endpoint(port string) (netip.AddrPort, error) {
	// A pod's status can be forged, and must not lead to the agent's loopback or to a cloud's metadata service.
	if !l.IP.IsGlobalUnicast() {
		return netip.AddrPort{}, errors.New("the pod has no address of its own")
	}
	if number, err := strconv.ParseUint(port, 10, 16); err == nil {
		return netip.AddrPortFrom(l.IP, uint16(number)), nil
	}
	if number, found := l.Ports[port]; found {
		return netip.AddrPortFrom(l.IP, uint16(number)), nil
	}
	return netip.AddrPort{}, fmt.Errorf("no container has a TCP port named %s", port)
}
