// Package cluster drives the lab from inside, for the end-to-end tests and the
// benchmarks. It finds and reads cgroups by its own means, not the agent's.
package cluster

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/headroom-dev/headroom/api"
)

// Namespace is where the chart is installed.
const Namespace = "headroom-system"

const configMapPath = "/api/v1/namespaces/" + Namespace + "/configmaps/" + api.ConfigMapName

// patience is long because the guest is emulated. It only delays a failure.
const patience = 6 * time.Minute

// ErrNoLab means that the program was not started by "lab run" or "lab exec".
var ErrNoLab = errors.New("not inside the lab")

// Cluster is the lab's cluster, with an administrator's rights.
type Cluster struct {
	// Source is the root of the checkout.
	Source string
	// Chart is $HEADROOM_CHART, or else the checkout's.
	Chart string
	// Kubeconfig is the file that Config was read from.
	Kubeconfig string
	// Config reaches the API server, with no rate limit.
	Config *rest.Config
	client *rest.RESTClient
	shells shells
}

// Connect reaches only the lab's API server, never the caller's own cluster.
func Connect() (*Cluster, error) {
	lab := os.Getenv("HEADROOM_LAB")
	if lab == "" {
		return nil, ErrNoLab
	}
	return Open(filepath.Join(lab, "kubeconfig"), os.Getenv("HEADROOM_SOURCE"))
}

// Open reaches an API server that the caller has started. source is the root of the checkout.
func Open(kubeconfig, source string) (*Cluster, error) {
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	if err != nil {
		return nil, err
	}
	config.QPS = -1
	config.Timeout = time.Minute
	config.NegotiatedSerializer = serializer.NewCodecFactory(runtime.NewScheme()).WithoutConversion()
	client, err := rest.UnversionedRESTClientFor(config)
	chart := cmp.Or(os.Getenv("HEADROOM_CHART"), filepath.Join(source, "charts/headroom"))
	return &Cluster{
		Source: source, Chart: chart, Kubeconfig: kubeconfig, Config: config, client: client, shells: make(shells, 2),
	}, err
}

// Command prepares a program, such as kubectl, to run against this cluster.
func (c *Cluster) Command(ctx context.Context, program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, program, args...)
	cache := filepath.Join(filepath.Dir(c.Kubeconfig), "cache")
	cmd.Env = append(os.Environ(), "KUBECONFIG="+c.Kubeconfig, "KUBECACHEDIR="+cache)
	return cmd
}

// Kubectl returns kubectl's output.
func (c *Cluster) Kubectl(ctx context.Context, args ...string) (string, error) {
	return output(c.Command(ctx, "kubectl", args...))
}

// Get reads the JSON at an API path, which may have a query.
func Get[T any](ctx context.Context, c *Cluster, path string) (*T, error) {
	data, err := c.client.Get().RequestURI(path).DoRaw(ctx)
	if err != nil {
		return nil, fmt.Errorf("GET %s: %w", path, err)
	}
	object := new(T)
	return object, json.Unmarshal(data, object)
}

// Create posts an object to a collection.
func (c *Cluster) Create(ctx context.Context, path string, object runtime.Object) error {
	body, err := json.Marshal(object)
	if err != nil {
		return err
	}
	return explained(c.client.Post().AbsPath(path).SetHeader("Content-Type", "application/json").Body(body).DoRaw(ctx))
}

// Patch applies a strategic merge patch.
func (c *Cluster) Patch(ctx context.Context, path, patch string) error {
	return explained(c.client.Patch(types.StrategicMergePatchType).AbsPath(path).Body([]byte(patch)).DoRaw(ctx))
}

// Send makes a request with the given token instead of the administrator's. A PATCH is sent as a merge patch.
func (c *Cluster) Send(ctx context.Context, token, method, uri, body string) error {
	kind := "application/json"
	if method == http.MethodPatch {
		kind = string(types.MergePatchType)
	}
	request := c.client.Verb(method).RequestURI(uri).
		SetHeader("Authorization", "Bearer "+token).
		SetHeader("Content-Type", kind).
		Body([]byte(body))
	return explained(request.DoRaw(ctx))
}

// Delete removes an object, and waits until that one is gone.
func (c *Cluster) Delete(ctx context.Context, path string) error {
	type object struct{ Metadata struct{ UID types.UID } }
	before, err := Get[object](ctx, c, path)
	if err != nil {
		return err
	}
	if err := explained(c.client.Delete().AbsPath(path).DoRaw(ctx)); err != nil {
		return err
	}
	return Await(ctx, func() error {
		if now, err := Get[object](ctx, c, path); err == nil && *now == *before {
			return fmt.Errorf("%s is still there", path)
		}
		return nil
	})
}

func explained(body []byte, err error) error {
	if err != nil {
		return fmt.Errorf("%w: %s", err, body)
	}
	return nil
}

// Install installs or upgrades the chart with Helm, and waits for the agents. It lets the default namespace borrow.
// A value that ends in .yaml names a values file.
func (c *Cluster) Install(ctx context.Context, values ...string) error {
	// The guest would take a minute to start the controller, and tests count on what the host has left to request.
	const controller = `controller.nodeSelector.kubernetes\.io/hostname=host,controller.resources.requests.cpu=0`
	values = append([]string{controller}, values...)
	if err := c.install(ctx, "--wait", values); err != nil {
		return err
	}
	_, err := c.Kubectl(ctx, "label", "--overwrite", "namespace", "default", api.BorrowKey+"="+api.BorrowAllowed)
	return err
}

// InstallWithoutNodes does not wait for the chart's pods.
func (c *Cluster) InstallWithoutNodes(ctx context.Context, values ...string) error {
	return c.install(ctx, "--wait=hookOnly", values)
}

func (c *Cluster) install(ctx context.Context, wait string, values []string) error {
	// The chart keeps an edited configuration. A test wants the values', so the edit passes for Helm's own text.
	if live, err := Get[corev1.ConfigMap](ctx, c, configMapPath); err == nil {
		const format = `{"metadata":{"managedFields":[{}],"annotations":{"checksum/values":"%x"}}}`
		patch := fmt.Sprintf(format, sha256.Sum256([]byte(live.Data[api.ConfigMapKey])))
		if err := c.Patch(ctx, configMapPath, patch); err != nil {
			return err
		}
	} else if !apierrors.IsNotFound(err) {
		return err
	}
	args := []string{
		"upgrade", "--install", "headroom", c.Chart, "--namespace", Namespace,
		"--create-namespace", "--force-conflicts", "--reset-values", wait, "--timeout", patience.String(),
		"--set", "image.repository=lab.local/headroom-agent,image.tag=dev,image.pullPolicy=Never",
		"--set", `cleanup.nodeSelector.kubernetes\.io/hostname=host`,
	}
	for _, value := range values {
		if strings.HasSuffix(value, ".yaml") {
			args = append(args, "--values", value)
		} else {
			args = append(args, "--set", value)
		}
	}
	_, err := output(c.Command(ctx, "helm", args...))
	return err
}

// SetConfig puts a text in the ConfigMap, and returns its revision.
func (c *Cluster) SetConfig(ctx context.Context, text string) (string, error) {
	quoted, err := json.Marshal(text)
	if err != nil {
		return "", err
	}
	revision := fmt.Sprintf("%x", sha256.Sum256([]byte(text)))[:12]
	return revision, c.Patch(ctx, configMapPath, `{"data":{"config.yaml":`+string(quoted)+`}}`)
}

// Events lists the messages of the Events with a reason, on objects with a name.
func (c *Cluster) Events(ctx context.Context, name, reason string) ([]string, error) {
	selector := "involvedObject.name=" + name + ",reason=" + reason
	list, err := Get[corev1.EventList](ctx, c, "/api/v1/events?fieldSelector="+selector)
	if err != nil {
		return nil, err
	}
	var messages []string
	for _, event := range list.Items {
		messages = append(messages, event.Message)
	}
	return messages, nil
}

// Run returns a program's output.
func Run(ctx context.Context, program string, args ...string) (string, error) {
	return output(exec.CommandContext(ctx, program, args...))
}

func output(cmd *exec.Cmd) (string, error) {
	out, err := cmd.CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("%s: %w: %s", strings.Join(cmd.Args, " "), err, out)
	}
	return strings.TrimSpace(string(out)), nil
}

// Await polls until a check passes. If it never does, the error is the check's last.
func Await(ctx context.Context, check func() error) error { return AwaitWithin(ctx, patience, check) }

// AwaitWithin is Await with a timeout of the caller's choice.
func AwaitWithin(ctx context.Context, limit time.Duration, check func() error) error {
	start := time.Now()
	for {
		err := check()
		if err == nil || ctx.Err() != nil {
			return err
		}
		waited := time.Since(start)
		if waited > limit {
			return fmt.Errorf("after %v: %w", limit, err)
		}
		// Most waits are short, and polling hard through a long one would slow what it waits for.
		time.Sleep(min(50*time.Millisecond+waited/10, 500*time.Millisecond))
	}
}
