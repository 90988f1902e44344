package e2e

import (
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"

	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	resourcehelper "k8s.io/component-helpers/resource"
)

// awaitAdmitted waits until a pod comes out as expected: a summary, or a refusal, that contains a text.
func (e *env) awaitAdmitted(namespace string, c conversionCase, flags ...string) {
	e.Helper()
	e.await(func() error {
		pod, err := admit[corev1.Pod](e, namespace, c.manifest(), flags...)
		got := fmt.Sprint(err)
		if err == nil {
			got = summarise(pod)
		}
		return unless(strings.Contains(got, c.want), "%s became %q, not %q", c.manifest(), got, c.want)
	})
}

func aPodsOwnLabelDecides(e *env) {
	e.team("services", `labels: {headroom.dev/qos: latency, headroom.dev/borrow: "true"}`)
	e.awaitAdmitted("services", conversionCase{spec: oneContainer, want: "its class is not batch"})
	e.awaitAdmitted("plain", conversionCase{spec: oneContainer, want: "everyday 7 ; main cpu=1"})
	for _, namespace := range []string{"plain", "services"} {
		e.awaitAdmitted(namespace, conversionCase{metadata: borrowLabel, spec: oneContainer, want: borrower})
	}
	labelled := conversionCase{metadata: borrowLabel, spec: oneContainer}
	pod, err := admit[corev1.Pod](e, "kube-system", labelled.manifest())
	e.must(err)
	e.must(unless(summarise(pod) == "everyday 7 ; main cpu=1", "in kube-system it became %s", summarise(pod)))
}

// webhook runs a mutating webhook for the pods that have its name as a label.
func (e *env) webhook(name string, patchFor func(*corev1.Pod) string) {
	e.Helper()
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var review admissionv1.AdmissionReview
		var pod corev1.Pod
		err := json.NewDecoder(r.Body).Decode(&review)
		if err == nil {
			err = json.Unmarshal(review.Request.Object.Raw, &pod)
		}
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		review.Response = &admissionv1.AdmissionResponse{
			UID:       review.Request.UID,
			Allowed:   true,
			PatchType: new(admissionv1.PatchTypeJSONPatch),
			Patch:     []byte(patchFor(&pod)),
		}
		_ = json.NewEncoder(w).Encode(review)
	}))
	e.Cleanup(server.Close)
	authority := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	e.apply("default", fmt.Sprintf(`{apiVersion: admissionregistration.k8s.io/v1, kind: MutatingWebhookConfiguration,
		metadata: {name: %s}, webhooks: [{name: %[1]s.example.com, sideEffects: None, admissionReviewVersions: [v1],
		objectSelector: {matchLabels: {%[1]s: "on"}}, clientConfig: {url: %q, caBundle: %q},
		rules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}]}]}`,
		name, server.URL, base64.StdEncoding.EncodeToString(authority)))
	e.Cleanup(func() { e.kubectl("delete", "mutatingwebhookconfiguration", name) })
}

func injectedContainersBorrowToo(e *env) {
	e.webhook("mesh", func(*corev1.Pod) string {
		return `[{"op": "add", "path": "/spec/containers/0",
			"value": {"name": "mesh", "image": "x", "resources": {"requests": {"cpu": "50m"}}}}]`
	})
	e.awaitAdmitted("labelled", conversionCase{
		metadata: `labels: {mesh: "on"}`,
		spec:     oneContainer,
		want: borrower + "mesh cpu=0 batch-cpu=50 memory=0; main cpu=0 batch-cpu=1k memory=0; " +
			"was mesh/cpu=50m,main/cpu=1",
	})
}

func aWebhooksDefaultsAreBorrowed(e *env) {
	e.webhook("defaults", func(pod *corev1.Pod) string {
		if len(pod.Spec.Containers[0].Resources.Requests) > 0 {
			return "[]"
		}
		return `[{"op": "add", "path": "/spec/containers/0/resources",
			"value": {"requests": {"cpu": "100m", "memory": "100Mi"}}}]`
	})
	e.awaitAdmitted("labelled", conversionCase{
		metadata: `labels: {defaults: "on"}`,
		spec:     `containers: [{name: main, image: x}]`,
		want: borrower + "main cpu=0 batch-cpu=100 batch-memory=100Mi memory=0; " +
			"was main/cpu=100m,main/memory=100Mi",
	})
}

func whatIsAdmittedWithoutTheLabelIsAdmittedWithIt(e *env) {
	const (
		limitRange = `{apiVersion: v1, kind: LimitRange, metadata: {name: rule}, spec: {limits: [{%s}]}}`
		quota      = `{apiVersion: v1, kind: ResourceQuota, metadata: {name: rule}, spec: {%s}}`
		budget     = `scopeSelector: {matchExpressions: [
			{scopeName: PriorityClass, operator: %s, values: [%s]}]}, hard: {%s}`
		limited = `containers: [{name: main, image: x, resources: {requests: {cpu: 1}, limits: {cpu: 2}}}]`
		byRange = "not borrowing: the LimitRange rule would refuse it"
		byQuota = "not borrowing: the ResourceQuota rule would refuse it"
	)
	var cases []testCase
	for i, c := range []struct{ rule, spec, want string }{
		{fmt.Sprintf(limitRange, "type: Container, min: {cpu: 10m}"), oneContainer, byRange},
		{fmt.Sprintf(limitRange, "type: Pod, min: {cpu: 10m}"), oneContainer, byRange},
		{fmt.Sprintf(limitRange, "type: Container, maxLimitRequestRatio: {cpu: 4}"), limited, byRange},
		{fmt.Sprintf(limitRange, "type: Container, min: {cpu: 0}, max: {cpu: 4}"), limited, borrower},
		{fmt.Sprintf(quota, "scopes: [BestEffort], hard: {pods: 0}"), oneContainer, byQuota},
		{fmt.Sprintf(quota, "scopes: [BestEffort], hard: {pods: 0}"), limited, borrower},
		{fmt.Sprintf(quota, fmt.Sprintf(budget, "NotIn", "everyday", "pods: 0")), oneContainer, byQuota},
		{fmt.Sprintf(quota, fmt.Sprintf(budget, "In", "headroom-borrower", "limits.cpu: 9")), oneContainer, byQuota},
		{fmt.Sprintf(quota, fmt.Sprintf(budget, "In", "headroom-borrower", "limits.cpu: 9")), limited, borrower},
	} {
		namespace := fmt.Sprint("ruled-", i)
		cases = append(cases, testCase{namespace, func(e *env) {
			e.team(namespace, borrowLabel, c.rule)
			e.awaitAdmitted(namespace, conversionCase{spec: c.spec, want: c.want})
		}})
	}
	e.sideBySide(cases...)
}

func aBarePodRunsWhenItsBudgetIsSpent(e *env) {
	const (
		budget = `{apiVersion: v1, kind: ResourceQuota, metadata: {name: budget}, spec: {hard: {%s}, scopeSelector:
			{matchExpressions: [{scopeName: PriorityClass, operator: In, values: [headroom-borrower]}]}}}`
		ofAJob   = `ownerReferences: [{apiVersion: batch/v1, kind: Job, name: job, uid: "1", controller: true}]`
		ordinary = "not borrowing: the ResourceQuota budget would refuse it"
	)
	container := func(name, limits string) string {
		return fmt.Sprintf("{name: %s, image: x, resources: {limits: {%s}}}", name, limits)
	}
	limited := func(limits string) string { return "containers: [" + container("main", limits) + "]" }
	withInit := func(fields, limits string) string {
		first := strings.Replace(container("init", limits), "image", fields+"image", 1)
		return "initContainers: [" + first + "], " + limited("cpu: 200m")
	}
	const sidecar = "restartPolicy: Always, "
	var cases []testCase
	for i, c := range []struct {
		hard, spender string
		fits, exceeds []string
	}{
		{"pods: 1", "cpu: 1", nil, []string{limited("cpu: 1")}},
		{"count/pods: 2, requests.cpu: 1", "cpu: 1", []string{limited("cpu: 2")}, nil},
		{
			"limits.cpu: 300m", "cpu: 100m",
			[]string{limited("cpu: 200m"), withInit("", "cpu: 200m")},
			[]string{limited("cpu: 201m"), withInit("", "cpu: 201m"), withInit(sidecar, "cpu: 1m")},
		},
		{
			"limits.memory: 2Ti", "memory: 1Ti",
			[]string{limited("memory: 1Ti")}, []string{limited("memory: 1099511627777")},
		},
		{
			"requests.example.com/gpu: 1", "example.com/gpu: 1",
			[]string{limited("cpu: 1")}, []string{limited("example.com/gpu: 1")},
		},
	} {
		namespace := fmt.Sprint("budget-", i)
		cases = append(cases, testCase{namespace, func(e *env) {
			e.team(namespace, borrowLabel, fmt.Sprintf(budget, c.hard))
			spender := conversionCase{spec: limited(c.spender), want: borrower}
			e.awaitAdmitted(namespace, spender)
			e.apply(namespace, strings.Replace(spender.manifest(), "name: pod", "name: spender", 1))
			for _, spec := range c.exceeds {
				e.awaitAdmitted(namespace, conversionCase{spec: spec, want: ordinary})
				e.awaitAdmitted(namespace, conversionCase{metadata: ofAJob, spec: spec, want: "exceeded quota: budget"})
			}
			for _, spec := range c.fits {
				e.awaitAdmitted(namespace, conversionCase{spec: spec, want: borrower})
			}
		}})
	}
	e.sideBySide(cases...)
}

// The kubelet reports a pod's CPU weight as its request, and the agent raises a borrower's weight for a deadline.
func aBorrowersWeightIsNoRequest(e *env) {
	e.team("weighted", allowedLabel)
	const reported = `--patch={"status":{"allocatedResources":{%s},"resources":{"requests":{"cpu":"233m"}}}}`
	for name, c := range map[string]struct {
		pod       conversionCase
		allocated string
		want      int64
	}{
		"converted":    {conversionCase{metadata: borrowLabel, spec: oneContainer}, `"cpu":"0"`, 0},
		"hand-written": {conversionCase{spec: "priorityClassName: headroom-borrower, " + byHand}, `"memory":"0"`, 0},
		"ordinary":     {conversionCase{spec: `containers: [{name: main, image: x}]`}, `"cpu":"0"`, 233},
	} {
		e.apply("weighted", strings.Replace(c.pod.manifest(), "name: pod", "name: "+name, 1))
		stored := e.kubectl("patch", "pod", name, "--namespace=weighted", "--subresource=status", "--output=json",
			fmt.Sprintf(reported, c.allocated))
		var pod corev1.Pod
		e.must(json.Unmarshal([]byte(stored), &pod))
		// This is what a scheduler counts, and a kubelet as it admits the other pods.
		counted := resourcehelper.PodRequests(&pod, resourcehelper.PodResourcesOptions{
			UseStatusResources: true, InPlacePodLevelResourcesVerticalScalingEnabled: true,
		})
		if counted.Cpu().MilliValue() != c.want {
			e.Errorf("the %s pod counts as %v of CPU, not %dm", name, counted.Cpu(), c.want)
		}
	}
}

func aPodCanBeAppliedAgain(e *env) {
	e.team("gitops", borrowLabel)
	for name, flag := range map[string]string{"client": "--server-side=false", "server": "--server-side"} {
		manifest := strings.Replace(conversionCase{spec: `
			initContainers: [{name: init, image: x, resources: {limits: {memory: 1Gi}}}],
			containers: [{name: main, image: x, resources: {requests: {cpu: 0.25, memory: 32Mi}},
				env: [{name: CPU, valueFrom: {resourceFieldRef: {resource: requests.cpu, divisor: 1m}}}]}]`,
		}.manifest(), "name: pod", "name: "+name, 1)
		apply := func(manifest string) (string, error) {
			out, _, err := e.pipe(asStream(manifest), "kubectl", "apply", flag, "--namespace=gitops", "--filename=-",
				"--output=jsonpath={.metadata.generation} {.spec}")
			return out, err
		}
		first, err := apply(manifest)
		e.must(err)
		second, err := apply(manifest)
		e.must(err)
		e.must(unless(strings.Contains(first, "batch-cpu") && second == first, "it was %s, and is %s", first, second))
		_, err = apply(strings.Replace(manifest, "0.25", "0.5", 1))
		e.must(unless(strings.Contains(fmt.Sprint(err), "Forbidden"), "a real change gave %v", err))
	}
}

func aNamespaceMustAllowBorrowing(e *env) {
	e.team("closed", "")
	e.awaitAdmitted("closed", conversionCase{
		metadata: borrowLabel, spec: oneContainer, want: leftAlone + "its Namespace does not allow borrowing",
	})
	e.awaitAdmitted("closed", conversionCase{
		spec: "priorityClassName: headroom-borrower, " + byHand,
		want: "the namespace closed does not allow pods on lent capacity",
	})
}

func noPodIsConvertedWhileNoNodeLends(e *env) {
	const stays = leftAlone + "the configuration lets no node lend"
	f := e.fleet(1, amount(4000, 16<<10))
	const pool = "\nnodes: [{name: canary, selector: {matchLabels: {pool: canary}}, mode: enforce}]"
	for _, step := range []struct{ config, want string }{
		{"mode: drain", stays},
		{"", borrower},
		{"lending: {enabled: false}", stays},
		{"", borrower},
		{"mode: observe" + pool, stays},
	} {
		_, err := e.cluster.SetConfig(e.ctx, step.config)
		e.must(err)
		e.awaitAdmitted("labelled", conversionCase{spec: oneContainer, want: step.want})
	}
	e.doctorPrints("Borrowing limited the configuration lets no node lend")
	e.must(f.Label(e.ctx, f.Nodes[0], map[string]string{"pool": "canary"}))
	e.awaitAdmitted("labelled", conversionCase{spec: oneContainer, want: borrower})
	_, err := e.cluster.SetConfig(e.ctx, "")
	e.must(err)
}

func aMissingClassBlocksNoPod(e *env) {
	e.kubectl("delete", "priorityclass", "headroom-borrower")
	e.awaitAdmitted("labelled", conversionCase{spec: oneContainer, want: "everyday 7 ; main cpu=1"})
	e.doctorPrints("Borrowing limited the label headroom.dev/borrow has no effect on: ")

	// With no class, the cluster is as before an install, and this is another tool's borrower.
	e.apply("closed", deploymentManifest("theirs", byHand))
	e.doctorPrints(
		"refuses the new pods of these, since its Namespace does not allow borrowing: closed/Deployment/theirs")
}

const byHand = `containers: [{name: main, image: x,
	resources: {requests: {cpu: 0, kubernetes.io/batch-cpu: 500}, limits: {cpu: 500m}}}]`

func theGuardHoldsTenants(e *env) {
	e.kubectl("create", "rolebinding", "tenant", "--namespace=labelled", "--clusterrole=edit", "--user=tenant")
	e.kubectl("create", "role", "resize", "--namespace=labelled", "--verb=patch,get", "--resource=pods/resize")
	e.kubectl("create", "rolebinding", "resize", "--namespace=labelled", "--role=resize", "--user=tenant")
	const (
		optedOut  = `labels: {headroom.dev/borrow: "false"}`
		withClass = "priorityClassName: headroom-borrower, " + byHand
		raised    = `annotations: {headroom.dev/limits: "{cpu: 2}"}`
	)
	for _, c := range []conversionCase{
		{metadata: optedOut, spec: byHand, want: "must have one of the PriorityClasses"},
		{metadata: optedOut, spec: withClass, want: "batch-cpu=500"},
		{metadata: optedOut + ", " + raised, spec: withClass, want: "may not change its limits"},
		{metadata: optedOut, spec: strings.Replace(withClass, "500m", "10m", 1), want: "more than its ordinary limit"},
		{metadata: optedOut, spec: "resources: {requests: {cpu: 0}}, " + withClass, want: "may not have pod-level"},
		// The policy converts no pod that the guard would then refuse.
		{metadata: raised, spec: oneContainer, want: "not borrowing: the guard allows a borrower no annotation"},
		{spec: "priorityClassName: everyday, " + oneContainer, want: "not borrowing: the guard does not allow"},
		{spec: "resources: {limits: {cpu: 2}}, " + oneContainer, want: "not borrowing: the guard allows a borrower no"},
	} {
		e.awaitAdmitted("labelled", c, "--as=tenant")
	}

	const small = `containers: [{name: main, image: x, resources: {limits: {cpu: 50m, memory: 700Mi}}}]`
	e.apply("labelled", conversionCase{spec: small}.manifest())
	const (
		tenant = "kubectl --as=tenant --namespace=labelled "
		resize = tenant + `patch pod pod --subresource=resize --patch=` +
			`{"spec":{"containers":[{"name":"main","resources":{"limits":{"cpu":"%s"}}}]}}`
	)
	e.refuses(tenant+`annotate pod pod headroom.dev/limits={"cpu":2,"memory":"20Gi"}`, "may not change its limits")
	e.refuses(tenant+"annotate pod pod headroom.dev/eviction=off", "may not change its eviction")
	e.refuses(tenant+"annotate pod pod koordinator.sh/eviction-policy=[]", "may not change its eviction")
	e.refuses(tenant+"annotate pod pod headroom.dev/qos=latency", "must stay in the class batch")
	e.refuses(tenant+"label --overwrite pod pod headroom.dev/qos=none", "must stay in the class batch")
	e.refuses(tenant+"label pod pod koordinator.sh/qosClass=LS", "must stay in the class batch")
	e.refuses(fmt.Sprintf(resize, "2"), "may not raise its limits")
	e.says(fmt.Sprintf(resize, "40m"))
	// An operator may, and the tenant can still change other things afterwards.
	e.kubectl("annotate", "--namespace=labelled", "pod", "pod", "headroom.dev/eviction=off")
	e.says(tenant + "label pod pod team=a")
	e.refuses(tenant+"annotate pod pod headroom.dev/eviction-", "may not change its eviction")

	// The role is enough for the command, and gives no more than limits.
	e.kubectl("create", "rolebinding", "oncall", "--namespace=labelled", "--clusterrole=headroom-resize",
		"--user=oncall")
	e.kubectl("create", "role", "update", "--namespace=labelled", "--verb=update", "--resource=pods/resize")
	e.kubectl("create", "rolebinding", "update", "--namespace=labelled", "--role=update", "--user=tenant")
	e.refuses("headroom --as=tenant resize pod labelled/pod --cpu=2", "without the role headroom-resize")
	e.says("headroom --as=oncall resize pod labelled/pod --cpu=2", "is being resized")
	const oncall = "kubectl --as=oncall --namespace=labelled "
	e.kubectl("create", "rolebinding", "editor", "--namespace=labelled", "--clusterrole=edit", "--user=oncall")
	e.says(oncall + `annotate pod pod headroom.dev/limits={"memory":"1Gi"}`)
	e.refuses(oncall+"annotate pod pod headroom.dev/qos=latency", "must stay in the class batch")
	e.kubectl("delete", "--namespace=labelled", "pod", "pod")

	e.apply("labelled", conversionCase{restartPolicy: "Always", spec: small}.manifest())
	e.says(tenant + "annotate pod pod headroom.dev/qos=latency")
	e.kubectl("delete", "--namespace=labelled", "pod", "pod")
}
