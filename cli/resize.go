package cli

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/cli/remote"
	"github.com/headroom-dev/headroom/internal/koordinator"
	"github.com/headroom-dev/headroom/internal/plaintext"
	"github.com/headroom-dev/headroom/internal/workload"
)

// resize holds the flags of the resize command.
type resize struct {
	container, cpu, memory string
	volume, device         string
	readBPS, writeBPS      string
	readIOPS, writeIOPS    string
	reset, dryRun          bool
}

func resizeCommand(k *kube) *cobra.Command {
	var r resize
	cmd := &cobra.Command{
		Use: "resize pod [NAMESPACE/]NAME", ValidArgsFunction: k.podWords,
		Short: "Change a running pod's CPU, memory or disk limits, with no restart",
		Long: "Change a running pod's CPU, memory or disk limits, with no restart. An ordinary limit is resized\n" +
			"in place by Kubernetes. The rest go in the annotation " + api.LimitsKey + ", beside what it already has.",
		Example: "  headroom resize pod ci/build-7 --cpu 500m --memory 1Gi\n" +
			"  headroom resize pod ci/build-7 --volume scratch --write-bps 50Mi",
	}
	f := cmd.Flags()
	f.StringVarP(&r.container, "container", "c", "", "the container, if the pod has several")
	f.StringVar(&r.cpu, "cpu", "", "CPU limit, as 500m or 2")
	f.StringVar(&r.memory, "memory", "", "memory limit, as 512Mi")
	f.StringVar(&r.volume, "volume", "", "limit the disk behind this volume")
	f.StringVar(&r.device, "device", "", "or this device of the node")
	f.StringVar(&r.readBPS, "read-bps", "", "bytes read a second, as 50Mi")
	f.StringVar(&r.writeBPS, "write-bps", "", "bytes written a second")
	f.StringVar(&r.readIOPS, "read-iops", "", "reads a second")
	f.StringVar(&r.writeIOPS, "write-iops", "", "writes a second")
	f.BoolVar(&r.reset, "reset", false, "first drop all that the annotation has")
	f.BoolVar(&r.dryRun, "dry-run", false, "have the API server check the change, and make none")
	cmd.MarkFlagsOneRequired("cpu", "memory",
		"volume", "device", "read-bps", "write-bps", "read-iops", "write-iops", "reset")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		namespace, name, err := k.pod(args)
		if err != nil {
			return err
		}
		wanted, err := r.requestedLimits()
		if err != nil {
			return err
		}
		c, err := k.connect()
		if err != nil {
			return err
		}
		apply := func() error { return r.apply(cmd, c, namespace, name, wanted) }
		return retry.RetryOnConflict(retry.DefaultRetry, apply)
	}
	return cmd
}

// requestedLimits turns the flags into limits. The agent's own annotation parser validates them.
func (r resize) requestedLimits() (api.Limits, error) {
	fields := func(pairs ...string) (all []api.ConfigValue) {
		for pair := range slices.Chunk(pairs, 2) {
			if pair[1] != "" {
				all = append(all, api.ConfigValue{Key: pair[0], JSON: strconv.Quote(pair[1])})
			}
		}
		return all
	}
	values := fields("cpu", r.cpu, "memory", r.memory)
	disk := fields(
		"volume", r.volume, "device", r.device,
		"readBytesPerSecond", r.readBPS, "writeBytesPerSecond", r.writeBPS,
		"readIOPS", r.readIOPS, "writeIOPS", r.writeIOPS,
	)
	if disk != nil {
		values = append(values, api.ConfigValue{Key: "disks", JSON: "[" + nest(disk) + "]"})
	}
	o, err := api.Overrides{}.Update(map[string]string{api.LimitsKey: nest(values)})
	if err != nil {
		_, cause, _ := strings.Cut(err.Error(), "line 1: ")
		return o.Limits, errors.New(cmp.Or(cause, err.Error()))
	}
	return o.Limits, nil
}

func (r resize) apply(cmd *cobra.Command, c *remote.Cluster, namespace, name string, wanted api.Limits) error {
	ctx := cmd.Context()
	pods := c.CoreV1().Pods(namespace)
	pod, err := pods.Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	var podNamespace metav1.Object
	if found, err := c.CoreV1().Namespaces().Get(ctx, namespace, metav1.GetOptions{}); err == nil {
		podNamespace = found
	}
	meta, _ := koordinator.Translate(pod)
	parsed := new(workload.Pod)
	parsed.ReadResources(pod)
	_ = parsed.Classify(&meta, podNamespace)
	inPlace, annotation, err := r.plan(pod, parsed.Batch(), wanted)
	if err != nil {
		return err
	}
	options := metav1.UpdateOptions{}
	suffix := ""
	if r.dryRun {
		options.DryRun = []string{metav1.DryRunAll}
		suffix = " (dry run)"
	}
	say := func(what string) {
		_, _ = fmt.Fprintf(cmd.OutOrStdout(), "pod/%s %s%s\n", name, plaintext.Line(what), suffix)
	}
	if inPlace != nil {
		pod, err = pods.UpdateResize(ctx, name, inPlace, options)
		if err != nil {
			return err
		}
		say("is being resized in place by its kubelet")
	}
	switch old := pod.Annotations[api.LimitsKey]; {
	case old == annotation && inPlace == nil:
		say("is unchanged")
		return nil
	case old == annotation:
		return nil
	case annotation == "":
		delete(pod.Annotations, api.LimitsKey)
	default:
		metav1.SetMetaDataAnnotation(&pod.ObjectMeta, api.LimitsKey, annotation)
	}
	if _, err := pods.Update(ctx, pod, options); err != nil {
		return err
	}
	say(fmt.Sprintf("has %s: %s", api.LimitsKey, cmp.Or(annotation, "none")))
	return nil
}
