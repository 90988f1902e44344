package remote

import (
	"context"
	"path"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// KarpenterPoolLabel is on each node that Karpenter manages.
const KarpenterPoolLabel = "karpenter.sh/nodepool"

// Flags are the words of a command line.
type Flags []string

// Value returns what follows the last use of a flag: after its = sign, or else as the next word.
func (words Flags) Value(name string) (value string, found bool) {
	for i, word := range words {
		flag, given, hasValue := strings.Cut(strings.TrimLeft(word, "-"), "=")
		if flag != name {
			continue
		}
		if !hasValue && i+1 < len(words) {
			given = words[i+1]
		}
		value = strings.Trim(given, `"'`)
		found = true
	}
	return value, found
}

// ClusterAutoscaler reports whether it runs. Its flags are nil if a provider runs it out of sight.
func (c *Cluster) ClusterAutoscaler(ctx context.Context) (flags Flags, runs bool, err error) {
	const name = "cluster-autoscaler"
	err = Each(ctx, c.AppsV1().Deployments("").List, metav1.ListOptions{}, func(deployment *appsv1.Deployment) {
		for _, container := range deployment.Spec.Template.Spec.Containers {
			if !runs && strings.HasPrefix(path.Base(container.Image), name) {
				// The whole command is often one argument of a shell.
				line := strings.Join(slices.Concat(container.Command, container.Args), " ")
				flags = append(Flags{name}, strings.Fields(line)...)
				runs = true
			}
		}
	})
	if runs || err != nil {
		return flags, runs, err
	}
	_, statusErr := c.CoreV1().ConfigMaps(metav1.NamespaceSystem).Get(ctx, name+"-status", metav1.GetOptions{})
	return nil, statusErr == nil, nil
}
