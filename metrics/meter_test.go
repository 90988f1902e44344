package metrics

import (
	"encoding/json"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/workload"
)

func TestTheMeterCountsEachSecondOnce(t *testing.T) {
	start := time.Unix(1_800_000_000, 0)
	borrower := func(name string) PodSample {
		owner := workload.Owner{UID: types.UID(name), Namespace: name}
		return PodSample{Pod: &workload.Pod{Owner: owner, Started: start, Borrowed: workload.Amount{CPU: 1}}}
	}
	placeholder := PodSample{Pod: &workload.Pod{Held: workload.Held{For: "paid"}}}
	meter := new(Meter)
	// Each pod uses half a CPU and 100 MiB.
	tick := func(second int, pods ...PodSample) {
		ran := time.Duration(second) * time.Second
		for i := range pods {
			pods[i].CPUTotal = CPUTotal{ran / 2, start.Add(ran)}
			pods[i].Memory = Some[api.Bytes](100 << 20)
		}
		meter.Add(&Snapshot{Time: start.Add(ran), Pods: pods}, nil)
	}
	tick(10, borrower("earlier"))
	tick(11, borrower("earlier"), borrower("new"), borrower("paid"), placeholder)
	stored, _ := json.Marshal(meter)
	tick(12, borrower("earlier"), borrower("new"))

	meter = new(Meter)
	if err := json.Unmarshal(stored, meter); err != nil {
		t.Fatal(err)
	}
	tick(50, borrower("earlier"))
	tick(100, borrower("earlier"), borrower("new"), borrower("paid"), placeholder)
	for namespace, seconds := range map[string]int64{"earlier": 90, "new": 100, "paid": 0} {
		want := api.UsageTotals{CPUMilliseconds: 500 * seconds, MemoryMiBSeconds: 100 * seconds}
		if got := meter.Counters[namespace].UsageTotals; got != want {
			t.Errorf("%s has %+v, not %+v", namespace, got, want)
		}
	}
}
