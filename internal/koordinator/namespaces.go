package koordinator

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/headroom-dev/headroom/api"
)

// NamespaceListsName is ACK's ConfigMap that turns features on and off for whole namespaces. ACK's manual puts it in
// either namespace of ConfigMaps.
const NamespaceListsName = "ack-slo-pod-config"

// NamespaceListNotes names each list in that ConfigMap's data as lost, with what replaces it. Headroom's settings are
// for nodes or for pods, and never for a namespace.
func NamespaceListNotes(data map[string]string) (notes []string, err error) {
	annotations := map[string]string{"cpu-burst": api.CPUBurstKey, "memory-qos": api.MemoryQoSKey}
	for _, key := range slices.Sorted(maps.Keys(data)) {
		where := NamespaceListsName + ": " + key
		annotation, known := annotations[key]
		if !known {
			notes = append(notes, where+" has no equivalent")
			continue
		}
		lists, err := topMembers(data[key])
		if err != nil {
			return nil, fmt.Errorf("%s: %w", where, err)
		}
		for _, list := range lists {
			remedy := fmt.Sprintf("%s=off", annotation)
			if list.is("enabledNamespaces") {
				remedy = fmt.Sprintf("%s=%s and %s=on", api.ClassKey, api.ClassLatency, annotation)
			} else if !list.is("disabledNamespaces") {
				notes = append(notes, fmt.Sprintf("%s: %s has no equivalent", where, list.key))
				continue
			}
			var namespaces []string
			if json.Unmarshal(list.value, &namespaces) != nil {
				return nil, fmt.Errorf("%s: %s is not a list of names", where, list.key)
			}
			if len(namespaces) > 0 {
				notes = append(notes, fmt.Sprintf("%s: %s is lost, since no setting is for a namespace: "+
					"annotate the pods in %s with %s", where, list.key, strings.Join(namespaces, ", "), remedy))
			}
		}
	}
	return notes, nil
}
