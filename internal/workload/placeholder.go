package workload

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

// A placeholder is an idle pod that holds ordinary room for a borrower. Only the controller may set these keys.
const (
	// PlaceholderLabel has the borrower's UID.
	PlaceholderLabel = "placeholder.headroom.dev/for"
	// PlaceholderLendsKey is an annotation, with the time from which the node is to lend the room.
	PlaceholderLendsKey = "placeholder.headroom.dev/lends-since"
)

// Held is the zero value for a pod that is no placeholder.
type Held struct {
	For types.UID
	// Lent is the room that the node is to lend that borrower now.
	Lent Amount
}

func readHeld(p *corev1.Pod) Held {
	held := Held{For: types.UID(p.Labels[PlaceholderLabel])}
	if held.For != "" && p.Annotations[PlaceholderLendsKey] != "" && p.DeletionTimestamp == nil {
		held.Lent = Native(p.Spec.Containers[0].Resources.Requests)
	}
	return held
}
