package cleanup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/headroom-dev/headroom/api"
)

// parallel is how many nodes are worked on at once.
const parallel = 100

// restore runs "headroom-agent cleanup" on each node. A node that fails does not hold up the rest.
func (c *Cleanup) restore(ctx context.Context, nodes []string) error {
	// A node that never answers must leave time for the steps that follow.
	if deadline, limited := ctx.Deadline(); limited {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, time.Until(deadline)*4/5)
		defer cancel()
	}
	problems := make([]error, len(nodes))
	var running errgroup.Group
	running.SetLimit(parallel)
	for i, node := range nodes {
		running.Go(func() error {
			if err := c.restoreNode(ctx, node); err != nil && !c.isDeleted(ctx, node) {
				problems[i] = fmt.Errorf("%s: %w", node, err)
			}
			return nil
		})
	}
	_ = running.Wait()
	return errors.Join(problems...)
}

// isDeleted reports whether a node has left the cluster, and so has nothing left to restore.
func (c *Cleanup) isDeleted(ctx context.Context, node string) bool {
	_, err := c.Cluster.CoreV1().Nodes().Get(ctx, node, metav1.GetOptions{})
	return apierrors.IsNotFound(err)
}

func (c *Cleanup) restoreNode(ctx context.Context, node string) error {
	pods := c.Cluster.CoreV1().Pods(c.Cluster.Home(ctx))
	pod, err := pods.Create(ctx, c.pod(node), metav1.CreateOptions{})
	if err != nil {
		return err
	}
	name := pod.Name
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 20*time.Second)
		defer cancel()
		_ = pods.Delete(ctx, name, metav1.DeleteOptions{})
	}()
	gone := false
	if err := await(ctx, func() (err error) {
		pod, err = pods.Get(ctx, name, metav1.GetOptions{})
		gone = apierrors.IsNotFound(err) || c.isDeleted(ctx, node)
		if gone {
			return nil
		}
		if err != nil || pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed {
			return err
		}
		for _, s := range pod.Status.ContainerStatuses {
			if s.State.Waiting != nil {
				return fmt.Errorf("its pod waits: %s %s", s.State.Waiting.Reason, s.State.Waiting.Message)
			}
		}
		return fmt.Errorf("its pod is %s", pod.Status.Phase)
	}); err != nil {
		return err
	}
	if gone {
		return errors.New("its pod was deleted before it had ended")
	}
	log, err := pods.GetLogs(name, &corev1.PodLogOptions{}).DoRaw(ctx)
	var other []string
	for line := range strings.Lines(string(log)) {
		line = strings.TrimSpace(line)
		if strings.HasPrefix(line, "restore ") || strings.HasPrefix(line, "remove ") {
			c.tell(node, "%s", line)
		} else {
			other = append(other, line)
		}
	}
	if pod.Status.Phase == corev1.PodFailed {
		return fmt.Errorf("its pod failed: %s", cmp.Or(pod.Status.Message, strings.Join(other, "; ")))
	}
	return err
}

// pod returns the cleanup pod for a node. It has no requests and a critical priority, so that a full node admits it.
func (c *Cleanup) pod(node string) *corev1.Pod {
	container := corev1.Container{
		Name: "cleanup",
		Args: []string{
			"cleanup",
			"--node-name=" + node,
			"--host-root=/host",
			fmt.Sprint("--dry-run=", c.DryRun),
		},
		SecurityContext: &corev1.SecurityContext{Privileged: new(true), ReadOnlyRootFilesystem: new(true)},
		VolumeMounts: []corev1.VolumeMount{{
			Name:             "host",
			MountPath:        "/host",
			MountPropagation: new(corev1.MountPropagationHostToContainer),
		}},
	}
	spec := corev1.PodSpec{
		NodeName:                     node,
		HostPID:                      true,
		HostNetwork:                  true,
		RestartPolicy:                corev1.RestartPolicyNever,
		AutomountServiceAccountToken: new(c.daemonSet != nil),
		Tolerations:                  []corev1.Toleration{{Operator: corev1.TolerationOpExists}},
		PriorityClassName:            "system-node-critical",
		Volumes: []corev1.Volume{{
			Name:         "host",
			VolumeSource: corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: "/"}},
		}},
	}
	if c.daemonSet != nil {
		agent := c.daemonSet.Spec.Template.Spec
		spec.ServiceAccountName = agent.ServiceAccountName
		spec.ImagePullSecrets = agent.ImagePullSecrets
		spec.PriorityClassName = agent.PriorityClassName
		container.Image = agent.Containers[0].Image
		container.ImagePullPolicy = agent.Containers[0].ImagePullPolicy
		for _, arg := range agent.Containers[0].Args {
			if strings.HasPrefix(arg, "--state-dir=") || strings.HasPrefix(arg, "--kubepods-cgroup=") {
				container.Args = append(container.Args, arg)
			}
		}
		for _, v := range agent.Volumes {
			if v.HostPath != nil && v.Name == "nri" {
				container.Args = append(container.Args, "--nri-socket="+v.HostPath.Path+"/nri.sock")
			}
		}
	}
	container.Image = cmp.Or(c.Image, container.Image)
	if c.StateDir != "" {
		container.Args = append(container.Args, "--state-dir="+c.StateDir)
	}
	spec.Containers = []corev1.Container{container}
	return &corev1.Pod{Spec: spec, ObjectMeta: metav1.ObjectMeta{
		GenerateName: "headroom-cleanup-",
		Labels: map[string]string{
			"app.kubernetes.io/name": "headroom-cleanup",
			api.ClassKey:             string(api.ClassNone),
		},
	}}
}
