package api

import "testing"

func TestOverridesAskOnlyForLess(t *testing.T) {
	generous := DefaultSettings()
	generous.CPU.Burst.KernelBurst = true
	generous.CPU.Pinning.Threads = ThreadsSpread
	generous.CPU.Pinning.WholeL3 = true
	generous.CPU.Pinning.BindMemory = true
	strict := DefaultSettings()
	strict.CPU.Pinning.SingleNUMANode = true
	strict.Memory.QoS.LowPercent = 50
	for _, c := range []struct{ key, more, less string }{
		{CPUBurstKey, "ceilingPercent: 1000", "ceilingPercent: 200"},
		{CPUBurstKey, "credit: 1h", "credit: 5s"},
		{CPUBurstKey, "startCredit: 1h", "startCredit: 0s"},
		{CPUBurstKey, "kernelBurst: true", "kernelBurst: false"},
		{MemoryQoSKey, "minPercent: 100", "minPercent: 10"},
		{MemoryQoSKey, "lowPercent: 100", "lowPercent: 10"},
		{MemoryQoSKey, "highPercent: 100", "highPercent: 50"},
		{PinningKey, "threads: spread", "threads: pack"},
		{PinningKey, "wholeL3: true", "wholeL3: false"},
		{PinningKey, "bindMemory: true", "bindMemory: false"},
		{PinningKey, "singleNUMANode: false", "singleNUMANode: true"},
	} {
		more, err := Overrides{}.Update(map[string]string{c.key: c.more})
		if err != nil || more.Apply(strict) != strict {
			t.Errorf("%s was granted; %v", c.more, err)
		}
		less, err := Overrides{}.Update(map[string]string{c.key: c.less})
		if err != nil || less.Apply(generous) == generous {
			t.Errorf("%s was not granted; %v", c.less, err)
		}
	}
}
