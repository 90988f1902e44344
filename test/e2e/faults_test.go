package e2e

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/cpuset"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/test/cluster"
)

// fault's inject returns what ends it, if it is to last until after the release.
type fault struct {
	name   string
	inject func(*storm) (mend func())
}

// faults leaves most to the long run. TestRestartsWithEveryFeatureOn and the in-process tests have those too.
func faults(guest bool) []fault {
	all := []fault{
		{"kills", kills},
		{"unwritable-state", unwritableState},
	}
	if long() {
		all = append(all,
			fault{"kubelet", restarts("kubelet")},
			fault{"containerd", restarts("containerd")},
			fault{"api-restart", apiRestart},
			fault{"garbled-state", garbledState},
			fault{"api-away", apiAway},
			fault{"objects-deleted", objectsDeleted},
			fault{"two-agents", twoAgents})
	}
	// These would change the whole machine.
	if guest {
		all = append(all,
			fault{"cpu-offline", cpuOffline},
			fault{"clock-jump", clockJump},
			fault{"hung-nvml", hungNVML})
	}
	return all
}

func TestFaults(t *testing.T) {
	seed, err := strconv.ParseUint(cmp.Or(os.Getenv("HEADROOM_TEST_SEED"), "1"), 10, 64)
	if err != nil {
		t.Fatalf("SEED: %v", err)
	}
	t.Logf("the seed is %d", seed)
	test := func(e *env) {
		s := newStorm(e, seed)
		chosen := faults(e.node.Guest())
		s.random.Shuffle(len(chosen), func(i, j int) { chosen[i], chosen[j] = chosen[j], chosen[i] })
		// Last, since no pod runs on undisturbed through it.
		if e.node.Guest() {
			chosen = append(chosen, fault{"reboot", reboot})
		}
		for _, f := range chosen {
			e.step(f.name, func(e *env) {
				s.env = e
				s.weather(f)
			})
		}
	}
	on(t, "host", test)
	if long() {
		on(t, "guest", test)
	}
}

// findAgent is a script that waits for the agent's process, and sets pid.
const findAgent = `for _ in {1..3000}; do
	pid=$(grep -lsx headroom-agent /proc/[0-9]*/comm | cut -d/ -f3)
	[ -z "$pid" ] || break; sleep 0.1
done
`

// killAgent runs a script between freezing the agent and killing it, and another once it has gone.
func (s *storm) killAgent(before, after string) {
	s.Helper()
	s.sh("%s kill -STOP $pid\n%s\nkill -KILL $pid; while [ -e /proc/$pid ]; do sleep 0.02; done\n%s",
		findAgent, before, after)
	s.restarts++
}

func (s *storm) awaitNewAgent() {
	s.Helper()
	s.await(func() error { return s.node.AgentRestarts(s.ctx, s.restarts) })
	s.awaitFreshReport()
}

func (e *env) awaitFreshReport() {
	e.Helper()
	since := time.Now()
	e.awaitReport(func(r api.NodeMetricStatus) error {
		return unless(r.UpdateTime.After(since.Add(-time.Second)) && time.Until(r.UpdateTime.Time) < time.Minute,
			"the report is of %v", r.UpdateTime)
	})
}

// kills strikes anywhere from an agent's first instruction to well into its loop.
func kills(s *storm) func() {
	count, within := 5, 3*time.Second
	switch {
	case s.node.Guest():
		count = 20
		within = 15 * time.Second
	case long():
		count = 180
	}
	for range count {
		s.sh("%s sleep %f; kill -KILL $pid; while [ -e /proc/$pid ]; do sleep 0.02; done",
			findAgent, s.random.Float64()*within.Seconds())
		s.restarts++
	}
	s.awaitNewAgent()
	return nil
}

func restarts(daemon string) func(*storm) func() {
	return func(s *storm) func() {
		time.Sleep(time.Duration(s.random.Int64N(int64(3 * time.Second))))
		s.restart(daemon)
		s.awaitRound()
		s.awaitFeature(api.FeatureNRI, api.StateActive, "")
		return nil
	}
}

// withoutAPI kills the API server, and keeps it down while a function runs.
func (s *storm) withoutAPI(meanwhile func()) {
	s.Helper()
	const files = "/var/lib/lab/kube-apiserver"
	defer func() {
		s.must(os.Remove(files + ".hold"))
		s.await(func() error {
			_, err := cluster.Run(s.ctx, "kubectl", "get", "--raw", "/readyz")
			return err
		})
	}()
	_, err := cluster.Run(s.ctx, "bash", "-ec", fmt.Sprintf("touch %s.hold; kill -KILL $(<%[1]s.pid)", files))
	s.must(err)
	meanwhile()
}

func apiRestart(s *storm) func() {
	s.withoutAPI(func() {})
	s.awaitRound()
	return nil
}

// apiAway has memory run short, and recover, while no eviction can be made. Then
// the agent restarts, and another writer undoes a limit that it knows nothing of.
func apiAway(s *storm) func() {
	away, margin := 20*time.Second, 800
	if long() {
		away = 5 * time.Minute
	}
	if s.node.Guest() {
		margin = 300
	}
	// Only a pod that would free enough is ever evicted.
	s.hold(s.burstable, margin/2)
	defer s.hold(s.burstable, 0)
	threshold := s.memoryPercent(margin)
	eviction := fmt.Sprintf("eviction: {memory: {thresholdPercent: %.1f, reliefPercent: 1}}\n", threshold)
	s.settle(eviction + fixed(api.MethodQuota))
	address := s.agent().Status.PodIP
	quota := s.node.QuotaFile(s.burstable.Cgroup)
	s.withoutAPI(func() {
		back := time.Now().Add(away)
		s.hold(s.proxy, 3*margin)
		s.await(func() error {
			series, err := cluster.Fetch(s.ctx, "GET", "http://"+address+":9753/metrics")
			const failing = `headroom_feature_state{feature="Eviction",state="Failing"}`
			return errors.Join(err, unless(strings.Contains(series, failing), "no eviction has been tried"))
		})
		s.hold(s.proxy, 0)
		time.Sleep(time.Until(back) / 2)
		s.killAgent("", fmt.Sprintf("echo '%s' >%s", s.noQuota(), quota))
		s.await(func() error { return unless(s.read(quota) != s.noQuota(), "the quota has not been repaired") })
		time.Sleep(time.Until(back))
	})
	s.awaitNewAgent()
	s.awaitRound()
	return nil
}

const stateDir = "/var/lib/headroom"

// unwritableState moves the state folder to a file system of its own, which is first full and then read-only.
func unwritableState(s *storm) (mend func()) {
	s.Helper()
	const aside = "rm -rf /run/state; cp -a " + stateDir + " /run/state; "
	const back = "; cp -a /run/state/. " + stateDir + "; rm -r /run/state"
	s.killAgent(aside+"mount -t tmpfs -o size=24m state "+stateDir+back, "! cat /dev/zero >"+stateDir+"/filler")
	s.awaitNewAgent()
	s.awaitRound()
	s.awaitFeature(api.FeatureStorage, api.StateFailing, "")
	// This one's successor finds a journal that is out of date.
	s.killAgent("", "rm "+stateDir+"/filler; mount -o remount,ro "+stateDir)
	s.awaitNewAgent()
	s.awaitFeature(api.FeatureStorage, api.StateFailing, "read-only")
	return func() {
		s.killAgent(aside+"umount -l "+stateDir+back, "")
		s.awaitNewAgent()
		s.awaitFeature(api.FeatureStorage, api.StateActive, "")
	}
}

// garbledState also unmarks a pod meanwhile, so that no policy leads the new agent to its files.
func garbledState(s *storm) func() {
	weight := s.node.WeightFile(s.guaranteed.Cgroup)
	s.awaitFile(weight, s.lowestWeight())
	script := "cd " + stateDir
	files := []string{"journal.json", "limits.json", "pins.json", "config.json", "peaks.json", "history-node"}
	for _, file := range files {
		script += fmt.Sprintf("; truncate -s %d %s", s.random.IntN(12), file)
		if s.random.IntN(2) == 0 {
			script += fmt.Sprintf("; printf '\\%o\\0}' >>%s", s.random.IntN(256), file)
		}
	}
	s.sh("%s kill -STOP $pid", findAgent)
	s.annotate("", s.guaranteed)
	s.killAgent(script, "")
	s.awaitFile(weight, s.node.Either("204", "8"))
	s.annotate("batch", s.guaranteed)
	s.awaitNewAgent()
	s.sh("rm %s/journal.json.unreadable; rm -f %[1]s/*.unreadable", stateDir)
	return nil
}

// objectsDeleted puts the Node back as its kubelet would, before the pods of a missing node are collected.
func objectsDeleted(s *storm) func() {
	s.kubectl("delete", "nodemetric", s.node.Name)
	s.awaitFreshReport()

	path := "/api/v1/nodes/" + s.node.Name
	node, err := cluster.Get[corev1.Node](s.ctx, s.cluster, path)
	s.must(errors.Join(err, s.cluster.Delete(s.ctx, path)))
	old := node.UID
	node.ObjectMeta = metav1.ObjectMeta{Name: node.Name, Labels: node.Labels, Annotations: node.Annotations}
	for _, list := range []corev1.ResourceList{node.Status.Capacity, node.Status.Allocatable} {
		delete(list, api.BatchCPU)
		delete(list, api.BatchMemory)
	}
	s.must(s.cluster.Create(s.ctx, "/api/v1/nodes", node))
	for _, resource := range []string{"nodemetrics", "nodetopologies"} {
		s.await(func() error {
			objectPath := "/apis/headroom.dev/v1alpha1/" + resource + "/" + s.node.Name
			object, err := cluster.Get[metav1.PartialObjectMetadata](s.ctx, s.cluster, objectPath)
			if err != nil {
				return err
			}
			return unless(len(object.OwnerReferences) == 1 && object.OwnerReferences[0].UID != old,
				"%s belongs to %v", resource, object.OwnerReferences)
		})
	}
	return nil
}

func twoAgents(s *storm) func() {
	s.Cleanup(func() { s.sh("rm -rf /run/second") })
	refusals := map[string]string{
		stateDir:      "another agent holds",
		"/run/second": "another agent manages the pods",
	}
	for dir, want := range refusals {
		said := s.sh("%s ! timeout 200 /proc/$pid/exe --node-name %s --kubeconfig /var/lib/lab/kubeconfig "+
			"--listen 127.0.0.1:0 --state-dir %s 2>&1", findAgent, s.node.Name, dir)
		if !strings.Contains(said, want) {
			s.Errorf("with %s, a second agent said: %s", dir, said)
		}
	}
	return nil
}

// cpuOffline takes the service's own CPU, and gives it back only after the release.
func cpuOffline(s *storm) func() {
	// This file is the agent's choice. The kernel takes the CPU out of the effective set by itself.
	file := s.node.File(s.container(s.service, "main"), "cpuset.cpus")
	pinned := func(without int) (set cpuset.CPUSet) {
		s.await(func() (err error) {
			set, err = cpuset.Parse(s.read(file))
			onOneCore := !set.IsEmpty() && set.Size() <= 2 && !set.Contains(without)
			return errors.Join(err, unless(onOneCore, "the service has CPUs %q", set))
		})
		return set
	}
	// CPU 0 cannot go offline.
	cpu := slices.Max(pinned(-1).List())
	online := func(n int) { s.sh("echo %d >/sys/devices/system/cpu/cpu%d/online", n, cpu) }
	s.Cleanup(func() { online(1) })
	online(0)
	pinned(cpu)
	return func() { online(1) }
}

// jumpClock sets the guest's clock a day ahead while a function runs.
func (e *env) jumpClock(meanwhile func()) {
	e.Helper()
	set := func(ahead time.Duration) { e.sh("date -s @%.3f", float64(time.Now().Add(ahead).UnixMilli())/1000) }
	e.Cleanup(func() { set(0) })
	set(25 * time.Hour)
	e.awaitReport(func(r api.NodeMetricStatus) error {
		return unless(time.Until(r.UpdateTime.Time) > 24*time.Hour, "the report is of %v", r.UpdateTime)
	})
	meanwhile()
	set(0)
	e.awaitFreshReport()
}

func clockJump(s *storm) func() {
	s.jumpClock(s.awaitRound)
	return nil
}

func hungNVML(s *storm) func() {
	s.installGPUs()
	s.awaitFeature(api.FeatureGPU, api.StateActive, "GPUs: 4")
	s.setGPUs("hang")
	s.awaitFeature(api.FeatureGPU, api.StateFailing, "has not answered")
	return nil
}

// reboot gives nothing the chance to stop.
func reboot(s *storm) func() {
	const bootID = "/proc/sys/kernel/random/boot_id"
	old := s.read(bootID)
	s.sh("sync; (sleep 1; echo b >/proc/sysrq-trigger) >/dev/null 2>&1 &")
	s.await(func() error {
		now, err := s.node.Sh(s.ctx, "cat "+bootID)
		return errors.Join(err, unless(now != old, "the guest has not rebooted"))
	})
	s.rebooted = true
	s.restarts++
	for _, pod := range append(s.shapes(), s.service, s.proxy, s.witness) {
		s.await(func() error {
			pod.Pod = s.pod(pod)
			status := pod.Status.ContainerStatuses[0]
			return unless(status.RestartCount == 1 && status.Ready && pod.Status.PodIP != "",
				"%s is not back: %+v", pod.Name, pod.Status)
		})
	}
	s.awaitNewAgent()
	return nil
}

func ignoreNotFound(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
