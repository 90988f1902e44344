package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/headroom-dev/headroom/cli/remote"
)

var errNoCluster = errors.New("no cluster is configured: give --kubeconfig, or set KUBECONFIG")

// kube holds kubectl's flags for choosing a cluster, and the namespace that Headroom is installed in.
type kube struct {
	loading           *clientcmd.ClientConfigLoadingRules
	overrides         clientcmd.ConfigOverrides
	headroomNamespace string
	// connected is set once the command has a client, and so may have changed something.
	connected atomic.Bool
}

func newKube(root *cobra.Command) *kube {
	k := &kube{loading: clientcmd.NewDefaultClientConfigLoadingRules()}
	f := root.PersistentFlags()
	f.StringVar(&k.loading.ExplicitPath, "kubeconfig", "",
		"kubeconfig file (default: $KUBECONFIG, then ~/.kube/config)")
	f.StringVar(&k.overrides.CurrentContext, "context", "", "kubeconfig context to use")
	f.StringVarP(&k.overrides.Context.Namespace, "namespace", "n", "", "namespace of the pods (default: the context's)")
	f.StringVar(&k.overrides.AuthInfo.Impersonate, "as", "", "user to impersonate")
	f.StringVar(&k.overrides.Timeout, "request-timeout", "0",
		"time to wait for each request, such as 30s; 0 is no limit")
	f.StringVar(&k.headroomNamespace, "headroom-namespace", "",
		"namespace that Headroom is installed in (default: found by its DaemonSet)")
	// These fail only for a flag that does not exist.
	_ = root.RegisterFlagCompletionFunc("context", completion(func(*cobra.Command) []string {
		raw, _ := k.config().RawConfig()
		return slices.Sorted(maps.Keys(raw.Contexts))
	}))
	_ = root.RegisterFlagCompletionFunc("namespace", k.names("namespaces"))
	return k
}

func (k *kube) config() clientcmd.ClientConfig {
	return clientcmd.NewNonInteractiveDeferredLoadingClientConfig(k.loading, &k.overrides)
}

func (k *kube) connect() (*remote.Cluster, error) {
	config, err := k.config().ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, errNoCluster
	} else if err != nil {
		return nil, err
	}
	c, err := remote.New(config, k.headroomNamespace)
	k.connected.Store(true)
	return c, err
}

func (k *kube) namespace() string {
	namespace, _, _ := k.config().Namespace()
	return namespace
}

// pod parses the arguments NAME or NAMESPACE/NAME, either of which may follow the word "pod".
func (k *kube) pod(args []string) (namespace, name string, err error) {
	if len(args) == 2 && slices.Contains([]string{"pod", "pods", "po"}, args[0]) {
		args = args[1:]
	} else if len(args) == 1 {
		args = []string{strings.TrimPrefix(args[0], "pod/")}
	}
	if len(args) != 1 || args[0] == "pod" {
		return "", "", errors.New("name one pod, as in: pod NAMESPACE/NAME")
	}
	namespace, name, hasNamespace := strings.Cut(args[0], "/")
	switch given := k.overrides.Context.Namespace; {
	case !hasNamespace:
		return k.namespace(), args[0], nil
	case namespace == "" || name == "" || strings.Contains(name, "/"):
		return "", "", fmt.Errorf("%q is not NAME or NAMESPACE/NAME", args[0])
	case given != "" && given != namespace:
		return "", "", fmt.Errorf("%s is not in the namespace %s that -n names", args[0], given)
	}
	return namespace, name, nil
}

func completion(list func(*cobra.Command) []string) cobra.CompletionFunc {
	return func(cmd *cobra.Command, _ []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
		matches := slices.DeleteFunc(list(cmd), func(word string) bool { return !strings.HasPrefix(word, typed) })
		return matches, cobra.ShellCompDirectiveNoFileComp
	}
}

// names completes the names of nodes, namespaces or pods.
func (k *kube) names(resource string) cobra.CompletionFunc {
	return completion(func(cmd *cobra.Command) (names []string) {
		c, err := k.connect()
		if err != nil {
			return nil
		}
		data, _ := c.CoreV1().RESTClient().Get().
			NamespaceIfScoped(k.namespace(), resource == "pods").Resource(resource).
			SetHeader("Accept", "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1").
			Timeout(5 * time.Second).DoRaw(cmd.Context())
		var list metav1.PartialObjectMetadataList
		_ = json.Unmarshal(data, &list)
		for _, item := range list.Items {
			names = append(names, item.Name)
		}
		return names
	})
}

// podWords completes the word "pod", and then a pod's name.
func (k *kube) podWords(
	cmd *cobra.Command, args []string, typed string,
) ([]cobra.Completion, cobra.ShellCompDirective) {
	if len(args) == 0 {
		return []cobra.Completion{"pod"}, cobra.ShellCompDirectiveNoFileComp
	}
	return k.names("pods")(cmd, args, typed)
}
