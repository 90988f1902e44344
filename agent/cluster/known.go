package cluster

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/headroom-dev/headroom/agent/kube"
	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/workload"
)

// knownPod is a Pod object together with what it does not say by itself: what comes from its namespace, from
// its earlier versions and from the runtime.
type knownPod struct {
	source *podObject
	pod    *workload.Pod
	// starts holds containers that the runtime has started and the API does not show yet.
	starts []containerStart
	// reportedError is the last error that was sent as an Event on the pod. classError is the part of it that
	// concerns the class.
	reportedError, classError string
	// reportedCaps is the last Event about overrides that ask for too much.
	reportedCaps string
	// stored is the Pod as it is saved in the state folder, with the last good value of each override.
	stored []byte
	// settings is what the pod was classified by.
	settings *api.Settings
}

// containerStart is a container start that was learned from NRI.
type containerStart struct {
	name, id string
	at       time.Time
	// replaces is the container ID that the pod's status had at the time. Any other ID in the status is this
	// container's or a later one's.
	replaces string
}

// classify works out a pod's class and overrides, and reports bad annotations. old is the pod's previous
// entry, which is returned if nothing has changed.
func (v *View) classify(source *podObject, old knownPod) knownPod {
	var namespace metav1.Object
	if n := kube.Lookup[*corev1.Namespace](v.namespaceStore, source.Namespace); n != nil {
		namespace = n
	}
	pod := source.pod
	classErr := pod.Classify(source, namespace)
	// A Namespace can be removed by force before its pods, which keep the class that it gave them.
	if namespace == nil && old.pod != nil && !workload.NamesClass(source) && !workload.NamesClass(old.source) {
		pod.Class = old.pod.Class
	}
	if pod.Class == api.ClassRealtime {
		classErr = errors.Join(classErr, v.grantRealtime(&pod, namespace))
	}
	if pod.Class != api.ClassRealtime && !v.allows(pod.Class, source.Namespace) && source.UID != v.agentPodUID {
		classErr = errors.Join(classErr, v.demote(&pod, namespace))
	}
	// Drain mode treats every pod but the borrowers as unmarked, so every policy lets go of them.
	unmarked := v.settings != nil && v.settings.Mode == api.ModeDrain && !pod.Borrows()
	samePod := old.source == source && !old.pod.Removed && old.settings == v.settings
	if samePod && (unmarked || old.pod.Class == pod.Class) && old.classError == fmt.Sprint(classErr) {
		return old
	}

	pod.Self = source.UID == v.agentPodUID
	if old.pod != nil {
		pod.Overrides = old.pod.Overrides
	}
	var err error
	pod.Overrides, err = pod.Overrides.Update(source.Annotations)
	stored := source.trimmedForStore
	if err != nil {
		stored = withGoodOverrides(stored, old.stored)
		err = fmt.Errorf("%w; the last good value stays in force", err)
	}
	if classErr != nil {
		err = errors.Join(fmt.Errorf("%w; the pod's class is %s", classErr, pod.Class), err)
	}
	err = errors.Join(err, source.koordinatorError)
	// Either would let a batch pod take memory from others. Where it could as well have no class, it may avoid
	// eviction. Whether a borrower may is decided at admission.
	pod.Overrides.KeepsMemoryQoS = pod.Batch()
	pod.Overrides.KeepsEviction = pod.Batch() && !pod.Borrows() && !v.allows(api.ClassNone, source.Namespace)
	if unmarked {
		pod.Class = api.ClassNone
		pod.Overrides = api.Overrides{}
	}
	next := knownPod{source: source, pod: &pod, classError: fmt.Sprint(classErr), stored: stored, settings: v.settings}
	next.reportedCaps = v.reportCaps(&pod, old.reportedCaps)
	next = next.withStarts(old.starts)
	if err != nil {
		next.reportedError = err.Error()
		if next.reportedError != old.reportedError {
			// Log in the background: a starting container may be waiting for us, and the log can block on a busy disk.
			go v.log.Warn("a pod has a bad annotation", "pod", pod.Owner.PodName(), "error", err)
			reference := kube.PodReference(pod.Owner)
			v.events.Event(reference, corev1.EventTypeWarning, "InvalidAnnotation", next.reportedError)
		}
	}
	return next
}

func (v *View) allows(class api.Class, namespace string) bool {
	return v.settings == nil || v.settings.Classes.Allows(class, namespace)
}

// grantRealtime makes a pod latency, unless its Namespace or the configuration grants the class realtime.
func (v *View) grantRealtime(pod *workload.Pod, namespace metav1.Object) error {
	ofNamespace, _ := api.ClassOf(new(metav1.ObjectMeta), namespace)
	if ofNamespace == api.ClassRealtime || v.allows(api.ClassRealtime, pod.Owner.Namespace) {
		return nil
	}
	pod.Class = api.ClassLatency
	const format = "the class realtime is not granted: the namespace %s neither has %s=realtime itself, " +
		"nor is in the configuration's classes.realtime.namespaces"
	return fmt.Errorf(format, pod.Owner.Namespace, api.ClassKey)
}

// reportCaps tells a pod's owner which overrides ask for too much, unless that is what the owner was last told.
func (v *View) reportCaps(pod *workload.Pod, last string) string {
	if v.settings == nil {
		return last
	}
	capped := strings.Join(pod.Overrides.Capped(*v.settings), "; ")
	if capped != "" && capped != last {
		v.events.Event(kube.PodReference(pod.Owner), corev1.EventTypeWarning, "OverrideCapped",
			"An annotation asks for more than the node's settings allow, so "+capped)
	}
	return capped
}

// demote handles a pod whose class is not allowed in its namespace. The pod gets the class that it would have
// without asking for one, or no class if that is not allowed either. A pod that borrows stays batch: otherwise
// it would use lent capacity with no limit on it.
func (v *View) demote(pod *workload.Pod, namespace metav1.Object) error {
	refused := pod.Class
	_ = pod.Classify(new(metav1.ObjectMeta), namespace)
	if pod.Borrowed == (workload.Amount{}) && !v.allows(pod.Class, pod.Owner.Namespace) {
		pod.Class = api.ClassNone
	}
	if pod.Class == refused {
		return nil
	}
	return fmt.Errorf("the namespace %s is not in the configuration's classes.%s.namespaces",
		pod.Owner.Namespace, refused)
}

// withStarts adds the container IDs learned from NRI that the pod's status does not have yet.
func (k knownPod) withStarts(starts []containerStart) knownPod {
	pod := *k.pod
	pod.Containers = slices.Clone(k.source.pod.Containers)
	k.starts = nil
	for _, s := range starts {
		for i, shown := range k.source.pod.Containers {
			if shown.Name == s.name && shown.ID == s.replaces {
				pod.Containers[i].ID = s.id
				pod.Containers[i].Started = s.at
				k.starts = append(k.starts, s)
			}
		}
	}
	k.pod = &pod
	return k
}

// ContainerStarted records a container that the runtime is starting, and returns its pod, or nil if the pod is
// unknown. The API can take seconds to show a container, and some do not live that long.
func (v *View) ContainerStarted(kubeletUID, name, id string) *workload.Pod {
	v.mu.Lock()
	defer v.mu.Unlock()
	// The runtime is waiting, so only this pod is brought up to date, unless it is new.
	isPod := func(p *workload.Pod) bool { return p.Key.UID == kubeletUID }
	if !slices.ContainsFunc(v.list, isPod) {
		v.refresh()
	}
	i := slices.IndexFunc(v.list, isPod)
	if i < 0 {
		return nil
	}
	known := v.known[v.list[i].Owner.UID]
	source := kube.Lookup[*podObject](v.podStore, known.pod.Owner.PodName())
	if source != nil && source.UID == known.source.UID && !known.pod.Removed {
		known = v.classify(source, known)
	}
	starts := slices.DeleteFunc(slices.Clone(known.starts), func(s containerStart) bool { return s.name == name })
	for _, shown := range known.source.pod.Containers {
		if shown.Name == name {
			starts = append(starts, containerStart{name, id, time.Now(), shown.ID})
		}
	}
	known = known.withStarts(starts)
	v.known[known.source.UID] = known
	v.list = slices.Clone(v.list)
	v.list[i] = known.pod
	return known.pod
}
