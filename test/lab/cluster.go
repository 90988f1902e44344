package main

import (
	"context"
	"crypto/rand"
	"os"
	"os/exec"
	"strings"
)

// runCluster starts the cluster inside the namespaces, then runs the command.
func runCluster(ctx context.Context, dir string) error {
	s, err := loadSpec(dir)
	if err != nil {
		return err
	}
	for _, variable := range s.environment() {
		name, value, _ := strings.Cut(variable, "=")
		if err := os.Setenv(name, value); err != nil {
			return err
		}
	}
	host := node{Name: "host", Driver: "cgroupfs", PodSubnet: "10.79.0.0/23", CNI: s.Tools.CNI, Token: rand.Text()}
	if err := host.render(s.outside("")); err != nil {
		return err
	}
	if err := isolate(ctx, s); err != nil {
		return err
	}
	if err := importImages(ctx); err != nil {
		return err
	}
	progress("starting the control plane")
	if err := startControlPlane(ctx); err != nil {
		return err
	}
	if s.Guest {
		progress("booting the guest")
		if err := startGuest(ctx, s, host.Token); err != nil {
			return err
		}
	}
	progress("starting the host node")
	if err := startHostNode(ctx); err != nil {
		return err
	}
	if s.Guest {
		if err := awaitNode(ctx, "guest", "guest"); err != nil {
			return err
		}
	}
	progress("ready")
	return attached(exec.CommandContext(ctx, s.Command[0], s.Command[1:]...)).Run()
}

func startControlPlane(ctx context.Context) error {
	if err := writeSigningKey(labDir + "/signing.key"); err != nil {
		return err
	}
	go supervise(ctx, "etcd", "etcd", "--data-dir=etcd", "--unsafe-no-fsync")
	// With no kube-proxy, pods reach the API server because it really listens
	// on the first Service address, port 443: see config/network.
	go supervise(ctx, "kube-apiserver", "kube-apiserver",
		"--etcd-servers=http://127.0.0.1:2379", "--cert-dir=certs", "--secure-port=443",
		"--advertise-address=10.77.0.1",
		"--service-cluster-ip-range=10.78.0.0/24", "--service-account-issuer=https://kubernetes.default.svc",
		"--service-account-key-file=signing.key", "--service-account-signing-key-file=signing.key",
		"--token-auth-file=tokens.csv", "--allow-privileged",
		"--authorization-mode=Node,RBAC", "--enable-admission-plugins=NodeRestriction",
		"--kubelet-preferred-address-types=InternalIP",
		"--audit-policy-file=audit.yaml", "--audit-log-path=/var/log/audit.log",
		// A simulated node is ready from the start. Untainting thousands would take minutes.
		"--disable-admission-plugins=TaintNodesByCondition")
	if err := await(ctx, "kube-apiserver", "kubectl", "get", "--raw", "/readyz"); err != nil {
		return err
	}
	go supervise(ctx, "kube-controller-manager", "kube-controller-manager",
		"--kubeconfig=kubeconfig", "--leader-elect=false", "--secure-port=0", "--flex-volume-plugin-dir=volume-plugins",
		"--service-account-private-key-file=signing.key", "--root-ca-file=certs/apiserver.crt",
		// Simulated nodes send no heartbeats, and need no annotation each.
		"--node-monitor-grace-period=24h", "--controllers=*,-ttl-controller")
	go supervise(ctx, "kube-scheduler", "kube-scheduler",
		"--kubeconfig=kubeconfig", "--leader-elect=false", "--secure-port=0")
	return await(ctx, "kube-controller-manager", "kubectl", "get", "serviceaccount", "default")
}

// importImages fills containerd's folder while no node runs. The guest gets a
// copy, which saves it a minute of emulated hashing.
func importImages(ctx context.Context) error {
	const script = `
		cd ` + labDir + `
		containerd --config=containerd.toml &
		trap 'kill $!; wait' EXIT
		until ctr --connect-timeout=1s version >/dev/null 2>&1; do kill -0 $!; sleep 0.1; done
		for image in images/*; do ctr --namespace=k8s.io images import --local "$image"; done`
	return execute(ctx, "sh", "-ec", script)
}

func startHostNode(ctx context.Context) error {
	go supervise(ctx, "containerd", "containerd", "--config=containerd.toml")
	if err := await(ctx, "containerd", "ctr", "version"); err != nil {
		return err
	}
	go supervise(ctx, "kubelet", "kubelet",
		"--config=kubelet.yaml", "--kubeconfig=kubelet.kubeconfig", "--node-ip=10.77.0.1")
	return awaitNode(ctx, "host", "kubelet")
}

func awaitNode(ctx context.Context, name, log string) error {
	if err := await(ctx, log, "kubectl", "wait", "--for=create", "--timeout=20s", "node/"+name); err != nil {
		return err
	}
	return await(ctx, log, "kubectl", "wait", "--for=condition=Ready", "--timeout=20s", "node/"+name)
}
