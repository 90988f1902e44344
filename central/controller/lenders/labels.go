package lenders

import (
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
)

const (
	// mostValues keeps out the labels that differ from node to node, and would change with each that comes or goes.
	mostValues = 20
	// longestList leaves most of the PriorityClass's annotations to the Jobs that fall back.
	longestList = 32 << 10
)

// listLabels gives the value of borrow.AgentLabelsKey for some nodes.
func listLabels(nodes []*corev1.Node) string {
	if len(nodes) == 0 {
		return "none"
	}
	values := map[string]sets.Set[string]{}
	for _, node := range nodes {
		for key, value := range node.Labels {
			if values[key] == nil {
				values[key] = sets.New[string]()
			}
			values[key].Insert(value)
		}
	}
	pairs := sets.New[string]()
	for key, all := range values {
		if all.Len() > mostValues {
			all = sets.New("*")
		}
		for value := range all {
			pairs.Insert(key + "=" + value)
		}
	}
	list := strings.Join(sets.List(pairs), " ")
	if len(list) > longestList {
		return ""
	}
	return list
}
