package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"time"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/threads"
)

// byHand is one of the limits that steering chooses between.
type byHand struct {
	name string
	controls
	paused bool
	// quota is zero for none.
	quota api.Millicores
}

// limitsByHand begins with the two between which the target lies.
func limitsByHand() []byHand {
	separate := controls{slice: threads.ShortSlice, separateCPUs: true}
	return []byHand{
		{name: "alone", controls: controls{slice: threads.ShortSlice}, paused: true},
		{name: "the default controls", controls: controls{slice: threads.ShortSlice, idlePod: true}},
		{name: "separate CPUs", controls: separate},
		{name: "those and 500m", controls: separate, quota: 500},
		{name: "those and 100m", controls: separate, quota: 100},
	}
}

// targetByHand shows how often any fixed limit meets the target of the case with the same rate. There is no agent.
func (b *bench) targetByHand(ctx context.Context, rate int) (results []result, err error) {
	s := steered{bench: b, name: fmt.Sprint("by-hand-", rate), rate: rate}
	s.pair, err = b.start(ctx, redisBesideCompilers(rate))
	if err != nil {
		return nil, err
	}
	if err := s.watch(); err != nil {
		return nil, err
	}
	defer s.sampler.Close()
	limits := limitsByHand()
	var turns []func() error
	for _, limit := range limits {
		turns = append(turns, func() error { return s.setByHand(ctx, limit) })
	}
	var all []windowP99s
	err = b.withIdleControlPlane(func() (err error) {
		all, err = s.windowsInTurns(steeredWindows*b.rounds, turns...)
		return err
	})
	if err := cmp.Or(err, s.stop(ctx)); err != nil {
		return nil, err
	}
	target := midway(all[0], all[1])
	for i, limit := range limits {
		figure := fmt.Sprintf("%s: windows under %v", limit.name, target)
		measured := fmt.Sprintf("%s; median %v", all[i].count(target), medianOf(all[i]).Round(time.Microsecond))
		results = append(results, result{name: s.name, figure: figure, measured: measured})
	}
	return results, nil
}

func (s steered) setByHand(ctx context.Context, limit byHand) error {
	quota := s.node.Either("-1", "max")
	if limit.quota > 0 {
		quota = fmt.Sprint(limit.quota.Over(100 * time.Millisecond).Microseconds())
	}
	file := s.node.QuotaFile(s.batch.Cgroup)
	run := s.resume
	if limit.paused {
		run = s.pause
	}
	return inTurn(
		func() error { return s.setControls(s.pair, placement{}, limit.controls) },
		func() error { return os.WriteFile(file, []byte(quota), 0o644) },
		func() error { return run(ctx) },
	)
}
