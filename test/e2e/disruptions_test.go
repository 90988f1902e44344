package e2e

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/informers"
	corelisters "k8s.io/client-go/listers/core/v1"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/borrow"
	"github.com/headroom-dev/headroom/test/fleet"
)

const (
	disruptedJobs = 320
	jobsAtOnce    = 20
	// podsPerOffer is how many of the Jobs' pods a node's full offer holds.
	podsPerOffer = 10
	// exitOnSignalKey is an annotation of these pods: the code with which the program answers SIGTERM.
	exitOnSignalKey = "test/exit-on-sigterm"
)

// TestNoJobLosesWork runs Jobs with no retry to spend on a real API server, Job controller and scheduler. The kubelets
// are simulated, and know which programs ran to their end. TestUnmodifiedWorkloadsBorrow has a real one.
func TestNoJobLosesWork(t *testing.T) {
	onPlane(t, planeOptions{kubernetes: os.Getenv("HEADROOM_TEST_NEWEST")}, func(e *env) {
		e.deploy()
		f := e.fleet(8, amount(4000, 16<<10))
		e.team(f.Name, borrowLabel)
		e.awaitAdmitted(f.Name, conversionCase{spec: oneContainer, want: borrower})
		k := e.newKubelets(f)
		waiting := e.disruptedJobs(f, k.random)

		// The Jobs arrive as others end, so that the scheduler is not kept busy by a long queue.
		var jobs []batchv1.Job
		ended := 0
		restarts := []string{"kube-controller-manager", "kube-apiserver", "kube-controller-manager"}
		progress := time.Now()
		for ended < disruptedJobs {
			if unfinished := disruptedJobs - len(waiting) - ended; unfinished <= 40 && len(waiting) > 0 {
				e.apply(f.Name, waiting[:jobsAtOnce]...)
				waiting = waiting[jobsAtOnce:]
			}
			if len(restarts) > 0 && ended > disruptedJobs*(4-len(restarts))/5 {
				e.crash(restarts[0])
				restarts = restarts[1:]
			}
			k.runFor(500 * time.Millisecond)
			list, err := f.Kube.BatchV1().Jobs(f.Name).List(e.ctx, metav1.ListOptions{ResourceVersion: "0"})
			e.must(err)
			jobs = slices.DeleteFunc(list.Items, func(job batchv1.Job) bool { return verdict(&job) == "" })
			if len(jobs) > ended {
				ended = len(jobs)
				progress = time.Now()
			}
			e.must(unless(time.Since(progress) < e.patience, "only %d Jobs have ended", ended))
		}

		for _, job := range jobs {
			if done := len(k.done[job.Name]); verdict(&job) != "Complete" || done < int(*job.Spec.Completions) {
				e.Errorf("%s is %s, with %d of its %d parts done", job.Name, verdict(&job), done, *job.Spec.Completions)
			}
		}
		e.Logf("disruptions: %v", k.counts)
		for _, kind := range []string{"evicted", "deleted", "drained", "rejected", "exited with 0", "exited with 143"} {
			e.must(unless(k.counts[kind] >= 3, "too few pods were %s: %v", kind, k.counts))
		}
	})
}

// disruptedJobs gives manifests of every kind, in a random order. Their names say what they are.
func (e *env) disruptedJobs(f *fleet.Fleet, random *rand.Rand) (manifests []string) {
	kinds := []struct{ name, restartPolicy, fields string }{
		{"never", "Never", "backoffLimit: 0,"},
		{"onfailure", "OnFailure", "backoffLimit: 0,"},
		{"never-indexed", "Never", "backoffLimit: 0, completionMode: Indexed,"},
		{"onfailure-indexed", "OnFailure", "backoffLimit: 0, completionMode: Indexed,"},
		{"per-index", "Never", "backoffLimitPerIndex: 0, completionMode: Indexed,"},
		{"late-replacement", "OnFailure", "backoffLimit: 0, podReplacementPolicy: Failed,"},
		{"exit-code-rule", "Never", "backoffLimit: 0, " + exitCodeRule},
		{"converted", "Never", "backoffLimit: 0,"},
	}
	for i := range 2 * len(kinds) {
		kind, exit := kinds[i/2], []int{0, 143}[i%2]
		manifest := fmt.Sprintf(`{apiVersion: batch/v1, kind: Job, metadata: {name: %s-exit%d-SERIAL}, spec: {
			completions: 77, parallelism: 2, %s template: {metadata: {annotations: {%s: "%[2]d"}}, spec: {%[5]s}}}}`,
			kind.name, exit, kind.fields, exitOnSignalKey, onFleet(f, kind.restartPolicy, 1))
		if kind.name == "converted" {
			manifest, _ = e.convert(manifest, "")
		}
		for serial := range disruptedJobs / (2 * len(kinds)) {
			fill := strings.NewReplacer("SERIAL", strconv.Itoa(serial),
				"completions: 77", fmt.Sprint("completions: ", 1+serial%2))
			manifests = append(manifests, fill.Replace(manifest))
		}
	}
	random.Shuffle(len(manifests), func(i, j int) { manifests[i], manifests[j] = manifests[j], manifests[i] })
	return manifests
}

// crash kills a program of the control plane, and starts it again.
func (e *env) crash(name string) {
	e.Helper()
	cmd := e.plane.running[name]
	e.plane.signal(name, syscall.SIGKILL)
	e.plane.start(name, cmd.Path, cmd.Args[1:]...)
	e.await(func() error {
		_, err := e.cluster.Kubectl(e.ctx, "get", "--raw", "/readyz")
		return err
	})
}

// kubelets plays the part of every node's kubelet, and disrupts the pods. A write that fails is made again at the
// next step, since each step acts on what the API shows.
type kubelets struct {
	*env
	fleet  *fleet.Fleet
	pods   corelisters.PodNamespaceLister
	random *rand.Rand
	// offers is each node's offer, in pods. published is what the scheduler has been told, which may lag.
	offers, published map[string]int
	programs          map[types.UID]*program
	// done holds, for each Job, the indexes or the pods whose work reached its end.
	done   map[string]map[string]bool
	counts map[string]int
}

type program struct {
	node      string
	stepsLeft int
	// report writes the pod's final status. It is nil while the program runs.
	report func() error
}

func (e *env) newKubelets(f *fleet.Fleet) *kubelets {
	ctx, stop := context.WithCancel(e.ctx)
	e.Cleanup(stop)
	seed, err := strconv.ParseUint(cmp.Or(os.Getenv("HEADROOM_TEST_SEED"), "1"), 10, 64)
	e.must(err)
	e.Logf("the seed is %d", seed)
	random := rand.New(rand.NewPCG(seed, 0))
	factory := informers.NewSharedInformerFactoryWithOptions(f.Kube, 0, informers.WithNamespace(f.Name))
	k := &kubelets{
		env: e, fleet: f, pods: factory.Core().V1().Pods().Lister().Pods(f.Name), random: random,
		offers: map[string]int{}, published: map[string]int{}, programs: map[types.UID]*program{},
		done: map[string]map[string]bool{}, counts: map[string]int{},
	}
	factory.Start(ctx.Done())
	for _, node := range f.Nodes {
		k.offers[node] = podsPerOffer
	}
	return k
}

func (k *kubelets) runFor(duration time.Duration) {
	steps := time.NewTicker(100 * time.Millisecond)
	defer steps.Stop()
	for end := time.Now().Add(duration); time.Now().Before(end); <-steps.C {
		pods, err := k.pods.List(labels.Everything())
		k.must(err)
		pods = slices.DeleteFunc(pods, func(pod *corev1.Pod) bool { return pod.Spec.NodeName == "" })
		slices.SortFunc(pods, func(a, b *corev1.Pod) int { return strings.Compare(a.Name, b.Name) })
		var writes []func() error
		for _, pod := range pods {
			writes = append(writes, k.sync(pod))
		}
		writes = slices.Concat(writes, k.publish(), k.disrupt(pods))
		writes = slices.DeleteFunc(writes, func(write func() error) bool { return write == nil })
		_ = fleet.Each(writes, func(write func() error) error { return write() })
	}
}

// sync takes a pod one step on, and returns what its kubelet writes, if anything.
func (k *kubelets) sync(pod *corev1.Pod) (write func() error) {
	ended := pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
	p := k.programs[pod.UID]
	switch {
	case ended && pod.DeletionTimestamp != nil:
		return func() error {
			return k.fleet.Kube.CoreV1().Pods(pod.Namespace).Delete(k.ctx, pod.Name, *metav1.NewDeleteOptions(0))
		}
	case ended:
	case p == nil:
		k.must(unless(borrow.Amount(pod).CPU > 0, "%s does not borrow: %s", pod.Name, summarise(pod)))
		k.programs[pod.UID] = &program{node: pod.Spec.NodeName, stepsLeft: 2 + k.random.IntN(10)}
		k.admit(pod)
	case p.report != nil:
		return p.report
	case pod.DeletionTimestamp != nil:
		code, err := strconv.ParseInt(pod.Annotations[exitOnSignalKey], 10, 32)
		k.must(err)
		k.counts[fmt.Sprint("exited with ", code)]++
		p.report = func() error { return k.fleet.Exit(k.ctx, pod, int32(code), "") }
	case pod.Status.Phase == corev1.PodPending:
		return func() error { return k.fleet.Start(k.ctx, pod) }
	case p.stepsLeft > 0:
		p.stepsLeft--
	default:
		job := pod.Labels[batchv1.JobNameLabel]
		part, indexed := pod.Annotations[batchv1.JobCompletionIndexAnnotation]
		if !indexed {
			part = pod.Name
		}
		if k.done[job] == nil {
			k.done[job] = map[string]bool{}
		}
		k.done[job][part] = true
		p.report = func() error { return k.fleet.Exit(k.ctx, pod, 0, "") }
	}
	return nil
}

// admit rejects a pod if its node runs more than it offers.
func (k *kubelets) admit(pod *corev1.Pod) {
	running := 0
	for p := range maps.Values(k.programs) {
		if p.node == pod.Spec.NodeName && p.report == nil {
			running++
		}
	}
	if p := k.programs[pod.UID]; p != nil && p.report == nil && running > k.offers[pod.Spec.NodeName] {
		k.counts["rejected"]++
		p.report = func() error { return k.fleet.Reject(k.ctx, pod) }
	}
}

func (k *kubelets) publish() (writes []func() error) {
	for _, node := range k.fleet.Nodes {
		if offer := k.offers[node]; offer != k.published[node] {
			k.published[node] = offer
			writes = append(writes, func() error {
				return k.fleet.Offer(k.ctx, node, amount(api.Millicores(1000*offer), 0))
			})
		}
	}
	return writes
}

func (k *kubelets) disrupt(pods []*corev1.Pod) (writes []func() error) {
	node := k.fleet.Nodes[k.random.IntN(len(k.fleet.Nodes))]
	drains := k.random.IntN(20) == 0
	// A kubelet that restarts admits its pods again, which matters only if the offer has changed.
	restarts := false
	if k.random.IntN(4) == 0 {
		restarts = k.random.IntN(2) == 0
		k.offers[node] = []int{1, podsPerOffer, podsPerOffer}[k.random.IntN(3)]
	}
	for _, pod := range pods {
		p := k.programs[pod.UID]
		evict := func() error { return k.fleet.Evict(k.ctx, pod) }
		switch luck := k.random.IntN(100); {
		case p == nil || p.report != nil || pod.DeletionTimestamp != nil:
		case drains && p.node == node:
			k.counts["drained"]++
			writes = append(writes, evict)
		case restarts && p.node == node:
			k.admit(pod)
		case luck < 2:
			k.counts["evicted"]++
			writes = append(writes, evict)
		case luck < 3:
			k.counts["deleted"]++
			writes = append(writes, func() error {
				return k.fleet.Kube.CoreV1().Pods(pod.Namespace).Delete(k.ctx, pod.Name, metav1.DeleteOptions{})
			})
		}
	}
	return writes
}
