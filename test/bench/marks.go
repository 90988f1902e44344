package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/threads"
	"github.com/headroom-dev/headroom/test/cluster"
)

// grantRealtime is the only setting that the benchmarks of colocation change.
const grantRealtime = "classes: {realtime: {namespaces: [default]}}"

// mark gives the services a class, and waits until the agent has acted on that. With ClassNone the batch pods lose
// theirs too. The agent runs on, as it does on a node whose pods have no class.
func (b *bench) mark(ctx context.Context, p pair, class api.Class) error {
	if p.service.Annotations[api.ClassKey] == string(class) {
		return nil
	}
	var errs []error
	annotate := func(pods []*cluster.Pod, class api.Class) {
		for _, pod := range pods {
			if pod.Annotations[api.ClassKey] != string(class) {
				pod.Annotations[api.ClassKey] = string(class)
				errs = append(errs, b.annotate(ctx, pod, api.ClassKey, string(class)))
			}
		}
	}
	annotate(p.services, class)
	if class == api.ClassNone {
		annotate(p.batches, api.ClassNone)
	} else {
		annotate(p.batches, api.ClassBatch)
	}
	if err := errors.Join(append(errs, b.awaitMarked(p, class))...); err != nil {
		return err
	}
	// The kubelet answers a changed pod with a sync, and the agent with Events and a report.
	time.Sleep(1200 * time.Millisecond)
	return nil
}

func (b *bench) awaitMarked(p pair, class api.Class) (err error) {
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		err = b.checkMarked(p, class)
		if err == nil {
			break
		}
	}
	return err
}

// checkMarked looks at the controls that the agent always applies to pods with a class.
func (b *bench) checkMarked(p pair, class api.Class) error {
	if p.batch.Status.QOSClass != corev1.PodQOSBestEffort {
		text, err := os.ReadFile(b.node.WeightFile(p.batch.Cgroup))
		// An idle cgroup shows another number than the lowest weight.
		lowest := slices.Contains(strings.Fields(b.node.Either("2 3", "0 1")), strings.TrimSpace(string(text)))
		if err != nil || lowest == (class == api.ClassNone) {
			return errors.Join(err, fmt.Errorf("beside the class %s, the batch pod's weight is %q", class, text))
		}
	}
	for _, pod := range p.services {
		var realtime, short, hasSlices bool
		for _, id := range b.threads(pod) {
			if attr, err := unix.SchedGetAttr(id, 0); err == nil {
				realtime = realtime || attr.Policy == unix.SCHED_RR
				short = short || attr.Runtime == uint64(threads.ShortSlice)
				hasSlices = hasSlices || attr.Runtime > 0
			}
		}
		if realtime != (class == api.ClassRealtime) || hasSlices && short != (class == api.ClassLatency) {
			return fmt.Errorf("the threads of %s are not those of the class %s", pod.Name, class)
		}
	}
	return nil
}

// threads lists the thread IDs of a pod's containers.
func (b *bench) threads(pod *cluster.Pod) (ids []int) {
	podDir := filepath.Dir(b.node.WeightFile(pod.Cgroup))
	files, _ := filepath.Glob(filepath.Join(podDir, "*", b.node.Either("tasks", "cgroup.threads")))
	for _, file := range files {
		text, _ := os.ReadFile(file)
		for word := range strings.FieldsSeq(string(text)) {
			id, _ := strconv.Atoi(word)
			ids = append(ids, id)
		}
	}
	return ids
}
