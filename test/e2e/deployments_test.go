package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/headroom-dev/headroom/internal/borrow"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/test/cluster"
)

const (
	schedulerName   = "headroom-scheduler"
	deschedulerName = "headroom-descheduler"
)

// deploy installs or upgrades the chart on a control plane with no kubelet, and starts its Deployments.
func (e *env) deploy(values ...string) {
	e.Helper()
	e.plane.stop(schedulerName)
	e.plane.stop(deschedulerName)
	e.plane.stop(borrow.ControllerName)
	// No node has this label, so the chart's own pods stay off the fleets.
	for _, program := range []string{"scheduler", "descheduler", "controller", "agent"} {
		values = append(values, program+".nodeSelector.nowhere=x")
	}
	e.must(e.cluster.InstallWithoutNodes(e.ctx, values...))
	e.startDeployment(schedulerName)
	e.startDeployment(deschedulerName)
	e.startDeployment(borrow.ControllerName)
}

// startDeployment runs one replica as a process, with the arguments, the configuration and
// the rights that the chart gives it. It does nothing if the chart has no such Deployment.
// The controller takes every simulated node to have an agent.
func (e *env) startDeployment(name string) {
	e.Helper()
	e.startDeploymentWith(name, "--agent-nodes=")
}

func (e *env) startDeploymentWith(name string, controllerFlags ...string) {
	e.Helper()
	const namespace = "/namespaces/" + cluster.Namespace
	deployment, err := cluster.Get[appsv1.Deployment](e.ctx, e.cluster, "/apis/apps/v1"+namespace+"/deployments/"+name)
	if apierrors.IsNotFound(err) {
		return
	}
	e.must(err)
	pod := deployment.Spec.Template.Spec
	container := pod.Containers[0]
	kubeconfig := e.plane.kubeconfig(name, e.token(pod.ServiceAccountName))
	program := filepath.Join(os.Getenv("HEADROOM_TEST_PROGRAMS"), container.Command[0])
	if name == borrow.ControllerName {
		container.Args = append(container.Args, "--kubeconfig="+kubeconfig, "--listen=")
		e.plane.start(name, program, append(container.Args, controllerFlags...)...)
		return
	}
	configMap := "/api/v1" + namespace + "/configmaps/" + pod.Volumes[0].ConfigMap.Name
	volume, err := cluster.Get[corev1.ConfigMap](e.ctx, e.cluster, configMap)
	e.must(err)
	config := volume.Data["config.yaml"]
	if name == schedulerName {
		// kube-scheduler ignores the flag once it has a configuration file.
		config += "clientConnection: {kubeconfig: " + kubeconfig + "}\n"
	}
	mounted := filepath.Join(container.VolumeMounts[0].MountPath, "config.yaml")
	local := e.plane.write(name+".yaml", config)
	args := slices.Clone(container.Args)
	for i, arg := range args {
		args[i] = strings.Replace(arg, mounted, local, 1)
	}
	e.plane.start(name, program, append(args, "--kubeconfig="+kubeconfig, "--secure-port=0", "--vmodule=store=4")...)
	if name == schedulerName {
		e.awaitLogged(schedulerName, "Successfully acquired lease")
	}
}

// token is that of one of the chart's ServiceAccounts.
func (e *env) token(account string) string {
	e.Helper()
	return e.kubectl("create", "token", account, "--namespace", cluster.Namespace, "--duration=6h")
}

func (e *env) awaitLogged(program, text string) {
	e.Helper()
	e.await(func() error {
		return unless(strings.Contains(e.plane.log(program), text), "%s has not logged %q", program, text)
	})
}

// whenSeen publishes a report, and waits until the scheduler has it. A pod made sooner could overtake it.
func (e *env) whenSeen(resource, node string, publish func() error) {
	e.Helper()
	e.must(publish())
	if e.plane == nil {
		return
	}
	// This waits for a version, not for an update: the same report twice in one second changes nothing.
	path := "/apis/" + api.Group + "/" + api.Version + "/" + resource + "/" + node
	report, err := cluster.Get[metav1.PartialObjectMetadata](e.ctx, e.cluster, path)
	e.must(err)
	const received = "resource=%q node=%q resourceVersion=%q usable=true"
	e.awaitLogged(schedulerName, fmt.Sprintf(received, resource, node, report.ResourceVersion))
}
