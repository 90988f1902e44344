package e2e

import (
	"fmt"
	"math"
	"strings"
	"testing"
	"time"

	"k8s.io/utils/cpuset"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/test/cluster"
)

func TestFeedbackBacksOffAndReturns(t *testing.T) {
	onBoth(t, func(e *env) {
		// Weights are off, so that batch work really makes the BestEffort pod wait.
		e.configure("cpu: {qos: {enabled: false}, suppress: {method: quota}}")
		e.mark(e.burstable)
		e.spin(1, e.proxy)
		e.spin(e.node.CPUs+2, e.burstable)

		e.awaitRecord(e.burstable, "set", e.proxy.Name+`"},"measured":"waited`)
		e.await(func() error {
			use := e.use(e.proxy, e.burstable)
			return unless(use[0] > 450 && use[1] > 0, "the protected pod uses %v and batch work %v", use[0], use[1])
		})

		e.spin(0, e.burstable, e.proxy)
		e.awaitFile(e.node.QuotaFile(e.burstable.Cgroup), e.noQuota())
	})
}

func TestOwnThrottlingIsNotInterference(t *testing.T) {
	onHostUnlessLong(t, func(e *env) {
		e.configure("cpu: {suppress: {method: quota}}")
		e.mark(e.bestEffort)
		e.spin(1, e.guaranteed)
		e.awaitReport(func(s api.NodeMetricStatus) error {
			use := s.Pods[e.guaranteed.UID]
			return unless(use.ThrottledPercent != nil && *use.ThrottledPercent > 50,
				"the pod is not reported as throttled: %+v", use)
		})
		// Batch work crowds the node, so it would be blamed for any waiting.
		e.spin(e.node.CPUs/2+1, e.bestEffort)
		e.await(func() error {
			use, err := e.node.Use(e.ctx, 3*time.Second, "/", e.bestEffort.Cgroup)
			e.must(err)
			return unless(max(use[0], use[1]) > api.Millicores(500*e.node.CPUs) && use[1] > 2*e.budget(),
				"the node and batch work use only %v", use)
		})
		e.spin(0, e.bestEffort)
		records := strings.Join(e.records(), "\n")
		if strings.Contains(records, e.guaranteed.Name+" waited") {
			e.Errorf("batch work was cut for a pod that its own limit held back:\n%s", records)
		}
	})
}

func TestCeilingIsSharedByWeightAndDemand(t *testing.T) {
	onHostUnlessLong(t, func(e *env) {
		e.configure(fixed(api.MethodQuota))
		// The light pod has a limit, which on v1 sends its quota to its containers.
		heavy, light := e.burstable, e.guaranteed
		e.mark(heavy, light)
		e.spin(1, heavy, light)
		e.await(func() error {
			use := e.use(heavy, light)
			total := float64((use[0] + use[1]) / e.budget())
			ratio := use[0] / use[1]
			return unless(math.Abs(total-1) < 0.15 && ratio > 2 && ratio < 4, "of %v, the pods use %v", e.budget(), use)
		})

		e.spin(0, heavy)
		e.await(func() error {
			use := e.use(light)[0]
			return unless(use > 150, "of %v, the one busy pod uses %v", e.budget(), use)
		})
	})
}

// allowedCPUs is where the kernel lets a pod's threads run.
func (e *env) allowedCPUs(pod *cluster.Pod) cpuset.CPUSet {
	e.Helper()
	lists := e.sh(`for pid in $(cat %s); do grep -h Cpus_allowed_list /proc/$pid/task/*/status; done | `+
		`cut -f2 | sort -u`,
		strings.Replace(e.node.File(pod.Cgroup+"/*", "cpu.procs"), "cpu.procs", "cgroup.procs", 1))
	set, err := cpuset.Parse(strings.ReplaceAll(lists, "\n", ","))
	e.must(err)
	return set
}

func TestCeilingByCPUSet(t *testing.T) {
	onHostUnlessLong(t, func(e *env) {
		e.configure("mode: observe")
		all := e.allowedCPUs(e.bestEffort)
		e.mark(e.bestEffort)
		// Two CPUs are a whole core on the guest, and one is half of the smallest host.
		cpus := min(2, e.node.CPUs/2)
		percent := max(1, 100*float64(cpus)/float64(e.node.CPUs))
		e.configure(fmt.Sprintf("cpu: {suppress: {thresholdPercent: %g, minPercent: %[1]g, method: cpuset}}", percent))
		e.spin(cpus+1, e.bestEffort)
		e.await(func() error {
			allowed := e.allowedCPUs(e.bestEffort)
			use := e.use(e.bestEffort)[0]
			return unless(allowed.Size() == cpus && use < api.Millicores(1050*cpus),
				"batch work uses %v on CPUs %v", use, allowed)
		})
		e.awaitFile(e.node.QuotaFile(e.bestEffort.Cgroup), e.noQuota())
		e.spin(0, e.bestEffort)

		e.configure("cpu: {suppress: {enabled: false}}")
		if allowed := e.allowedCPUs(e.bestEffort); !allowed.Equals(all) {
			e.Errorf("batch work is left on CPUs %v of %v", allowed, all)
		}
	})
}

// The guest's cores are CPUs 0-1, 2-3, 4-5 and 6-7. Left alone, batch work would prefer the last.
func TestBatchKeepsOffTheServicesCore(t *testing.T) {
	on(t, "guest", func(e *env) {
		e.configure("")
		e.mark(e.burstable)
		e.spinOn(7, 1, e.service)
		e.spin(1, e.burstable)
		var allowed cpuset.CPUSet
		e.await(func() error {
			allowed = e.allowedCPUs(e.burstable)
			return unless(!allowed.Contains(6) && !allowed.Contains(7), "batch work may run on CPUs %v", allowed)
		})
		for _, cpu := range allowed.List() {
			if !allowed.Contains(cpu ^ 1) {
				e.Errorf("CPUs %v are not whole cores", allowed)
			}
		}
		e.awaitFeature(api.FeatureCPUSuppress, api.StateActive, "keeps off the protected load's cores")
	})
}
