package e2e

import (
	"fmt"
	"maps"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/types"

	batchv1 "k8s.io/api/batch/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/headroom-dev/headroom/central/jobs"
	"github.com/headroom-dev/headroom/internal/borrow"

	corev1 "k8s.io/api/core/v1"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/test/cluster"
	"github.com/headroom-dev/headroom/test/fleet"
)

const (
	rackKey, zoneKey = "topology.kubernetes.io/rack", corev1.LabelTopologyZone
	gangKey          = "scheduling.x-k8s.io/pod-group"
	quotaKey         = "quota.scheduling.koordinator.sh/name"
)

func TestJobs(t *testing.T) {
	onPlane(t, planeOptions{alone: true}, func(e *env) {
		e.kubectl("create", "priorityclass", "low", "--value=-10")
		e.kubectl("create", "priorityclass", "high", "--value=100")
		e.deploy(e.cluster.Source+"/docs/examples/jobs/values.yaml", "scheduler.extraNames[0]="+kubeRayScheduler)
		e.sideBySide(
			testCase{"a gang binds whole", asJob(gangBindsWhole)},
			testCase{"every form of gang", asJob(everyFormOfGang)},
			testCase{"half-fitting gangs", asJob(halfFittingGangs)},
			testCase{"a time-out frees room", asJob(timeOutFreesRoom)},
			testCase{"a stuck gang is evicted", asJob(stuckGangIsEvicted)},
			testCase{"a started gang is left alone", asJob(startedGangIsLeftAlone)},
			testCase{"a Job restarts whole", asJob(jobRestartsWhole)},
			testCase{"collected pods count", asJob(collectedPodsCount)},
			testCase{"a gang gets its slot back", asJob(gangGetsItsSlotBack)},
			testCase{"a gang is rolled out and scaled", asJob(gangIsRolledOutAndScaled)},
			testCase{"a gang with devices", asJob(gangWithDevices)},
			testCase{"a gang shares a claim", asJob(gangSharesAClaim)},
			testCase{"a gang with local volumes", asJob(gangWithLocalVolumes)},
			testCase{"constraints between members", asJob(constraintsBetweenMembers)},
			testCase{"a failed plan is not repeated", asJob(failedPlanIsNotRepeated)},
			testCase{"running pods always count", asJob(runningPodsAlwaysCount)},
			testCase{"shielded pods do not borrow", asJob(shieldedPodsDoNotBorrow)},
			testCase{"KubeRay", asJob(kubeRay)},
			testCase{"the Spark operator", asJob(sparkOperator)},
			testCase{"Kubeflow Trainer", asJob(kubeflowTrainer)},
			testCase{"the defaults of ACK", asJob(defaultsOfACK)},
			testCase{"what autoscalers see", asJob(whatAutoscalersSee)},
			testCase{"random lives", asJob(randomLives)},
			testCase{"gang topology", asJob(gangTopology)},
			testCase{"borrowing and reclaim", asJob(borrowingAndReclaim)},
			testCase{"reclaim on full nodes", asJob(reclaimOnFullNodes)},
			testCase{"unbound pods are no minimum", asJob(unboundPodsAreNoMinimum)},
			testCase{"invalid objects", asJob(invalidObjects)},
			testCase{"batch goes first", asJob(batchGoesFirst)},
			testCase{"gangs are preempted whole", asJob(gangsArePreemptedWhole)},
			testCase{"a gang preempts", asJob(gangPreempts)},
			testCase{"random gangs and quotas", asJob(randomGangsAndQuotas)},
			testCase{"pools", asJob(poolsFillAndEmptyInOrder)},
			testCase{"a gang in pools", asJob(gangInPools)},
			testCase{"dependencies", asJob(dependenciesGoFirst)},
			testCase{"locality", asJob(podsGoToTheirData)},
			testCase{"disks and network", asJob(disksAndNetworkCount)},
			testCase{"labels", asJob(labelsFollowReports)},
			testCase{"strangers are hidden", asJob(strangersWorkloadsAreHidden)},
			testCase{"a namespace accepts a quota", asJob(aNamespaceAcceptsAQuota)},
			testCase{"victims learn no names", asJob(victimsLearnNoNames)},
		)
		// These need a short queue: a borrower has the lowest priority, and that gang has two seconds.
		e.run("lent resources and GPUs", asJob(quotaCountsLentResourcesAndGPUs))
		e.run("a budget keeps all or none", asJob(budgetKeepsAllOrNone))
		// These stop the scheduler.
		e.run("a restart in mid-gang", asJob(restartInMidGang))
		e.run("off", asJob(offTakesRightsAndKeepsObjects))
	})
}

func asJob(test func(job)) func(*env) {
	return func(e *env) { test(job{env: e}) }
}

// job is a test with a fleet of its own.
type job struct {
	*env
	f *fleet.Fleet
}

// on makes the fleet, of nodes with so many CPUs.
func (j job) on(nodes int, cpus api.Millicores) job {
	j.f = j.fleet(nodes, amount(1000*cpus, 16<<10))
	return j
}

// label gives the nodes, in turn, these values of a key.
func (j job) label(key string, values ...string) {
	j.Helper()
	for i, value := range values {
		j.must(j.f.Label(j.ctx, j.f.Nodes[i], map[string]string{key: value}))
	}
}

// k is kubectl in the fleet's namespace.
func (j job) k(args ...string) string {
	j.Helper()
	return j.kubectl(append(args, "--namespace="+j.f.Name)...)
}

func (j job) apply(format string, args ...any) {
	j.Helper()
	j.k("apply", "--validate=strict", "--filename="+j.file(fmt.Sprintf(format, args...)))
}

// example applies one as it stands, but for what sends its pods to the fleet. edits are pairs of old and new text.
func (j job) example(name string, edits ...string) {
	j.Helper()
	text, err := os.ReadFile(j.cluster.Source + "/docs/examples/jobs/" + name + ".yaml")
	j.must(err)
	schedulerName := regexp.MustCompile(`(?m)^( *)schedulerName: .*$`)
	onFleet := "$0\n${1}nodeSelector: {fleet: " + j.f.Name + "}\n" +
		"${1}tolerations: [{key: fleet, operator: Exists}]\n" +
		"${1}terminationGracePeriodSeconds: 0"
	edited := strings.NewReplacer(edits...).Replace(string(text))
	j.apply("%s", schedulerName.ReplaceAllString(edited, onFleet))
}

// pods makes NAME-0 and so on, and does not create them. A mark is KEY=VALUE: an annotation if the key is ours or
// Koordinator's for gangs, a priority class if it is "priority", and otherwise a label.
func (j job) pods(name string, count int, cpus api.Millicores, marks ...string) (pods []*corev1.Pod) {
	for i := range count {
		pod := j.f.Pod(fmt.Sprint(name, "-", i), amount(1000*cpus, 16))
		pod.Labels["app"] = name
		pod.Annotations = map[string]string{}
		for _, mark := range marks {
			key, value, _ := strings.Cut(mark, "=")
			switch {
			case key == "priority":
				pod.Spec.PriorityClassName = value
			case strings.HasPrefix(key, "headroom.dev/") || strings.HasPrefix(key, "gang."):
				pod.Annotations[key] = value
			default:
				pod.Labels[key] = value
			}
		}
		pods = append(pods, pod)
	}
	return pods
}

func (j job) create(groups ...[]*corev1.Pod) {
	j.Helper()
	j.must(j.f.Create(j.ctx, slices.Concat(groups...)...))
}

// gangOf marks a gang that needs no PodGroup.
func gangOf(name string, minimum int, more ...string) []string {
	return append(more, gangKey+"="+name, fmt.Sprint("pod-group.scheduling.sigs.k8s.io/min-available=", minimum))
}

// named lists the pods, ended ones aside, whose names start with a word.
func (j job) named(name string) []*corev1.Pod {
	j.Helper()
	pods, err := j.f.Pods(j.ctx)
	j.must(err)
	return slices.DeleteFunc(pods, func(pod *corev1.Pod) bool {
		return !strings.HasPrefix(pod.Name, name+"-") || jobs.Ended(pod)
	})
}

// spread waits until a group's pods are on the nodes as a pattern says, such as "2 0 1".
func (j job) spread(name, pattern string) {
	j.Helper()
	j.await(func() error {
		counts := make([]int, len(j.f.Nodes))
		for _, pod := range j.named(name) {
			if i := slices.Index(j.f.Nodes, pod.Spec.NodeName); i >= 0 {
				counts[i]++
			}
		}
		got := strings.Trim(fmt.Sprint(counts), "[]")
		return unless(regexp.MustCompile("^("+pattern+")$").MatchString(got),
			"%s is placed %s, not %s: %s", name, got, pattern, j.refusals(name))
	})
}

func (j job) refusals(name string) []string {
	texts := map[string]bool{}
	for _, pod := range j.named(name) {
		texts[fleet.Refusal(pod)] = true
	}
	return slices.Sorted(maps.Keys(texts))
}

// stands waits until a group has so many pods with a node, and so many without, each of which gives a reason that
// contains inReason.
func (j job) stands(name string, bound, waiting int, inReason string) {
	j.Helper()
	var refused []*corev1.Pod
	j.await(func() error {
		pods := j.named(name)
		refused = slices.DeleteFunc(slices.Clone(pods), func(pod *corev1.Pod) bool { return pod.Spec.NodeName != "" })
		told := !slices.ContainsFunc(refused, func(pod *corev1.Pod) bool {
			return !strings.Contains(fleet.Refusal(pod), inReason)
		})
		return unless(len(pods) == bound+waiting && len(refused) == waiting && told,
			"%s has %d pods bound and %d waiting, not %d and %d for %q: %q",
			name, len(pods)-len(refused), len(refused), bound, waiting, inReason, j.refusals(name))
	})
	for _, pod := range refused {
		j.awaitEvent(pod.Name+",involvedObject.namespace="+j.f.Name, "FailedScheduling", inReason)
	}
}

func (j job) bound(name string, count int) {
	j.Helper()
	j.stands(name, count, 0, "")
}

func (j job) remove(name string) { j.k("delete", "pods", "--selector=app="+name) }

// ready and succeed do a kubelet's part.
func (j job) ready(name string) { j.must(j.f.Run(j.ctx, j.named(name))) }

func (j job) succeed(pods []*corev1.Pod) { j.end(corev1.PodSucceeded, pods...) }

func (j job) end(phase corev1.PodPhase, pods ...*corev1.Pod) {
	j.Helper()
	for _, pod := range pods {
		status := fmt.Sprintf(`{"status":{"phase":%q,"conditions":[{"type":"Ready","status":"False"}]}}`, phase)
		_, err := j.f.Kube.CoreV1().Pods(j.f.Name).
			Patch(j.ctx, pod.Name, types.StrategicMergePatchType, []byte(status), metav1.PatchOptions{}, "status")
		if !apierrors.IsNotFound(err) {
			j.must(err)
		}
	}
}

// workload makes a pod for a Deployment or a Job, which take its name.
func (j job) workload(name string, cpus api.Millicores, marks ...string) *corev1.Pod {
	pod := j.pods(name, 1, cpus, marks...)[0]
	pod.Name = name
	return pod
}

// runJob makes a Job of a pod.
func (j job) runJob(pod *corev1.Pod, spec batchv1.JobSpec) {
	j.Helper()
	spec.Template.Labels = pod.Labels
	spec.Template.Annotations = pod.Annotations
	spec.Template.Spec = pod.Spec
	spec.Template.Spec.RestartPolicy = corev1.RestartPolicyNever
	made := &batchv1.Job{ObjectMeta: metav1.ObjectMeta{Name: pod.Name}, Spec: spec}
	_, err := j.f.Kube.BatchV1().Jobs(j.f.Name).Create(j.ctx, made, metav1.CreateOptions{})
	j.must(err)
}

// events lists the messages of the fleet's Events with a reason.
func (j job) events(reason string) string {
	return j.k("get", "events", "--field-selector=reason="+reason,
		`--output=jsonpath={range .items[*]}{.message}{"\n"}{end}`)
}

// shows waits until a JSONPath of an object has some text.
func (j job) shows(object, path, want string) {
	j.Helper()
	j.says("kubectl get --namespace="+j.f.Name+" "+object+" --output=jsonpath={"+path+"}", want)
}

func (j job) scale(deployment string, replicas int) {
	j.k("scale", "deployment", deployment, fmt.Sprint("--replicas=", replicas))
}

func invalidObjects(j job) {
	j = j.on(1, 4)
	const (
		group  = "scheduling.x-k8s.io/v1alpha1, kind: PodGroup"
		quota  = "scheduling.x-k8s.io/v1alpha1, kind: ElasticQuota"
		policy = "scheduling.alibabacloud.com/v1alpha1, kind: ResourcePolicy"
	)
	for _, c := range []struct{ kind, spec, cause string }{
		{group, "{minMember: 0}", "spec.minMember"}, {group, "{minMembers: 2}", "minMembers"},
		{quota, "{max: {cpu: lots}}", "spec.max.cpu"}, {quota, `{min: {cpu: "-1"}}`, "spec.min.cpu"},
		{policy, "{units: []}", "spec.units"}, {policy, "{units: [{resource: eci}]}", "spec.units[0].resource"},
	} {
		file := j.file(fmt.Sprintf("---\n{apiVersion: %s, metadata: {name: bad}, spec: %s}", c.kind, c.spec))
		j.refuses("kubectl create --namespace="+j.f.Name+" --filename="+file, c.cause)
	}
	const parent = "labels: {quota.scheduling.koordinator.sh/parent: "
	for _, c := range []struct{ kind, resource, name, metadata, spec, mark, cause string }{
		{
			group, "podgroups.scheduling.x-k8s.io", "keys", "annotations: {headroom.dev/topology-required: 'a rack'}",
			"{minMember: 1}", gangKey, `"a rack" is not a label key`,
		},
		{
			policy, "resourcepolicy", "shadow", "",
			"{selector: {policy: shadow}, units: [{}, {nodeSelector: {pool: spot}}]}",
			"policy", "spec.units[1] can get no pod",
		},
		{quota, "elasticquota", "upside", "", "{min: {cpu: 4}, max: {cpu: 2}}", quotaKey, "4 of cpu is above spec.max"},
		{quota, "elasticquota", "typo", "", "{max: {cpus: 2}}", quotaKey, "cpus is not a resource"},
		{quota, "elasticquota", "egg", parent + "hen}", "{}", quotaKey, "no ElasticQuota is named hen"},
		{quota, "elasticquota", "hen", parent + "egg}", "{}", "", "cycle: hen -> egg -> hen"},
	} {
		j.apply("---\n{apiVersion: %s, metadata: {name: %s, %s}, spec: %s}", c.kind, c.name, c.metadata, c.spec)
		j.shows(c.resource+"/"+c.name, ".status.conditions[0].message", c.cause)
		if c.mark != "" {
			j.create(j.pods(c.name, 1, 1, c.mark+"="+c.name))
			j.stands(c.name, 0, 1, c.cause)
		}
	}
	after := j.pods("after", 1, 1, quotaKey+"=upside", "headroom.dev/after=db")
	space := j.pods("space", 1, 1, "headroom.dev/local-space=50", quotaKey+"=upside")
	j.create(after, space)
	j.stands("after", 0, 1, `"db" is not KIND/NAME`)

	// Mending the object, or the pod, is enough.
	j.k("patch", "elasticquota", "upside", "--type=merge", "--patch", `{"spec":{"max":{"cpu":4}}}`)
	j.bound("upside", 1)
	j.stands("space", 0, 1, `"50" is not a quantity from 1Mi`)
	j.k("annotate", "pods", "after-0", "space-0", "headroom.dev/after-", "headroom.dev/local-space-")
	j.bound("after", 1)
	j.bound("space", 1)
}

func offTakesRightsAndKeepsObjects(j job) {
	j = j.on(1, 4)
	may := func(expect func(string, ...string), answer string) {
		for program, rights := range map[string][]string{
			schedulerName: {"create pods --subresource=eviction", "list jobs", "list elasticquotas"},
			borrow.ControllerName: {
				"patch nodes", "patch pods", "patch podgroups.scheduling.x-k8s.io --subresource=status",
			},
		} {
			account := "system:serviceaccount:" + cluster.Namespace + ":" + program
			for _, right := range rights {
				expect("kubectl auth can-i --all-namespaces --as="+account+" "+right, answer)
			}
		}
	}
	may(j.says, "yes")
	token := j.token(borrow.ControllerName)
	err := j.cluster.Send(j.ctx, token, http.MethodPatch, "/api/v1/nodes/"+j.f.Nodes[0],
		`{"metadata":{"labels":{"a":"b"}}}`)
	j.must(unless(strings.Contains(fmt.Sprint(err), "only a node's labels under"), "labelling a node gave %v", err))
	j.example("gang")
	j.stands("train", 0, 4, "gang train")
	j.deploy("scheduler.enabled=true,controller.enabled=false")
	may(j.refuses, "no")
	j.stands("train", 2, 2, "Insufficient cpu")
	j.shows("podgroups.scheduling.x-k8s.io/train", ".spec.minMember", "4")
}
