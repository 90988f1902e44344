package simulation

import (
	"sync"
	"time"

	"github.com/headroom-dev/headroom/central/jobs/podgroup"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
)

// Hold is room that is set aside for a pod which the scheduler has yet to place.
type Hold struct {
	Pod   *corev1.Pod
	Node  string
	Until time.Time
	// Reclaimed marks room that was taken back from borrowers.
	Reclaimed bool
	// Vacant marks the room of a gang's member that has gone. Pod is that member, which cannot be nominated.
	Vacant bool
}

// Holds keeps room on a node by nominating the pod there, and lets quotas and caps count it.
type Holds struct {
	handle fwk.Handle
	mu     sync.Mutex
	byPod  map[types.UID]Hold
	// lifted are the pods whose nominations Lift has removed. Only the scheduling cycle uses it.
	lifted []*corev1.Pod
}

// NewHolds returns the holds that the plugins of all profiles share.
func NewHolds(h fwk.Handle) *Holds { return &Holds{handle: h, byPod: map[types.UID]Hold{}} }

// Add replaces any hold that the pods have.
func (s *Holds) Add(holds ...Hold) {
	for _, hold := range holds {
		if !hold.Vacant {
			s.nominate(hold.Pod, hold.Node)
		}
		s.mu.Lock()
		s.byPod[hold.Pod.UID] = hold
		s.mu.Unlock()
	}
}

func (s *Holds) nominate(pod *corev1.Pod, node string) {
	nomination := &fwk.NominatingInfo{NominatingMode: fwk.ModeOverride, NominatedNodeName: node}
	s.handle.AddNominatedPod(klog.Background(), Info(pod), nomination)
}

// Lift hides the pods' holds from the filters, until Restore.
func (s *Holds) Lift(pods []*corev1.Pod) {
	for _, pod := range pods {
		s.handle.DeleteNominatedPodIfExists(pod)
	}
	s.lifted = append(s.lifted, pods...)
}

// Restore undoes Lift.
func (s *Holds) Restore() {
	for _, pod := range s.lifted {
		if node := s.Node(pod); node != "" {
			s.nominate(pod, node)
		}
	}
	s.lifted = nil
}

// Release ends the pods' holds and nominations, and returns the holds.
func (s *Holds) Release(pods ...*corev1.Pod) (released []Hold) {
	for _, pod := range pods {
		s.handle.DeleteNominatedPodIfExists(pod)
		s.mu.Lock()
		if hold, held := s.byPod[pod.UID]; held && time.Now().Before(hold.Until) {
			released = append(released, hold)
		}
		delete(s.byPod, pod.UID)
		s.mu.Unlock()
	}
	return released
}

// Node returns the node that is held for the pod, or "".
func (s *Holds) Node(pod *corev1.Pod) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	if hold := s.byPod[pod.UID]; time.Now().Before(hold.Until) {
		return hold.Node
	}
	return ""
}

// Others returns the holds that are not for a pod. It drops those that have expired, or whose pod is bound or deleted.
func (s *Holds) Others(except *corev1.Pod) (others map[types.UID]Hold) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.byPod) == 0 {
		return nil
	}
	others = make(map[types.UID]Hold, len(s.byPod))
	pods := s.handle.SharedInformerFactory().Core().V1().Pods().Lister()
	now := time.Now()
	for uid, hold := range s.byPod {
		pod, err := pods.Pods(hold.Pod.Namespace).Get(hold.Pod.Name)
		pending := err == nil && pod.UID == uid && pod.Spec.NodeName == ""
		switch {
		case now.After(hold.Until) || !pending && !hold.Vacant:
			delete(s.byPod, uid)
		case uid == except.UID || hold.Vacant && podgroup.NameOf(hold.Pod) == podgroup.NameOf(except):
		default:
			others[uid] = hold
		}
	}
	return others
}
