package qos

import (
	"encoding/json"
	"testing"
	"time"

	"github.com/headroom-dev/headroom/internal/plan"
)

func resumedFrom(t *testing.T, text string) *Engine {
	t.Helper()
	var saved Saved
	if err := json.Unmarshal([]byte(text), &saved); err != nil {
		t.Fatal(err)
	}
	return New(Start{Saved: saved})
}

func TestLimitsStoredByResourceStayInForce(t *testing.T) {
	const cause = `"holdUntil":"2027-01-15T08:05:00Z","cause":{"level":95,"use":1,"usual":4,"tolerance":10,`
	v := newVolume(t)
	v.wants = 40 * mibs
	v.engine = resumedFrom(t, `{"disks":{"8:0":{"limit":31457280,"capacity":52428800,`+cause+
		`"id":"database","name":"shop/database"}}}}`)
	v.run(30)
	if v.limit() != 30*mibs {
		t.Errorf("the disk's limit is %s", v.limit().MiB())
	}

	l := newLink(t)
	flood := l.sender("flood", 150*mbit)
	l.engine = resumedFrom(t, `{"link":{"outbound":{"limit":12500000,"capacity":25000000,`+cause+
		`"id":"redis pings","name":"shop/redis"}}}}`)
	l.run(30)
	if l.limit(flood) != 100*mbit {
		t.Errorf("the link's limit is %s", l.limit(flood).Mbit())
	}
	l.expectNone(flood.Cgroup, plan.Inbound.Knob())

	n := newTailNode(t, 4)
	n.engine = resumedFrom(t, `{"cpus":"2-3","tailSteps":"idlePods,idleThreads,separateCPUs"}`)
	n.run(100 * tick)
	if n.cpus().String() != "2-3" {
		t.Errorf("batch work has the CPUs %v", n.cpus())
	}
	n.run(10 * time.Second)
	n.expectSteps("once the cores are given back", idlePods, idleThreads)
}
