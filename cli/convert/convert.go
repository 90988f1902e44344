// Package convert rewrites manifests so that their pods run on lent capacity. It needs no cluster.
package convert

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/cli/manifests"
	"github.com/headroom-dev/headroom/internal/borrow"
)

// File is a file of manifests.
type File struct {
	Name string
	Text []byte
}

// Options say which workloads are converted.
type Options struct {
	// OnlyLabelled takes only what the borrow label would, on the workload's pods or its Namespace among the files.
	OnlyLabelled bool
	// Unguarded also takes what the chart's guard refuses by default.
	Unguarded bool
}

// Converter converts one set of files.
type Converter struct {
	Options
	// Namespace is where the objects that name none will be applied.
	Namespace string
	// Tell is called with what was done to each workload, or why nothing was.
	Tell func(note string)

	namespaces  map[string]metav1.Object
	limitRanges map[string][]corev1.LimitRange
	notes       []string
}

// Convert returns the files as one stream. A document with nothing to convert keeps its text.
func (c *Converter) Convert(files []File) ([]byte, error) {
	var documents []*manifests.Document
	for _, file := range files {
		more, err := manifests.Read(file.Name, file.Text)
		if err != nil {
			return nil, err
		}
		documents = append(documents, more...)
	}
	objects := manifests.Objects(documents)
	if len(objects) == 0 {
		return nil, errors.New("the input has no Kubernetes object")
	}
	c.namespaces = map[string]metav1.Object{}
	c.limitRanges = map[string][]corev1.LimitRange{}
	for _, step := range []func(*manifests.Object) error{c.readContext, c.convert} {
		for _, o := range objects {
			if err := step(o); err != nil {
				return nil, fmt.Errorf("%s: %s: %w", o.Where(), o, err)
			}
		}
	}
	text, notes, err := manifests.Write(documents)
	if err != nil {
		return nil, err
	}
	// Only now is it true that a workload is converted.
	for _, note := range slices.Concat(c.notes, notes) {
		c.Tell(note)
	}
	return text, nil
}

func (c *Converter) note(o *manifests.Object, text string) {
	c.notes = append(c.notes, o.String()+": "+text)
}

// readContext notes the objects that the API server would consult when it admits a pod.
func (c *Converter) readContext(o *manifests.Object) error {
	switch {
	case o.APIVersion == "v1" && o.Kind == "Namespace":
		c.namespaces[o.Name] = o
	case o.APIVersion == "v1" && o.Kind == "LimitRange":
		limitRange, err := manifests.Decode[corev1.LimitRange](o)
		namespace := cmp.Or(o.Namespace, c.Namespace)
		c.limitRanges[namespace] = append(c.limitRanges[namespace], limitRange)
		return err
	}
	return nil
}

// templatePath says where a kind keeps its pod. jobPath is where it keeps a Job, and nil if it has none.
func templatePath(o *manifests.Object) (podPath, jobPath []string, known bool) {
	switch o.GroupVersionKind().GroupKind().String() {
	case "Pod":
		return nil, nil, true
	case "Deployment.apps", "ReplicaSet.apps", "StatefulSet.apps", "DaemonSet.apps", "ReplicationController":
		return []string{"spec", "template"}, nil, true
	case "Job.batch":
		return []string{"spec", "template"}, []string{}, true
	case "CronJob.batch":
		return []string{"spec", "jobTemplate", "spec", "template"}, []string{"spec", "jobTemplate"}, true
	}
	return nil, nil, false
}

func (c *Converter) convert(o *manifests.Object) error {
	podPath, jobPath, known := templatePath(o)
	if !known {
		if o.Kind != "CustomResourceDefinition" && namesAnImage(o.Content) {
			c.note(o, "left alone: convert does not know this kind")
		}
		return nil
	}
	pod, err := manifests.Decode[corev1.Pod](o, podPath...)
	if err != nil {
		return err
	}
	if len(pod.Spec.Containers) == 0 {
		return errors.New("it has no containers. If it is a patch, convert the output of kustomize instead")
	}
	if o.Kind == "DaemonSet" {
		pod.OwnerReferences = []metav1.OwnerReference{{Kind: o.Kind}}
	}
	namespaceName := cmp.Or(o.Namespace, c.Namespace)
	w := workload{pod: &pod, namespace: c.namespaces[namespaceName], limitRanges: c.limitRanges[namespaceName]}
	if jobPath != nil {
		job, err := manifests.Decode[batchv1.Job](o, jobPath...)
		if err != nil {
			return err
		}
		w.job = &job
	}
	if why := w.whyNot(c.Options); why != "" {
		c.note(o, "left alone: "+why)
		return nil
	}

	applyLimitRanges(&pod, w.limitRanges)
	edits := w.edits()
	for _, edit := range edits {
		if err := apply(o, podPath, edit); err != nil {
			return err
		}
	}
	if len(edits) == 0 {
		c.note(o, "converted already")
	} else {
		c.note(o, "converted"+missingRequests(&pod))
	}
	for _, warning := range w.warnings() {
		c.note(o, warning)
	}
	return nil
}

func apply(o *manifests.Object, podPath []string, edit borrow.Edit) error {
	path := slices.Concat(podPath, edit.Path)
	if edit.Remove {
		return o.Remove(path)
	}
	return o.Set(path, edit.Value)
}

// namesAnImage tells a workload from other objects, such as a SparkApplication from a Service.
func namesAnImage(value any) bool {
	switch value := value.(type) {
	case []any:
		return slices.ContainsFunc(value, namesAnImage)
	case map[string]any:
		return value["image"] != nil || value["containers"] != nil || namesAnImage(slices.Collect(maps.Values(value)))
	}
	return false
}

// applyLimitRanges gives the containers the requests that a LimitRange would. It cannot do so itself after the
// conversion, which writes every request.
func applyLimitRanges(pod *corev1.Pod, limitRanges []corev1.LimitRange) {
	for _, limitRange := range limitRanges {
		for _, item := range limitRange.Spec.Limits {
			if item.Type != corev1.LimitTypeContainer {
				continue
			}
			// This is the order in which the API server fills in a missing defaultRequest.
			for _, defaults := range []corev1.ResourceList{item.DefaultRequest, item.Default, item.Max, item.Min} {
				addRequests(pod.Spec.InitContainers, defaults)
				addRequests(pod.Spec.Containers, defaults)
			}
		}
	}
}

func addRequests(containers []corev1.Container, defaults corev1.ResourceList) {
	for i := range containers {
		resources := &containers[i].Resources
		if resources.Requests == nil {
			resources.Requests = corev1.ResourceList{}
		}
		for name, amount := range defaults {
			if !mentions(resources, name) {
				resources.Requests[name] = amount
			}
		}
	}
}

func mentions(resources *corev1.ResourceRequirements, name corev1.ResourceName) bool {
	_, requested := resources.Requests[name]
	_, limited := resources.Limits[name]
	return requested || limited
}

// missingRequests warns of a container for which the scheduler will reserve nothing.
func missingRequests(pod *corev1.Pod) string {
	for _, container := range pod.Spec.Containers {
		resources := &container.Resources
		cpu := mentions(resources, corev1.ResourceCPU) || mentions(resources, api.BatchCPU)
		memory := mentions(resources, corev1.ResourceMemory) || mentions(resources, api.BatchMemory)
		if pod.Spec.Resources == nil && (!cpu || !memory) {
			return fmt.Sprintf("; the container %s lacks a request. If a LimitRange supplies it, add that to the input",
				container.Name)
		}
	}
	return ""
}
