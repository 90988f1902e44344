package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/test/cluster"
)

// trial runs the command on Redis beside compilers and a light batch pod, and then with the compilers paused.
// The service's target is far too loose to steer anything: it only names the histogram.
func (b *bench) trial(ctx context.Context) (results []result, err error) {
	p, err := b.prepare(ctx, placement{
		server: "redis", client: inService, jobs: []string{"compile"}, serviceRequest: 500, lent: true,
	})
	if err != nil {
		return nil, err
	}
	args := []string{fmt.Sprint("-ship=", 20_000*b.scale)}
	light := cluster.Workload{Name: "light", Class: api.ClassBatch, Args: args}
	p.others, err = b.node.Start(ctx, light.Manifest(b.node))
	if err := cmp.Or(err, b.annotate(ctx, p.service, api.LatencyTargetKey, targetAnnotation(time.Second))); err != nil {
		return nil, err
	}
	runs := 2 * b.rounds
	var named, harmFound int
	for run := 1; run <= runs && err == nil; run++ {
		guilty, guiltyErr := b.runTrial(ctx, p, true, "3m")
		// With one busy pod a round has half as many turns, so this gives as many rounds as the default above.
		harmless, harmlessErr := b.runTrial(ctx, p, false, "90s")
		err = errors.Join(guiltyErr, harmlessErr)
		progress("trial %d/%d  %s; without the compilers, %s",
			run, runs, describeTrial(guilty), describeTrial(harmless))
		if guilty.Culprit == "default/"+p.batch.Name {
			named++
		}
		if harmless.Verdict == api.VerdictHarm {
			harmFound++
		}
	}
	of := func(count int) string { return fmt.Sprintf("%d of %d", count, runs) }
	return []result{
		{"trial", "runs that name the culprit", "", of(named), ">= 90%", 10*named >= 9*runs},
		{"trial", "runs that find harm with no culprit", "", of(harmFound), "<= 10%", 10*harmFound <= runs},
	}, cmp.Or(err, p.stop(ctx), b.stopAgent(ctx))
}

func (b *bench) runTrial(ctx context.Context, p pair, compile bool, length string) (status api.TrialStatus, err error) {
	if compile {
		err = p.resume(ctx)
	} else {
		err = p.pause(ctx)
	}
	if err != nil {
		return status, err
	}
	time.Sleep(settle)
	out, err := cluster.Run(ctx, "headroom", "trial", "pod", p.service.Name, "--duration", length, "-o=json")
	if err != nil {
		return status, err
	}
	// The output starts with a line of progress.
	_, object, _ := strings.Cut(out, "\n")
	err = json.Unmarshal([]byte(object), &status)
	return status, err
}

func describeTrial(t api.TrialStatus) string {
	if t.Harm == nil {
		return t.Message
	}
	return fmt.Sprintf("%s %s: %v + %v (%v to %v)",
		t.Verdict, t.Culprit, t.Held.Duration, t.Harm.Estimate.Duration, t.Harm.Low.Duration, t.Harm.High.Duration)
}
