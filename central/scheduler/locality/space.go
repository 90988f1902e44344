package locality

import (
	"fmt"
	"path"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/central/reports"
)

const (
	// spaceKey is the annotation with a pod's need for local space.
	spaceKey = "headroom.dev/local-space"
	// fillTime is how long after a pod's start its whole request is still subtracted from the free space. We cannot
	// tell how much of it the pod has written.
	fillTime = 10 * time.Minute
)

// space is a request for free space on one disk.
type space struct {
	// dir is a path on the node. Empty means the kubelet's root directory, which holds emptyDir volumes.
	dir   string
	bytes api.Bytes
}

// parseSpace reads the spaceKey annotation, [DIRECTORY=]QUANTITY. The result is zero for a pod without it.
func parseSpace(pod *corev1.Pod) (s space, err error) {
	text, given := pod.Annotations[spaceKey]
	if !given {
		return s, nil
	}
	amount := strings.TrimSpace(text)
	if dir, rest, cut := strings.Cut(amount, "="); cut {
		s.dir = path.Clean(strings.TrimSpace(dir))
		amount = strings.TrimSpace(rest)
	}
	// An exponent can make the parser work for minutes.
	if len(amount) < 32 && !strings.ContainsAny(amount, "eE") && (s.dir == "" || path.IsAbs(s.dir)) {
		if q, err := resource.ParseQuantity(amount); err == nil && q.CmpInt64(1<<20) >= 0 && q.CmpInt64(1<<50) <= 0 {
			s.bytes = api.Bytes(q.Value())
			return s, nil
		}
	}
	return space{}, fmt.Errorf("%s: %.64q is not a quantity from 1Mi to 1Pi, such as 50Gi or /mnt/data=50Gi",
		spaceKey, text)
}

// disk returns the disk whose mount point is the longest prefix of the directory, or nil.
func (s space) disk(report *reports.Metric) (found *reports.Disk) {
	longest := -1
	for i := range report.Disks {
		d := &report.Disks[i]
		if s.dir == "" && d.Kubelet {
			return d
		}
		for _, mount := range d.Mounts {
			contains := s.dir != "" && strings.HasPrefix(s.dir+"/", strings.TrimSuffix(mount, "/")+"/")
			if contains && len(mount) > longest {
				found = d
				longest = len(mount)
			}
		}
	}
	return found
}

// rejectionReason is empty if the node has enough free space, after subtracting the requests of its recent pods.
func (s space) rejectionReason(report *reports.Metric, podsOnNode []*corev1.Pod) string {
	where := "for the kubelet"
	if s.dir != "" {
		where = "at " + s.dir
	}
	disk := s.disk(report)
	if disk == nil {
		return "node(s) reported no local disk " + where
	}
	free := disk.Free
	for _, pod := range podsOnNode {
		filling := pod.Status.Phase != corev1.PodRunning || pod.Status.StartTime == nil ||
			report.Made.Sub(pod.Status.StartTime.Time) < fillTime
		if other, _ := parseSpace(pod); filling && other.bytes > 0 && other.disk(report) == disk {
			free -= other.bytes
		}
	}
	if free < s.bytes {
		wanted := resource.NewQuantity(int64(s.bytes), resource.BinarySI)
		return fmt.Sprintf("node(s) had under %v of local space free %s", wanted, where)
	}
	return ""
}
