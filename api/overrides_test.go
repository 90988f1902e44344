package api

import (
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"
)

func TestOverridesTuneAndOptOut(t *testing.T) {
	o, err := Overrides{}.Update(map[string]string{
		CPUBurstKey:  `{"ceilingPercent": "150%", "credit": "10s"}`,
		MemoryQoSKey: "minPercent: 0\r\nenabled: true\r\n",
		EvictionKey:  " Off ",
		LendingKey:   "",
	})
	node := DefaultSettings()
	node.Memory.QoS.Enabled = false
	want := node
	want.CPU.Burst.CeilingPercent = 150
	want.CPU.Burst.Credit = 10 * time.Second
	want.Memory.QoS.MinPercent = 0
	want.Eviction.Enabled = false
	if got := o.Apply(node); err != nil || got != want {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestABadOverrideKeepsTheLastGoodOne(t *testing.T) {
	good, _ := Overrides{}.Update(map[string]string{EvictionKey: "off", LimitsKey: "memory: 1Gi", CPUBurstKey: "off"})
	o, err := good.Update(map[string]string{EvictionKey: "of", LimitsKey: "{cpu: 1, memory: lots}"})
	s := o.Apply(DefaultSettings())
	wantLimits := ContainerLimits{Memory: 1 << 30}
	if err == nil || s.Eviction.Enabled || !s.CPU.Burst.Enabled || o.Limits.ContainerLimits != wantLimits {
		t.Errorf("got %+v and %+v, %v", s, o.Limits, err)
	}
}

func TestLimits(t *testing.T) {
	o, err := Overrides{}.Update(map[string]string{LimitsKey: `
cpu: 1.5
containers: {log: {cpu: 50m, memory: 64M}}
disks:
- {volume: data, writeBytesPerSecond: 10Mi, readIOPS: 200}
- {device: "8:0", readBytesPerSecond: 1G}`})
	want := Limits{
		ContainerLimits: ContainerLimits{CPU: 1500},
		Containers:      map[string]ContainerLimits{"log": {50, 64e6}},
		Disks: []DiskLimits{
			{Volume: "data", WriteBytesPerSecond: 10 << 20, ReadIOPS: 200},
			{Device: "8:0", ReadBytesPerSecond: 1e9},
		},
	}
	if err != nil || !reflect.DeepEqual(o.Limits, want) {
		t.Errorf("got %+v, %v", o.Limits, err)
	}
}

func TestOverridesNameTheFault(t *testing.T) {
	for _, c := range []struct{ key, text, want string }{
		{
			CPUBurstKey, "ceiling: 200",
			"annotation headroom.dev/cpu-burst: line 1: ceiling: unknown key (did you mean ceilingPercent?)",
		},
		{CPUBurstKey, "ceilingPercent: 3", "is not a percentage from 100 to 1000"},
		{CPUBurstKey, "credit: 30", `"30" is not a duration, such as 30s`},
		{CPUBurstKey, "busyPercent: 100", "unknown key"},
		{MemoryQoSKey, "lowPercent: 0.5", "is not a percentage from 0 to 100"},
		{EvictionKey, "never", `"never" is not true or false`},
		{LendingKey, strings.Repeat(" ", 17<<10), "the most is 16 KiB"},
		{LimitsKey, "500m", "expected keys with values"},
		{LimitsKey, "cpu: 500", "such as 500m or 2"},
		{LimitsKey, "memory: 512m", "such as 512Mi"},
		{LimitsKey, "memory: 1e999999999", "is not a quantity"},
		{LimitsKey, "disks: [{readIOPS: 5}]", "disks[0]: a disk needs either a volume or a device"},
		{LimitsKey, "disks: [{volume: a}]", "a disk needs readBytesPerSecond"},
		{LimitsKey, "disks: [{volume: a, readIOPS: 1}]", "is not a whole number from 2"},
		{LimitsKey, "disks: [&d {volume: a, readIOPS: 5}" + strings.Repeat(",*d", 32) + "]", "the most is 32 disks"},
	} {
		_, err := Overrides{}.Update(map[string]string{c.key: c.text})
		if !strings.Contains(fmt.Sprint(err), c.want) {
			t.Errorf("%.60q gave %v, not %q", c.text, err, c.want)
		}
	}
}
