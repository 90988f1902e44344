package e2e

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/diff"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/borrow"
)

// conversionCase is a pod, and what becomes of it: see summarise.
type conversionCase struct {
	name, metadata, spec, want string
	// limitRange puts it in a namespace with defaults.
	limitRange bool
	// guarded is why the guard keeps it on ordinary capacity. want then holds only with the guard off.
	guarded string
	// newestOnly is set if the oldest Kubernetes lacks one of its fields.
	newestOnly bool
	// restartPolicy is Never if it is empty.
	restartPolicy corev1.RestartPolicy
}

const (
	oneContainer = `containers: [{name: main, image: x, resources: {requests: {cpu: 1}}}]`
	borrower     = "headroom-borrower -100 batch; "
	leftAlone    = "everyday 7 ; main cpu=1; not borrowing: "
	// clusterDefault is the class of every pod that names none.
	clusterDefault = `{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: everyday},
		value: 7, globalDefault: true}`
	defaultsRange = `{apiVersion: v1, kind: LimitRange, metadata: {name: defaults}, spec: {limits: [
		{type: Container, default: {cpu: 900m, memory: 512Mi}, defaultRequest: {cpu: 100m}}]}}`
)

func conversionCases() []conversionCase {
	return []conversionCase{{
		name: "requests and limits",
		spec: `containers: [{name: main, image: x,
			resources: {requests: {cpu: 0.25, memory: 64Mi, ephemeral-storage: 1Gi}, limits: {cpu: 2, memory: 1Gi}}}]`,
		want: borrower + "main cpu=0 ephemeral-storage=1Gi batch-cpu=250 batch-memory=64Mi memory=0 " +
			"up to cpu=2 memory=1Gi; was main/cpu=250m,main/memory=64Mi",
	}, {
		name: "only limits",
		spec: `containers: [{name: main, image: x, resources: {limits: {cpu: 2007m, memory: 1.1Gi}}}]`,
		want: borrower + "main cpu=0 batch-cpu=2007 batch-memory=1181116006400m memory=0 " +
			"up to cpu=2007m memory=1181116006400m; was main/cpu=2007m,main/memory=1181116006400m",
	}, {
		name: "no resources",
		spec: `containers: [{name: main, image: x}]`,
		want: borrower + "main cpu=0 memory=0; was ",
	}, {
		name: "a LimitRange's defaults", limitRange: true,
		spec: `containers: [{name: main, image: x}]`,
		want: borrower + "main cpu=0 batch-cpu=100 batch-memory=512Mi memory=0 up to cpu=900m memory=512Mi; " +
			"was main/cpu=100m,main/memory=512Mi",
	}, {
		name: "init containers and sidecars",
		spec: `initContainers: [{name: init, image: x, resources: {requests: {cpu: 3}}},
			{name: side, image: x, restartPolicy: Always, resources: {requests: {memory: 1G}}}], ` + oneContainer,
		want: borrower + "init cpu=0 batch-cpu=3k memory=0; side cpu=0 batch-memory=1G memory=0; " +
			"main cpu=0 batch-cpu=1k memory=0; was init/cpu=3,side/memory=1G,main/cpu=1",
	}, {
		name: "pod-level requests", guarded: "the guard allows a borrower no pod-level resources",
		spec: `resources: {requests: {cpu: 2, memory: 1Gi}, limits: {cpu: 4, memory: 1Gi}},
			initContainers: [{name: side, image: x, restartPolicy: Always, resources: {requests: {cpu: 300m}}}], ` +
			oneContainer,
		want: borrower + "side cpu=0 batch-cpu=300 memory=0; main cpu=0 batch-cpu=1700 batch-memory=1073741824 " +
			"memory=0; pod cpu=0 memory=0 up to cpu=4 memory=1Gi; was side/cpu=300m,main/cpu=1,cpu=2,memory=1Gi",
	}, {
		name: "pod-level limits alone", guarded: "the guard allows a borrower no pod-level resources",
		spec: `resources: {limits: {cpu: 4, memory: 1G}}, ` + oneContainer,
		want: borrower + "main cpu=0 batch-cpu=1k batch-memory=1G memory=0; " +
			"pod cpu=0 memory=0 up to cpu=4 memory=1G; was main/cpu=1,memory=1G",
	}, {
		name: "lent resources by hand",
		spec: `containers: [{name: main, image: x,
			resources: {requests: {cpu: 10m}, limits: {kubernetes.io/batch-cpu: 700}}}]`,
		want: borrower + "main cpu=0 batch-cpu=700 memory=0 up to batch-cpu=700; was main/cpu=10m",
	}, {
		name: "requests in the environment",
		spec: `containers: [{name: main, image: x, resources: {requests: {cpu: 1500m, memory: 65M}}, env: [
			{name: PLAIN, value: text},
			{name: CPUS, valueFrom: {resourceFieldRef: {resource: requests.cpu}}},
			{name: MILLI, valueFrom: {resourceFieldRef: {resource: requests.cpu, divisor: 1m, containerName: main}}},
			{name: MIB, valueFrom: {resourceFieldRef: {resource: requests.memory, divisor: 1Mi}}},
			{name: LIMIT, valueFrom: {resourceFieldRef: {resource: limits.cpu}}}]}]`,
		want: borrower + "main cpu=0 batch-cpu=1500 batch-memory=65M memory=0 PLAIN=text CPUS=2 MILLI=1500 MIB=62 " +
			"LIMIT=; was main/cpu=1500m,main/memory=65M",
	}, {
		name: "a priority of its own", guarded: "the guard does not allow a borrower its PriorityClass",
		spec: `priorityClassName: everyday, ` + oneContainer,
		want: "everyday 7 batch; main cpu=0 batch-cpu=1k memory=0; was main/cpu=1",
	}, {
		name: "already batch", metadata: `annotations: {headroom.dev/qos: " Batch"}`, spec: oneContainer,
		want: borrower + "main cpu=0 batch-cpu=1k memory=0; was main/cpu=1",
	}, {
		name: "opted out", metadata: `labels: {headroom.dev/borrow: "false"}`, spec: oneContainer,
		want: "everyday 7 ; main cpu=1",
	}, {
		name: "a DaemonSet's", spec: oneContainer, want: leftAlone + "it belongs to a DaemonSet",
		metadata: `ownerReferences: [{apiVersion: apps/v1, kind: DaemonSet, name: d, uid: u}]`,
	}, {
		name: "a service", metadata: `annotations: {headroom.dev/qos: latency}`, spec: oneContainer,
		want: leftAlone + "its class is not batch",
	}, {
		name: "Koordinator's service", metadata: `labels: {koordinator.sh/qosClass: LS}`, spec: oneContainer,
		want: leftAlone + "its class is not batch",
	}, {
		name: "a class in the wrong place", metadata: `annotations: {koordinator.sh/qosClass: LS}`, spec: oneContainer,
		want: leftAlone + "its class is not batch",
	}, {
		name: "a service that opts in", metadata: borrowLabel, restartPolicy: "Always", spec: oneContainer,
		want: borrower + "main cpu=0 batch-cpu=1k memory=0; was main/cpu=1",
	}, {
		name: "restarted on failure", restartPolicy: "OnFailure", spec: oneContainer,
		want: borrower + "main cpu=0 batch-cpu=1k memory=0; was main/cpu=1",
	}, {
		name: "a runner's manager", restartPolicy: "Always", spec: oneContainer,
		want: leftAlone + "it does not run to completion, so it needs the label itself",
	}, {
		name: "Spark's driver", metadata: `labels: {spark-role: driver}`, spec: oneContainer,
		want: leftAlone + "other pods depend on it, so it needs the label itself",
	}, {
		name: "Ray's head", metadata: `labels: {ray.io/node-type: head}`, spec: oneContainer,
		want: leftAlone + "other pods depend on it, so it needs the label itself",
	}, {
		name: "in a PodGroup", newestOnly: true, spec: `schedulingGroup: {podGroupName: group}, ` + oneContainer,
		want: leftAlone + "it must keep the priority of its PodGroup",
	}, {
		name: "critical", spec: `priorityClassName: system-cluster-critical, ` + oneContainer,
		want: "system-cluster-critical 2000000000 ; main cpu=1; not borrowing: its priority is critical",
	}, {
		name: "bound", spec: `nodeName: a, ` + oneContainer,
		want: leftAlone + "it names its node, which may have nothing to lend",
	}, {
		name: "Windows", spec: `nodeSelector: {kubernetes.io/os: windows}, ` + oneContainer,
		want: leftAlone + "it is for Windows",
	}, {
		name: "not to be evicted", metadata: `annotations: {headroom.dev/eviction: "off"}`, spec: oneContainer,
		want: leftAlone + "it has the annotation headroom.dev/eviction",
	}, {
		name: "requests in a volume",
		spec: `volumes: [{name: v, projected: {sources: [{downwardAPI: {items: [
			{path: p, resourceFieldRef: {containerName: main, resource: requests.cpu}}]}}]}}], ` + oneContainer,
		want: leftAlone + "it reads requests through a Downward API volume, or reads another container's",
	}}
}

func (c conversionCase) manifest() string {
	return fmt.Sprintf("{apiVersion: v1, kind: Pod, metadata: {name: pod, %s}, "+
		"spec: {automountServiceAccountToken: false, restartPolicy: %s, %s}}",
		c.metadata, cmp.Or(c.restartPolicy, corev1.RestartPolicyNever), c.spec)
}

// namespace names one of the four that prepareConversions makes.
func (c conversionCase) namespace(kind string) string {
	if c.limitRange {
		return kind + "-defaults"
	}
	return kind
}

// summarise gives a pod's priority and class, each container's resources and environment, and our annotations.
func summarise(pod *corev1.Pod) string {
	describe := func(name string, resources corev1.ResourceRequirements) string {
		for i, list := range []corev1.ResourceList{resources.Requests, resources.Limits} {
			if i == 1 && len(list) > 0 {
				name += " up to"
			}
			for _, key := range slices.Sorted(maps.Keys(list)) {
				name += fmt.Sprintf(" %s=%s", strings.TrimPrefix(string(key), "kubernetes.io/"), list.Name(key, ""))
			}
		}
		return name
	}
	parts := []string{fmt.Sprint(pod.Spec.PriorityClassName, " ", *pod.Spec.Priority, " ", pod.Labels[api.ClassKey])}
	for _, c := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		text := describe(c.Name, c.Resources)
		for _, variable := range c.Env {
			text += " " + variable.Name + "=" + variable.Value
		}
		parts = append(parts, text)
	}
	if pod.Spec.Resources != nil {
		parts = append(parts, describe("pod", *pod.Spec.Resources))
	}
	if original, found := pod.Annotations[api.OriginalRequestsKey]; found {
		parts = append(parts, "was "+original)
	}
	if why, found := pod.Annotations[api.NotBorrowingKey]; found {
		parts = append(parts, "not borrowing: "+why)
	}
	return strings.Join(parts, "; ")
}

// pipe runs a program on some input, and returns its two outputs.
func (e *env) pipe(input, program string, args ...string) (out, notes string, err error) {
	var stdout, stderr bytes.Buffer
	cmd := e.cluster.Command(e.ctx, program, args...)
	cmd.Stdin = strings.NewReader(input)
	cmd.Stdout = &stdout
	cmd.Stderr = &stderr
	if err := cmd.Run(); err != nil {
		return "", "", fmt.Errorf("%s %v: %w: %s", program, args, err, &stderr)
	}
	return stdout.String(), stderr.String(), nil
}

// apply applies manifests that are written in flow style, where a tab is only white space.
func (e *env) apply(namespace string, manifests ...string) {
	e.Helper()
	_, _, err := e.pipe(asStream(manifests...), "kubectl", "apply", "--namespace", namespace, "--filename=-")
	e.must(err)
}

func asStream(manifests ...string) string {
	return "---\n" + strings.ReplaceAll(strings.Join(manifests, "\n---\n"), "\t", " ")
}

// team makes a namespace in which pods can be created at once.
func (e *env) team(name, metadata string, objects ...string) {
	e.Helper()
	e.apply(name, "{apiVersion: v1, kind: Namespace, metadata: {name: "+name+", "+metadata+"}}")
	e.kubectl("wait", "--for=create", "--timeout=2m", "serviceaccount/default", "--namespace", name)
	if len(objects) > 0 {
		e.apply(name, objects...)
	}
}

const (
	borrowLabel  = `labels: {headroom.dev/borrow: "true"}`
	allowedLabel = `labels: {headroom.dev/borrow: allowed}`
)

// admit returns what the API server would store for a manifest.
func admit[T corev1.Pod | batchv1.Job](e *env, namespace, manifest string, flags ...string) (*T, error) {
	create := []string{"create", "--dry-run=server", "--output=json", "--filename=-", "--namespace", namespace}
	out, _, err := e.pipe(asStream(manifest), "kubectl", append(create, flags...)...)
	if err != nil {
		return nil, err
	}
	object := new(T)
	return object, json.Unmarshal([]byte(out), object)
}

// convert returns the converted manifest without the context that was given beside it.
func (e *env) convert(manifest, context string, flags ...string) (converted, notes string) {
	e.Helper()
	out, notes, err := e.pipe(asStream(manifest, context), "headroom", append([]string{"convert"}, flags...)...)
	e.must(err)
	return strings.Split(out, "---\n")[1], notes
}

func (e *env) prepareConversions() {
	e.Helper()
	const critical = `{apiVersion: v1, kind: ResourceQuota, metadata: {name: critical}, spec: {hard: {pods: 9},
		scopeSelector: {matchExpressions: [
			{scopeName: PriorityClass, operator: In, values: [system-cluster-critical]}]}}}`
	e.team("plain", allowedLabel, critical, clusterDefault)
	e.team("plain-defaults", allowedLabel, defaultsRange)
	e.team("labelled", borrowLabel, critical)
	e.team("labelled-defaults", borrowLabel, defaultsRange)
}

// convertedPod is what the API server makes of the output of headroom convert, which is told of a namespace with the
// label. A reason for leaving the pod alone is copied to where the policy would have put it.
func (e *env) convertedPod(c conversionCase, guard bool) *corev1.Pod {
	e.Helper()
	context := "{apiVersion: v1, kind: Namespace, metadata: {name: team, " + borrowLabel + "}}"
	if c.limitRange {
		context += "\n---\n" + defaultsRange
	}
	converted, notes := e.convert(c.manifest(), context,
		"--only-labelled", "--namespace=team", fmt.Sprint("--guard=", guard))
	var pod *corev1.Pod
	// The API server learns of a new class, quota or LimitRange a moment after it has stored it.
	e.await(func() (err error) {
		pod, err = admit[corev1.Pod](e, c.namespace("plain"), converted)
		return err
	})
	if _, why, found := strings.Cut(notes, "left alone: "); found && pod.Labels[api.BorrowKey] != "false" {
		pod.Annotations = map[string]string{api.NotBorrowingKey: strings.TrimSpace(why)}
	}
	return pod
}

func (c conversionCase) matches(pod *corev1.Pod, guard bool) bool {
	if guard && c.guarded != "" {
		return !borrow.Converted(pod) && pod.Annotations[api.NotBorrowingKey] == c.guarded
	}
	return summarise(pod) == c.want
}

func convertGivesTheExpectedPods(e *env) {
	for _, c := range conversionCases() {
		if c.newestOnly {
			continue
		}
		if got := e.convertedPod(c, true); !c.matches(got, true) {
			e.Errorf("%s:\n got %s\nwant %s", c.name, summarise(got), cmp.Or(c.guarded, c.want))
		}
	}
}

func policyAndConvertAgree(e *env) {
	for _, c := range conversionCases() {
		e.expectAgreement(c, true)
	}
}

func withoutTheGuardMorePodsBorrow(e *env) {
	e.deploy("borrow.guard.enabled=false")
	for _, c := range conversionCases() {
		if c.guarded != "" {
			e.awaitAdmitted("labelled", c)
			e.expectAgreement(c, false)
		}
	}
}

func (e *env) expectAgreement(c conversionCase, guard bool) {
	e.Helper()
	converted := e.convertedPod(c, guard)
	admitted, err := admit[corev1.Pod](e, c.namespace("labelled"), c.manifest())
	e.must(err)
	if !c.matches(admitted, guard) || !c.matches(converted, guard) {
		e.Errorf("%s:\n  policy %s\n convert %s\n    want %s",
			c.name, summarise(admitted), summarise(converted), c.want)
	}
	if !equality.Semantic.DeepEqual(admitted.Spec, converted.Spec) {
		e.Errorf("%s: the specs differ:\n%s", c.name, diff.Diff(admitted.Spec, converted.Spec))
	}
	for key := range admitted.Annotations {
		e.must(unless(!strings.HasPrefix(key, "admission."), "%s keeps the annotation %s", c.name, key))
	}
}

func jobManifest(name, metadata, jobFields, podFields string) string {
	return fmt.Sprintf("{apiVersion: batch/v1, kind: Job, metadata: {name: %s, %s}, spec: {%s template: {spec: {%s}}}}",
		name, metadata, jobFields, podFields)
}
