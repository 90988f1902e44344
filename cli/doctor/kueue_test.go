package doctor

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/headroom-dev/headroom/internal/kueue"
)

func TestAQueuesFlavorsAreChecked(t *testing.T) {
	const flavorsText = `[{"metadata":{"name":"lent","labels":{"kueue.headroom.dev/lent":"true"}}},
		{"metadata":{"name":"ordinary"},"spec":{"tolerations":[{"key":"headroom.dev/ordinary"}]}},
		{"metadata":{"name":"plain"}}]`
	const queue = `{"metadata":{"name":%q},"spec":{"resourceGroups":[
		{"coveredResources":[%q],"flavors":[{"name":%q},{"name":%q}]}]}}`
	queuesText := fmt.Sprintf("["+queue+","+queue+","+queue+","+queue+"]",
		"right", "cpu", "lent", "ordinary", "late", "cpu", "ordinary", "lent",
		"unmarked", "cpu", "lent", "plain", "gpus", "example.com/gpu", "plain", "ordinary")
	var flavors []kueue.Flavor
	var queues []kueue.ClusterQueue
	err := errors.Join(json.Unmarshal([]byte(flavorsText), &flavors), json.Unmarshal([]byte(queuesText), &queues))
	if err != nil {
		t.Fatal(err)
	}
	checks, _ := queueChecks(queues, flavors)
	var found []string
	for _, check := range checks {
		found = append(found, check.Found)
	}
	if !slices.Equal(found, []string{
		"these ClusterQueues have a lent flavor: right, late, unmarked",
		"ordinary capacity is used first in: late",
		"a Job that is charged for ordinary capacity borrows all the same in: unmarked",
	}) {
		t.Errorf("it found %q", found)
	}
}
