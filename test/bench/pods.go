package main

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/test/cluster"
)

// These are the workload's own service and batch work. The other names are real programs.
const (
	syntheticService = "synthetic"
	spinners         = "spinners"
)

// lentLimit, in millicores, is a little under what batch work could take. So its quota runs out in every period.
const lentLimit = 1500

// clientPlace is where a real server's client runs.
type clientPlace int

const (
	// outside stands for another machine: the client is in no pod, and never waits for a CPU.
	outside clientPlace = iota
	// inCaller is a pod of its own, with the service's class.
	inCaller
	// inService is for the cases that need the service's own histogram.
	inService
)

// placement is what runs on the node. CPU resources are in millicores, for a node of 2 CPUs.
type placement struct {
	server string
	client clientPlace
	// jobs are the batch programs, which run one at a time.
	jobs                                       []string
	serviceRequest, serviceLimit, batchRequest int
	// redisRate replaces the usual number of requests a second.
	redisRate int
	// ordinary adds a batch pod with batchRequest and no limit, and lent one on lent capacity.
	ordinary, lent bool
	// shipper adds a busy pod with no class.
	shipper bool
}

func (p placement) hasRealServer() bool {
	return p.server != syntheticService
}

func (b *bench) cpu(millicores int) string {
	if millicores == 0 {
		return ""
	}
	return fmt.Sprintf("%dm", millicores*b.scale)
}

func (b *bench) clientArgs(p placement) []string {
	rate := map[string]int{"nginx": 4000, "postgres": 400, "go": 1500, "jvm": 1500}[p.server] * b.scale
	if p.server == "redis" {
		// It has one thread, however large the machine.
		rate = cmp.Or(p.redisRate, min(4000*b.scale, 16000))
	}
	args := []string{"-client=" + p.server, fmt.Sprint("-rate=", rate), fmt.Sprint("-jobs=", 2*b.scale)}
	if p.redisRate > 0 {
		// Pipelined requests cannot be timed.
		args = append(args, "-pool=32")
	}
	return args
}

func (b *bench) serviceManifest(p placement) *corev1.Pod {
	w := cluster.Workload{
		Name:    "service",
		Class:   api.ClassLatency,
		Request: b.cpu(p.serviceRequest),
		Limit:   b.cpu(p.serviceLimit),
	}
	if p.server == syntheticService {
		w.Args = []string{fmt.Sprint("-serve=", 2*b.scale)}
		return w.Manifest(b.node)
	}
	w.Args = []string{"-server=" + p.server, fmt.Sprint("-jobs=", 2*b.scale)}
	if p.client == inService {
		w.Args = append(w.Args, b.clientArgs(p)...)
	}
	pod := w.Manifest(b.node)
	cluster.MountPrograms(pod)
	return pod
}

func (b *bench) callerManifest(p placement, service *cluster.Pod) *corev1.Pod {
	args := append(b.clientArgs(p), "-host="+service.Status.PodIP)
	return cluster.Workload{Name: "caller", Class: api.ClassLatency, Request: b.cpu(300), Args: args}.Manifest(b.node)
}

func (b *bench) batchManifest(p placement, lent bool) *corev1.Pod {
	w := cluster.Workload{Name: "batch", Class: api.ClassBatch, Request: b.cpu(p.batchRequest)}
	if p.jobs[0] == spinners {
		w.Args = []string{"-spin=0"}
		return w.Manifest(b.node)
	}
	w.Args = []string{"-batch=" + strings.Join(p.jobs, ","), fmt.Sprint("-jobs=", 4*b.scale)}
	if lent {
		w.Name = "borrower"
		w.Request = ""
		w.BatchCPU = strconv.Itoa(lentLimit * b.scale)
		w.BatchMemory = fmt.Sprint(3*b.scale, "Gi")
	}
	pod := w.Manifest(b.node)
	if lent {
		// A new service counts at its request, so the node lends less than the limit.
		pod.Spec.Containers[0].Resources.Requests[api.BatchCPU] = resource.MustParse("100")
	}
	cluster.MountPrograms(pod)
	return pod
}
