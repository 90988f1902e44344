package cluster

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// MountPrograms gives a workload's pod the Debian programs that its -server and -batch flags run, and a /tmp
// in memory. The lab must have been started with -servers.
func MountPrograms(pod *corev1.Pod) {
	container := &pod.Spec.Containers[0]
	add := func(name, path string, source corev1.VolumeSource) {
		pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: name, VolumeSource: source})
		mount := corev1.VolumeMount{Name: name, MountPath: path, ReadOnly: source.HostPath != nil}
		container.VolumeMounts = append(container.VolumeMounts, mount)
	}
	fromCache := func(name string) corev1.VolumeSource {
		folder := os.Getenv("HEADROOM_SERVERS") + "/" + name
		return corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: folder}}
	}
	for _, folder := range []string{"bin", "lib", "lib64", "usr"} {
		add(folder, "/"+folder, fromCache(folder))
	}
	if slices.Contains(container.Args, "-server=jvm") {
		java := &corev1.HostPathVolumeSource{Path: os.Getenv("HEADROOM_JAVA")}
		add("java", "/java", corev1.VolumeSource{HostPath: java})
	}
	add("passwd", "/etc/passwd", fromCache("passwd"))
	add("tmp", "/tmp", corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{Medium: corev1.StorageMediumMemory}})
	const nobody int64 = 65534
	container.SecurityContext = &corev1.SecurityContext{RunAsUser: new(nobody), RunAsGroup: new(nobody)}
}

// Request is a request that a service has answered. Its latency counts from its planned arrival.
type Request struct {
	Planned time.Time
	Latency time.Duration
}

// Requests returns the requests that the pod has served since the last call, or the last minute of them.
func (p *Pod) Requests(ctx context.Context) ([]Request, error) {
	text, err := p.Control(ctx, http.MethodPost, "/requests")
	if err != nil {
		return nil, err
	}
	var requests []Request
	err = json.Unmarshal([]byte(text), &requests)
	return requests, err
}

// Seek makes the synthetic service go on from a point in its cycle of arrivals.
func (p *Pod) Seek(ctx context.Context, offset time.Duration) error {
	_, err := p.Control(ctx, http.MethodPost, fmt.Sprint("/seek?ms=", offset.Milliseconds()))
	return err
}

// Resume runs one of the pod's batch programs, by its place in their list.
func (p *Pod) Resume(ctx context.Context, program int) error {
	_, err := p.Control(ctx, http.MethodPost, fmt.Sprint("/resume?program=", program))
	return err
}

// Pause stops all the pod's batch programs.
func (p *Pod) Pause(ctx context.Context) error {
	_, err := p.Control(ctx, http.MethodPost, "/pause")
	return err
}

// Fork has the pod start processes on every CPU as fast as it can, for a while.
func (p *Pod) Fork(ctx context.Context, span time.Duration) error {
	_, err := p.Control(ctx, http.MethodPost, fmt.Sprintf("/fork?seconds=%.0f", span.Seconds()))
	return err
}

// Pulse has the pod spin on every CPU for a moment, as a garbage collection does. It returns afterwards.
func (p *Pod) Pulse(ctx context.Context, span time.Duration) error {
	_, err := p.Control(ctx, http.MethodPost, fmt.Sprint("/pulse?ms=", span.Milliseconds()))
	return err
}
