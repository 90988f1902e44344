package e2e

import (
	"fmt"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/rand"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/workload"
	"github.com/headroom-dev/headroom/test/cluster"
	"github.com/headroom-dev/headroom/test/fleet"
)

// run runs a subtest in the same cluster.
func (e *env) run(name string, test func(*env)) {
	e.Run(name, func(t *testing.T) {
		sub := *e
		sub.T = t
		test(&sub)
	})
}

type testCase struct {
	name string
	run  func(*env)
}

// sideBySide runs cases that each keep to their own fleet, and returns when all have ended. The long
// run takes them in turn, since one case's events can wake another's pods, and so hide a missing retry.
func (e *env) sideBySide(cases ...testCase) {
	var running sync.WaitGroup
	for _, c := range cases {
		running.Go(func() { e.run(c.name, c.run) })
		if long() {
			running.Wait()
		}
	}
	running.Wait()
}

func amount(cpu api.Millicores, mebibytes api.Bytes) workload.Amount {
	return workload.Amount{CPU: cpu, Memory: mebibytes << 20}
}

// fleet simulates nodes until the test ends.
func (e *env) fleet(nodes int, size workload.Amount) *fleet.Fleet {
	e.Helper()
	f, err := fleet.New(e.ctx, e.cluster, "sim-"+rand.String(5), nodes, size)
	e.must(err)
	e.Cleanup(func() { e.must(f.Remove(e.ctx)) })
	return f
}

// uncordon waits for the cordon's taints to come, and then to go. Their controller is rate-limited,
// and adds a taint that it has decided on even if the cordon has been lifted since.
func (e *env) uncordon(f *fleet.Fleet) {
	e.Helper()
	settled := func() error {
		nodes := e.kubectl("get", "nodes", "--selector=fleet="+f.Name,
			"--output=jsonpath={.items[*].spec.unschedulable} {.items[*].spec.taints[*].key}")
		return unless(strings.Count(nodes, "true") == strings.Count(nodes, corev1.TaintNodeUnschedulable),
			"the cordons and taints are %s", nodes)
	}
	e.await(settled)
	e.kubectl("uncordon", "--selector=fleet="+f.Name)
	e.await(settled)
}

// report gives the nodes, in turn, so much CPU use outside their pods.
func (e *env) report(f *fleet.Fleet, percents ...api.Percent) {
	e.Helper()
	for i, percent := range percents {
		e.reportLoad(f, f.Nodes[i], fleet.Load{System: amount(percent.Of(f.Size.CPU), 1500)})
	}
}

func (e *env) reportLoad(f *fleet.Fleet, node string, load fleet.Load) {
	e.Helper()
	e.whenSeen("nodemetrics", node, func() error { return f.Report(e.ctx, node, load) })
}

// placed waits until the fleet has so many pods, all with a node, and counts them by node.
func (e *env) placed(f *fleet.Fleet, count int) (byNode map[string]int) {
	e.Helper()
	e.await(func() error {
		pods, err := f.Settle(e.ctx, count)
		byNode = map[string]int{}
		for _, pod := range pods {
			byNode[pod.Spec.NodeName]++
			if pod.Spec.NodeName == "" {
				err = fmt.Errorf("%s: %s", pod.Name, fleet.Refusal(pod))
			}
		}
		return err
	})
	return byNode
}

func (e *env) awaitRefusal(f *fleet.Fleet, name, inMessage string) {
	e.Helper()
	e.await(func() error {
		pod, err := cluster.Get[corev1.Pod](e.ctx, e.cluster, "/api/v1/namespaces/"+f.Name+"/pods/"+name)
		e.must(err)
		e.must(unless(pod.Spec.NodeName == "", "%s went to %s", name, pod.Spec.NodeName))
		return unless(strings.Contains(fleet.Refusal(pod), inMessage),
			"%s is refused with %q, not %q", name, fleet.Refusal(pod), inMessage)
	})
}
