package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/test/cluster"
)

// summary is the part of the kubelet's summary API that NodeMetric overlaps.
type summary struct {
	Node summaryUse
	Pods []struct {
		summaryUse
		PodRef struct{ UID types.UID }
	}
}

type summaryUse struct {
	CPU    struct{ UsageNanoCores float64 }
	Memory struct{ WorkingSetBytes float64 }
}

func (theirs summaryUse) agrees(what string, ours api.Use) error {
	if ours.CPU == nil || ours.Memory == nil {
		return errors.New(what + " has no figures")
	}
	within := func(resource string, got, want float64) error {
		return unless(math.Abs(got/want-1) <= 0.05, "%s %s is %.4g; the kubelet says %.4g", what, resource, got, want)
	}
	return errors.Join(
		within("CPU", ours.CPU.AsApproximateFloat64(), theirs.CPU.UsageNanoCores/1e9),
		within("memory", ours.Memory.AsApproximateFloat64(), theirs.Memory.WorkingSetBytes))
}

func TestReports(t *testing.T) {
	onBoth(t, func(e *env) {
		// The last step needs some seconds of steady load behind it.
		e.markAs("latency", e.service)
		e.spin(1, e.service)
		e.step("the NodeMetric", nodeMetricIsWhole)
		e.step("requests are timed, and probes are not", requestsAreTimed)
		if e.node.Guest() {
			e.step("the topology", guestTopologyMatchesItsFlags)
			e.step("disks and the network", disksAndNetworkAreReported)
		}
		e.step("figures agree with the kubelet", figuresAgreeWithTheKubelet)
	})
}

func nodeMetricIsWhole(e *env) {
	e.configure("")
	// A static pod's cgroup is not named after the UID that the API shows.
	spec := cluster.Workload{Name: "static", Args: []string{"-spin=1"}, Request: "50m", Limit: "150m"}
	manifest, err := json.Marshal(spec.Manifest(e.node))
	e.must(err)
	e.sh("echo '%s' >/var/lib/lab/static-pods/static.json", manifest)
	e.Cleanup(func() { e.sh("rm /var/lib/lab/static-pods/static.json") })
	static, err := e.node.AwaitPod(e.ctx, "/api/v1/namespaces/default/pods/static-"+e.node.Name)
	e.must(err)
	status := e.awaitReport(func(s api.NodeMetricStatus) error {
		e.configure("# " + s.UpdateTime.String())
		use := s.Pods[static.UID]
		return unless(use.CPU != nil && use.CPU.MilliValue() > 50 && use.CPUPressurePercent != nil,
			"the static pod is reported as %+v", use)
	})

	node, err := cluster.Get[corev1.Node](e.ctx, e.cluster, "/api/v1/nodes/"+e.node.Name)
	e.must(err)
	table := e.kubectl("get", "nodemetrics", e.node.Name)
	likeTop := regexp.MustCompile(`^NAME +CPU\(CORES\) +CPU\(%\) +MEMORY\(BYTES\) +MEMORY\(%\) .*\n` +
		`\w+ +\d+m +\d+% +\d+Mi +\d+% +0m +Enforcing `)
	e.must(errors.Join(
		unless(likeTop.MatchString(table), "kubectl prints:\n%s", table),
		unless(status.System.CPU.Sign() > 0 && status.System.CPU.Cmp(*status.Node.CPU) < 0,
			"system use is %v of %v", status.System.CPU, status.Node.CPU),
		unless(status.Capacity.CPU.Equal(*node.Status.Capacity.Cpu()), "its capacity is %v", status.Capacity.CPU),
	))
	for _, name := range []api.FeatureName{
		api.FeatureMetrics, api.FeatureCPUQoS, api.FeatureCPUSuppress, api.FeatureNRI, api.FeatureStorage,
		api.FeatureOOMPriority, api.FeatureRunQueueDelay, api.FeatureRequestLatency,
	} {
		e.awaitFeature(name, api.StateActive, "")
	}
	if e.node.Guest() {
		e.awaitFeature(api.FeatureGPU, api.StateUnsupported, "no NVIDIA GPU")
	}
	if !e.node.V2 {
		e.awaitFeature(api.FeatureMemoryProtection, api.StateUnsupported, "cgroup v2")
		e.awaitFeature(api.FeatureMemoryThrottle, api.StateUnsupported, "cgroup v2")
		e.awaitFeature(api.FeatureMemoryReclaim, api.StateUnsupported, "cgroup v2")
	}
}

func requestsAreTimed(e *env) {
	manifest := cluster.Workload{Name: "probed", Class: api.ClassLatency, Args: []string{"-spin=0"}}.Manifest(e.node)
	ready := corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Path: "/ready", Port: intstr.FromInt(8080)}}
	manifest.Spec.Containers[0].ReadinessProbe = &corev1.Probe{ProbeHandler: ready, PeriodSeconds: 1}
	pod := e.start(manifest)
	e.awaitListening(pod)
	// The kubelet's probes go on throughout.
	for _, requests := range []int{30, 0} {
		e.awaitReport(func(s api.NodeMetricStatus) error {
			for range requests {
				_, err := pod.Control(e.ctx, http.MethodGet, "/ready")
				e.must(err)
			}
			e.configure("# " + time.Now().String())
			use := s.Pods[pod.UID].Requests
			isTimed := use != nil && use.Port == 8080 && use.PerSecond != nil
			return unless(isTimed && (use.P99Microseconds != nil) == (requests > 0), "its requests are %+v", use)
		})
	}
}

func guestTopologyMatchesItsFlags(e *env) {
	e.configure("topology: {nodeResourceTopology: true}")
	s := e.awaitTopology(func(s api.NodeTopologyStatus) error {
		return unless(s.Summary == "2 sockets, 2 NUMA nodes, 2 L3 domains, 4 cores, 8 CPUs",
			"the guest has %s", s.Summary)
	})
	for i, core := range s.Cores {
		half := int32(i / 2)
		if core.CPUs != fmt.Sprint(2*i, "-", 2*i+1) || core.Socket != half || core.NUMANode != half ||
			*core.L3 != s.L3Domains[half].ID {
			e.Errorf("core %d is %+v", i, core)
		}
	}
	node := s.NUMANodes[1]
	size := node.Memory.Value()
	if fmt.Sprint(node.Distances) != "[20 10]" || size < 1900*mib || size > 2048*mib {
		e.Errorf("the second node is %+v", node)
	}
	if len(s.NICs) != 1 || s.NICs[0].Name != "eth0" || s.NICs[0].Address == "" {
		e.Errorf("the NICs are %+v", s.NICs)
	}

	e.awaitFeature(api.FeatureTopology, api.StateFailing, "is its CRD installed")
	module, err := cluster.Run(e.ctx, "go", "-C", e.cluster.Source, "list", "-m", "-e", "-f", "{{.Dir}}",
		"github.com/k8stopologyawareschedwg/noderesourcetopology-api")
	e.must(err)
	e.kubectl("apply", "-f", module+"/manifests/crd.yaml")
	zones := func(want string) {
		e.Helper()
		e.await(func() error {
			got, err := cluster.Run(e.ctx,
				"kubectl", "get", "noderesourcetopologies", "guest", "--ignore-not-found",
				"-o", "jsonpath={.zones[*].name} {.zones[*].resources[0].available} {.zones[0].costs[*].value}")
			return unless(err == nil && got == want, "the zones are %q (%v)", got, err)
		})
	}
	zones("node-0 node-1 4 4 10 20")
	e.configure("")
	zones("")
}

func figuresAgreeWithTheKubelet(e *env) {
	pod := e.service
	// Each side has its own window, so they meet once both have seen only steady load.
	renewals := 0
	e.await(func() error {
		// A new revision makes the agent publish.
		renewals++
		e.settle(fmt.Sprint("# ", renewals))
		report, err := e.node.Report(e.ctx)
		e.must(err)
		summaryPath := "/api/v1/nodes/" + e.node.Name + "/proxy/stats/summary?only_cpu_and_memory=true"
		theirs, err := cluster.Get[summary](e.ctx, e.cluster, summaryPath)
		e.must(err)
		ours := report.Status
		for _, p := range theirs.Pods {
			if p.PodRef.UID == pod.UID {
				err = errors.Join(theirs.Node.agrees("the node's", ours.Node.Use),
					p.agrees("the pod's", ours.Pods[pod.UID].Use),
					p.agrees("the class's", ours.Classes[api.ClassLatency].Use))
				if err == nil {
					e.Logf("report %d: node %v, %v against %+v; pod %v, %v against %+v", renewals,
						ours.Node.CPU, ours.Node.Memory, theirs.Node,
						ours.Pods[pod.UID].CPU, ours.Pods[pod.UID].Memory, p.summaryUse)
				}
				return err
			}
		}
		return errors.New("the kubelet does not list the pod")
	})
}

func disksAndNetworkAreReported(e *env) {
	const file = "/var/lib/kubelet/ballast"
	e.Cleanup(func() { e.sh("rm -f %s", file) })
	round := 0
	e.await(func() error {
		// A new configuration brings a report at once.
		round++
		e.sh("dd if=/dev/zero of=%s bs=1M count=64 oflag=direct 2>/dev/null", file)
		e.settle(fmt.Sprint("# round ", round))
		report, err := e.node.Report(e.ctx)
		e.must(err)
		s := report.Status
		df := strings.Fields(e.sh("df --block-size=1M --output=source,size,avail %s | tail -1", file))
		if len(s.Disks) == 0 || len(s.Network) == 0 {
			return fmt.Errorf("the disks are %v, and the NICs %v", s.Disks, s.Network)
		}
		near := func(q resource.Quantity, mebibytes string) bool {
			want, _ := strconv.ParseInt(mebibytes, 10, 64)
			return max(q.Value()/mib-want, want-q.Value()/mib) < 16
		}
		d, nic := s.Disks[0], s.Network[0]
		busy := d.BusyPercent != nil && *d.BusyPercent > 0
		return unless(d.Kubelet && near(d.Size, df[1]) && near(d.Free, df[2]) && busy && nic.Received.Value() > 0,
			"df says %v, the report's disk is %+v, and its NIC %+v", df, d, nic)
	})
}
