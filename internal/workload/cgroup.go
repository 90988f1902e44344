package workload

import (
	"cmp"
	"path"
	"slices"
	"strings"
	"unicode"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/headroom-dev/headroom/api"
)

// Owner is the pod, and perhaps the container, that a cgroup belongs to. It is empty for a QoS class's parent.
type Owner struct {
	UID       types.UID `json:"uid,omitempty"`
	Namespace string    `json:"namespace,omitempty"`
	Name      string    `json:"name,omitempty"`
	Container string    `json:"container,omitempty"`
}

// PodName is NAMESPACE/NAME, or empty.
func (o Owner) PodName() string { return path.Join(o.Namespace, o.Name) }

// WithContainer is the owner of one of the pod's containers.
func (o Owner) WithContainer(name string) Owner {
	o.Container = name
	return o
}

// PodKey is what the kubelet makes a pod's cgroup path from.
type PodKey struct {
	// UID is the kubelet's own, which for a static pod is not the API's.
	UID string
	QoS corev1.PodQOSClass
}

// CgroupPath names a cgroup from the root of its hierarchy, which is "/".
type CgroupPath string

// Ancestors lists the cgroups above one, the nearest first, without the root.
func (p CgroupPath) Ancestors() (above []CgroupPath) {
	for dir := path.Dir(string(p)); len(dir) > 1; dir = path.Dir(dir) {
		above = append(above, CgroupPath(dir))
	}
	return above
}

// Parent is the cgroup just above.
func (p CgroupPath) Parent() CgroupPath { return CgroupPath(path.Dir(string(p))) }

// kubeletUID is the UID in the pod's cgroup path. A static pod's is in an annotation
// of its mirror pod: a hash of its manifest, or any UID that the manifest sets.
func kubeletUID(p *corev1.Pod) string {
	if uid := p.Annotations[corev1.MirrorPodAnnotationKey]; IsPodUID(uid) {
		return uid
	}
	return string(p.UID)
}

// IsPodUID rejects a UID that could lead to another pod's cgroup. That includes one with an underscore,
// since systemd writes a dash as an underscore.
func IsPodUID(uid string) bool {
	isInvalid := func(r rune) bool {
		return r > unicode.MaxASCII || r != '-' && !unicode.IsLetter(r) && !unicode.IsDigit(r)
	}
	return uid != "" && len(uid) <= 128 && !strings.ContainsFunc(uid, isInvalid)
}

// OnePerCgroup sorts pods, and drops each that has the cgroup of another. Anyone can write a mirror pod
// that names any UID, so an ordinary pod wins over a mirror, and of two mirrors, the one that is not batch work.
func OnePerCgroup(pods []*Pod) []*Pod {
	rank := func(pod *Pod) int {
		rank := slices.Index(api.Classes(), pod.Class)
		if pod.Static {
			rank += 100
		}
		if pod.Removed {
			rank += 10
		}
		return rank
	}
	slices.SortFunc(pods, func(a, b *Pod) int {
		return cmp.Or(cmp.Compare(a.Key.UID, b.Key.UID), cmp.Compare(a.Key.QoS, b.Key.QoS), rank(a)-rank(b))
	})
	return slices.CompactFunc(pods, func(a, b *Pod) bool { return a.Key == b.Key })
}
