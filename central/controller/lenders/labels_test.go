package lenders

import (
	"fmt"
	"strconv"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

func TestTheListOfLabelsIsBounded(t *testing.T) {
	nodes := make([]*corev1.Node, 5000)
	for i := range nodes {
		nodes[i] = new(corev1.Node)
		nodes[i].Labels = map[string]string{"host": strconv.Itoa(i), "zone": strconv.Itoa(i % 2)}
	}
	if got, want := listLabels(nodes), "host=* zone=0 zone=1"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	for i, node := range nodes {
		node.Labels[fmt.Sprint("example.com/own-", i)] = "true"
	}
	if got := listLabels(nodes); got != "" {
		t.Errorf("with a key for each node, the list has %d bytes", len(got))
	}
}
