package e2e

import (
	"strings"

	"github.com/headroom-dev/headroom/test/cluster"
)

// defaultsLabel is on the chart's Namespace while the release has the lab's default values. A test leaves the
// release as it ends up, and the next test that needs the defaults installs them.
const defaultsLabel = "lab.local/default-values"

func (e *env) ensureInstalled() {
	e.Helper()
	if e.kubectl("get", "namespaces", "--selector="+defaultsLabel, "--output=name") == "" {
		e.install()
		e.kubectl("label", "namespace", cluster.Namespace, defaultsLabel+"=true")
	}
}

// onTheHost adds values that run the central programs there, where the cast leaves little CPU to request.
func onTheHost(values []string) []string {
	for _, program := range []string{"scheduler", "descheduler"} {
		values = append(values, program+`.nodeSelector.kubernetes\.io/hostname=host`,
			program+".resources.requests.cpu=1m")
	}
	return values
}

func (e *env) install(values ...string) {
	e.Helper()
	e.forgetDefaults()
	e.must(e.cluster.Install(e.ctx, onTheHost(values)...))
	// A replica that is on its way out may still hold the lease.
	e.await(func() error {
		leaving := e.kubectl("get", "pods", "--namespace", cluster.Namespace,
			"--output=jsonpath={.items[*].metadata.deletionTimestamp}")
		return unless(strings.TrimSpace(leaving) == "", "old replicas are still there")
	})
}

func (e *env) uninstall() {
	e.Helper()
	e.forgetDefaults()
	_, err := cluster.Run(e.ctx,
		"helm", "uninstall", "headroom", "--wait", "--ignore-not-found", "--namespace", cluster.Namespace)
	e.must(err)
}

func (e *env) forgetDefaults() {
	e.Helper()
	e.revision = ""
	e.kubectl("label", "namespaces", "--selector="+defaultsLabel, defaultsLabel+"-")
}
