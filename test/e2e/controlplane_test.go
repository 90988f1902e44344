package e2e

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"k8s.io/client-go/util/keyutil"

	"github.com/headroom-dev/headroom/test/cluster"
)

// controlPlane is one test's own etcd, API server, controller manager and scheduler, as processes on
// loopback. It needs neither root nor the lab. Its nodes are simulated: see test/fleet.
type controlPlane struct {
	t *testing.T
	// dir is where the programs run and log.
	dir     string
	address string
	running map[string]*exec.Cmd
	planeOptions
}

type planeOptions struct {
	// kubernetes is the folder of its programs. If it is empty, they are on the PATH.
	kubernetes string
	// limitCriticalPods refuses the critical classes in a namespace that has no quota for them.
	limitCriticalPods bool
	// authorizers and gates are the API server's. If they are empty, it has those of a usual cluster.
	authorizers, gates string
	// alone is for a test that keeps a scheduler busy, and whose pods time out if other tests take its CPU.
	alone bool
}

const criticalPodsAdmission = `{apiVersion: apiserver.config.k8s.io/v1, kind: AdmissionConfiguration, plugins: [
  {name: ResourceQuota, configuration: {apiVersion: apiserver.config.k8s.io/v1, kind: ResourceQuotaConfiguration,
    limitedResources: [{resource: pods, matchScopes: [
      {scopeName: PriorityClass, operator: In, values: [system-node-critical, system-cluster-critical]}]}]}}]}`

// withoutNodes runs a test on a new control plane, beside the other tests that do.
func withoutNodes(t *testing.T, test func(*env)) {
	t.Helper()
	onPlane(t, planeOptions{}, test)
}

func onPlane(t *testing.T, options planeOptions, test func(*env)) {
	t.Helper()
	if !options.alone {
		t.Parallel()
	}
	t.Run("simulated", func(t *testing.T) {
		if os.Getenv("HEADROOM_TEST_PROGRAMS") == "" {
			t.Skip(`needs a control plane's programs: run "make integration"`)
		}
		e := &env{T: t, ctx: context.WithoutCancel(t.Context()), patience: 3 * time.Minute}
		e.plane = &controlPlane{t: t, dir: t.TempDir(), running: map[string]*exec.Cmd{}, planeOptions: options}
		t.Cleanup(e.plane.close)
		e.startControlPlane()
		test(e)
	})
}

func (e *env) startControlPlane() {
	e.Helper()
	p := e.plane
	token := rand.Text()
	key, err := keyutil.MakeEllipticPrivateKeyPEM()
	e.must(err)
	p.write("signing.key", string(key))
	p.write("tokens.csv", token+",admin,admin,system:masters")

	// A socket's name is relative to the folder. etcd wants it to look like an address.
	p.start("etcd", "etcd", "--data-dir=etcd", "--unsafe-no-fsync", "--listen-peer-urls=unix://peer:0",
		"--listen-client-urls=unix://etcd:0", "--advertise-client-urls=unix://etcd:0")
	p.address = fmt.Sprint("127.0.0.1:", e.freePort())
	p.startAPIServer()

	source, err := filepath.Abs("../..")
	e.must(err)
	admin := p.kubeconfig("admin", token)
	e.await(func() (err error) {
		// The API server writes its certificate as it starts.
		e.cluster, err = cluster.Open(admin, source)
		if err == nil {
			_, err = e.cluster.Kubectl(e.ctx, "get", "--raw", "/readyz")
		}
		return err
	})
	p.startKubernetes("kube-controller-manager", "--kubeconfig="+admin,
		"--leader-elect=false", "--secure-port=0", "--flex-volume-plugin-dir=volume-plugins", "--kube-api-qps=200",
		"--service-account-private-key-file=signing.key",
		// Simulated nodes send no heartbeats, and need no annotation each.
		"--node-monitor-grace-period=24h", "--controllers=*,-ttl-controller")
	p.startKubernetes("kube-scheduler", "--kubeconfig="+admin, "--leader-elect=false", "--secure-port=0")
}

func (p *controlPlane) startAPIServer() {
	p.t.Helper()
	_, port, _ := strings.Cut(p.address, ":")
	admission := ""
	if p.limitCriticalPods {
		admission = p.write("admission.yaml", "---\n"+criticalPodsAdmission)
	}
	p.startKubernetes("kube-apiserver", "--admission-control-config-file="+admission,
		"--etcd-servers=unix://etcd:0", "--cert-dir=certs",
		"--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--secure-port="+port,
		"--endpoint-reconciler-type=none", "--service-cluster-ip-range=10.78.0.0/24",
		"--service-account-issuer=https://kubernetes.default.svc",
		"--service-account-key-file=signing.key", "--service-account-signing-key-file=signing.key",
		"--token-auth-file=tokens.csv", "--allow-privileged", "--feature-gates="+p.gates,
		"--authorization-mode="+cmp.Or(p.authorizers, "Node,RBAC"), "--enable-admission-plugins=NodeRestriction",
		// A simulated node is ready from the start.
		"--disable-admission-plugins=TaintNodesByCondition")
}

// restartAPIServer gives the API server other authorizers and feature gates, as an upgrade might.
func (e *env) restartAPIServer(authorizers, gates string) {
	e.Helper()
	e.plane.signal("kube-apiserver", syscall.SIGKILL)
	e.plane.authorizers = authorizers
	e.plane.gates = gates
	e.plane.startAPIServer()
	e.says("kubectl get --raw /readyz")
}

// write makes a file in the folder, and returns its path.
func (p *controlPlane) write(name, text string) string {
	p.t.Helper()
	path := filepath.Join(p.dir, name)
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		p.t.Fatal(err)
	}
	return path
}

func (p *controlPlane) kubeconfig(user, token string) (path string) {
	p.t.Helper()
	return p.write(user+".kubeconfig", fmt.Sprintf(`{apiVersion: v1, kind: Config, current-context: test,
		clusters: [{name: test, cluster: {server: "https://%s", certificate-authority: certs/apiserver.crt}}],
		users: [{name: test, user: {token: %q}}], contexts: [{name: test, context: {cluster: test, user: test}}]}`,
		p.address, token))
}

func (p *controlPlane) startKubernetes(name string, args ...string) {
	p.t.Helper()
	p.start(name, filepath.Join(p.kubernetes, name), args...)
}

func (p *controlPlane) start(name, program string, args ...string) {
	p.t.Helper()
	log, err := os.Create(filepath.Join(p.dir, name+".log"))
	if err != nil {
		p.t.Fatal(err)
	}
	defer func() { _ = log.Close() }()
	cmd := exec.Command(program, args...)
	cmd.Dir = p.dir
	cmd.Stdout = log
	cmd.Stderr = log
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if err := cmd.Start(); err != nil {
		p.t.Fatal(err)
	}
	p.running[name] = cmd
}

// log is what a program has printed since it last started.
func (p *controlPlane) log(name string) string {
	text, _ := os.ReadFile(filepath.Join(p.dir, name+".log"))
	return string(text)
}

// stop ends a program as a kubelet would, so that it gives up its lease.
func (p *controlPlane) stop(name string) { p.signal(name, syscall.SIGTERM) }

func (p *controlPlane) signal(name string, signal syscall.Signal) {
	cmd, found := p.running[name]
	if !found {
		return
	}
	delete(p.running, name)
	_ = cmd.Process.Signal(signal)
	_ = cmd.Wait()
	log := p.log(name)
	if _, race, found := strings.Cut(log, "WARNING: DATA RACE"); found {
		p.t.Errorf("%s has a data race: %.8000s", name, race)
	} else if p.t.Failed() && !strings.HasPrefix(name, "kube-") && name != "etcd" {
		p.t.Logf("the log of %s ends:\n%s", name, log[max(0, len(log)-1500):])
	}
}

func (p *controlPlane) close() {
	for name := range p.running {
		p.signal(name, syscall.SIGKILL)
	}
}
