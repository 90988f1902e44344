package e2e

import (
	"encoding/base64"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"k8s.io/client-go/util/cert"

	"github.com/headroom-dev/headroom/test/cluster"
)

// withSystem runs a test on a new control plane with the chart. folder has another project's program and its config/.
func withSystem(t *testing.T, tool string, values []string, test func(e *env, folder string)) {
	t.Helper()
	if !long() {
		t.Skip("it builds " + tool + "; set LONG=1")
	}
	onPlane(t, planeOptions{kubernetes: os.Getenv("HEADROOM_TEST_NEWEST")}, func(e *env) {
		folder, err := cluster.Run(e.ctx, e.cluster.Source+"/hack/tool", tool)
		e.must(err)
		e.deploy(values...)
		e.team("labelled", borrowLabel)
		e.awaitAdmitted("labelled", conversionCase{spec: oneContainer, want: borrower})
		test(e, strings.TrimSpace(folder))
	})
}

func (e *env) applyFiles(paths ...string) {
	e.Helper()
	for _, path := range paths {
		e.kubectl("apply", "--server-side", "--filename", path)
	}
}

// startSystem runs a program as the cluster's admin. words has its environment, its path and its arguments.
func (e *env) startSystem(name string, words ...string) {
	e.Helper()
	e.kubectl("wait", "--for=condition=Established", "crd", "--all")
	admin := "KUBECONFIG=" + filepath.Join(e.plane.dir, "admin.kubeconfig")
	e.plane.start(name, "env", append([]string{admin}, words...)...)
}

func (e *env) freePort() int {
	listener, err := new(net.ListenConfig).Listen(e.ctx, "tcp", "127.0.0.1:0")
	e.must(err)
	e.must(listener.Close())
	return listener.Addr().(*net.TCPAddr).Port
}

// registerWebhooks points a kubebuilder project's webhooks at loopback. It returns that part of its configuration.
func (e *env) registerWebhooks(folder string) (config string) {
	e.Helper()
	certificate, key, err := cert.GenerateSelfSignedCertKey("127.0.0.1", nil, nil)
	e.must(err)
	e.plane.write("tls.crt", string(certificate))
	e.plane.write("tls.key", string(key))
	port := e.freePort()
	manifests, err := os.ReadFile(folder + "/config/components/webhook/manifests.yaml")
	e.must(err)
	service := regexp.MustCompile(`service:\n +name: webhook-service\n +namespace: system\n +path: (\S+)`)
	address := fmt.Sprintf("{url: \"https://127.0.0.1:%d$1\", caBundle: %s}",
		port, base64.StdEncoding.EncodeToString(certificate))
	e.applyFiles(e.file(service.ReplaceAllString(string(manifests), address)))
	return fmt.Sprintf("webhook: {host: 127.0.0.1, port: %d, certDir: %s}\nleaderElection: {leaderElect: false}\n"+
		"metrics: {bindAddress: '0'}\nhealth: {healthProbeBindAddress: '0'}\n", port, e.plane.dir)
}

// applyOnceServed waits for a system's webhooks to answer.
func (e *env) applyOnceServed(namespace string, manifests ...string) {
	e.Helper()
	e.await(func() error {
		_, _, err := e.pipe(asStream(manifests...), "kubectl", "apply", "--namespace", namespace, "--filename=-")
		return err
	})
}

// startKueue gives it the example's configuration. Kueue always renews certificates of its own, so it gets a Secret and
// empty webhook configurations to put them in.
func (e *env) startKueue(folder string) {
	e.Helper()
	example, err := os.ReadFile(e.cluster.Source + "/docs/examples/kueue/configuration.yaml")
	e.must(err)
	e.applyFiles(folder + "/config/components/crd/bases")
	const empty = "{apiVersion: admissionregistration.k8s.io/v1, kind: %sWebhookConfiguration, " +
		"metadata: {name: kueue-%s-webhook-configuration}}"
	e.team("kueue-system", "", "{apiVersion: v1, kind: Secret, metadata: {name: kueue-webhook-server-cert}}",
		fmt.Sprintf(empty, "Mutating", "mutating"), fmt.Sprintf(empty, "Validating", "validating"))
	const conversion = `--patch={"spec":{"conversion":{"strategy":"Webhook","webhook":{` +
		`"conversionReviewVersions":["v1"],"clientConfig":{"service":{"name":"unused","namespace":"kueue-system"}}}}}}`
	for _, kind := range []string{"localqueues", "clusterqueues", "workloads", "cohorts", "multikueueclusters"} {
		e.kubectl("patch", "crd", kind+".kueue.x-k8s.io", "--type=merge", conversion)
	}
	config := "apiVersion: config.kueue.x-k8s.io/v1beta2\nkind: Configuration\nnamespace: kueue-system\n" +
		"integrations: {frameworks: [batch/job, pod]}\nfeatureGates: {VisibilityOnDemand: false}\n" +
		e.registerWebhooks(folder) + string(example)
	file := e.plane.write("controller_manager_config.yaml", config)
	e.kubectl("create", "configmap", "kueue-manager-config", "--namespace=kueue-system", "--from-file="+file)
	e.startSystem("kueue", folder+"/kueue", "--config="+file)
}

func (e *env) startJobSet(folder string) {
	e.Helper()
	e.applyFiles(folder + "/config/components/crd/bases")
	config := "apiVersion: config.jobset.x-k8s.io/v1alpha1\nkind: Configuration\n" +
		"internalCertManagement: {enable: false}\n" + e.registerWebhooks(folder)
	e.startSystem("jobset", folder+"/jobset", "--config="+e.plane.write("jobset.yaml", config))
}

// startTekton leaves out its webhook, which only sets defaults that the controller sets too.
func (e *env) startTekton(folder string) {
	e.Helper()
	configs, err := filepath.Glob(folder + "/config/config-*.yaml")
	e.must(err)
	e.applyFiles(append([]string{folder + "/config/100-namespace", folder + "/config/300-crds"}, configs...)...)
	e.kubectl("patch", "configmap", "config-observability", "--namespace=tekton-pipelines",
		`--patch={"data":{"metrics-protocol":"none"}}`)
	words := []string{
		"SYSTEM_NAMESPACE=tekton-pipelines", "METRICS_DOMAIN=tekton.dev/pipeline",
		fmt.Sprint("PROBES_PORT=", e.freePort()), folder + "/tekton", "-disable-ha", "-shell-image-win=x",
	}
	for _, name := range []string{"entrypoint", "sidecarlogresults", "nop", "shell", "workingdirinit"} {
		words = append(words, "-"+name+"-image=x")
	}
	e.startSystem("tekton", words...)
}

// startKarpenter prefers the later pools. requirements continues a list.
func (e *env) startKarpenter(folder, requirements string, pools ...string) {
	e.Helper()
	e.applyFiles(folder + "/config")
	e.startSystem("karpenter", "SYSTEM_NAMESPACE=kube-system", "DISABLE_LEADER_ELECTION=true",
		fmt.Sprint("METRICS_PORT=", e.freePort()), fmt.Sprint("HEALTH_PROBE_PORT=", e.freePort()), folder+"/karpenter")
	e.apply("default", "{apiVersion: karpenter.kwok.sh/v1alpha1, kind: KWOKNodeClass, metadata: {name: default}}")
	for i, pool := range pools {
		e.apply("default", fmt.Sprintf(`{apiVersion: karpenter.sh/v1, kind: NodePool, metadata: {name: %s}, spec: {
			weight: %d, disruption: {consolidateAfter: 5s, budgets: [{nodes: 100%%}]},
			template: {spec: {nodeClassRef: {group: karpenter.kwok.sh, kind: KWOKNodeClass, name: default},
				requirements: [{key: kubernetes.io/os, operator: In, values: [linux]}%s]}}}}`, pool, 1+i, requirements))
	}
	e.kubectl("wait", "--for=condition=Ready", "--timeout=2m", "nodepools", "--all")
}
