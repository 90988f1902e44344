package locality

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corelisters "k8s.io/client-go/listers/core/v1"

	"github.com/headroom-dev/headroom/central/jobs"
	"github.com/headroom-dev/headroom/test/schedtest"
)

func TestAnotherNamespacesDataIsMissingUnlessVisible(t *testing.T) {
	meta := func(namespace, name, visibleTo string) metav1.ObjectMeta {
		return metav1.ObjectMeta{
			Namespace: namespace, Name: name, Labels: map[string]string{"app": name},
			Annotations: map[string]string{jobs.VisibleToKey: visibleTo},
		}
	}
	var pods, claims, volumes []metav1.Object
	for _, m := range []metav1.ObjectMeta{
		meta("bank", "hidden", "other"), meta("bank", "shown", "default"), meta("open", "any", ""),
	} {
		pods = append(pods, &corev1.Pod{ObjectMeta: m, Spec: corev1.PodSpec{NodeName: "node"}})
		claim := &corev1.PersistentVolumeClaim{ObjectMeta: m}
		claim.Spec.VolumeName = m.Name
		claims = append(claims, claim)
		volume := &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: m.Name}}
		volume.Spec.ClaimRef = &corev1.ObjectReference{Namespace: m.Namespace, Name: m.Name}
		volume.Spec.NodeAffinity = &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{}}
		volumes = append(volumes, volume)
	}
	// A tenant's claim can name any volume, although it is never bound to it.
	forged := &corev1.PersistentVolumeClaim{ObjectMeta: meta("default", "forged", "")}
	forged.Spec.VolumeName = "hidden"
	namespaces := schedtest.Lister(corelisters.NewNamespaceLister, &corev1.Namespace{ObjectMeta: meta("", "open", "*")})
	l := locator{
		pods:       schedtest.Lister(corelisters.NewPodLister, pods...),
		claims:     schedtest.Lister(corelisters.NewPersistentVolumeClaimLister, append(claims, forged)...),
		volumes:    schedtest.Lister(corelisters.NewPersistentVolumeLister, volumes...),
		visibility: jobs.Grants{Namespaces: namespaces, Key: jobs.VisibleToKey},
	}
	for text, want := range map[string]int{
		"{namespace: bank, pods: [hidden], selector: app=hidden, claims: [hidden], volumes: [hidden]}": 4,
		"{namespace: bank, pods: [shown], selector: app=shown, claims: [shown], volumes: [shown]}":     0,
		"{namespace: open, pods: [any], selector: app=any, claims: [any], volumes: [any]}":             0,
		"{claims: [forged]}": 1,
	} {
		d, err := parseData(annotated(dataKey, text))
		if _, missing := l.locate(d, "default", nil); err != nil || len(missing) != want {
			t.Errorf("of %s, it misses %v: %v", text, missing, err)
		}
	}
}
