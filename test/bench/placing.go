package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/workload"
	"github.com/headroom-dev/headroom/test/fleet"
)

const placingNodes = 100

func placingSize() workload.Amount { return workload.Amount{CPU: 16000, Memory: 64 << 30} }

// arrival is a pod of a replay.
type arrival struct {
	request workload.Amount
	use     func(step int) workload.Amount
}

// place has the pods arrive evenly over so many steps, with fresh reports before each.
// It returns each node's pods. One that is refused stays out, since no pod leaves.
func (b *bench) place(
	ctx context.Context, c contender, name string, arrivals []arrival, steps int,
) (nodes [][]arrival, err error) {
	f, err := fleet.New(ctx, b.cluster, name+"-"+c.name, placingNodes, placingSize())
	if err != nil {
		return nil, err
	}
	byName := map[string]arrival{}
	var pods []*corev1.Pod
	step := func(ctx context.Context, step int) error {
		if err := fleet.Each(f.Nodes, func(node string) error {
			// The stock scheduler reads no report.
			if c.values == "" {
				return nil
			}
			load := fleet.Load{Pods: map[*corev1.Pod]workload.Amount{}}
			for _, pod := range pods {
				if pod.Spec.NodeName == node {
					load.Pods[pod] = byName[pod.Name].use(step)
				}
			}
			return f.Report(ctx, node, load)
		}); err != nil {
			return err
		}
		for i := len(byName); i < (step+1)*len(arrivals)/steps; i++ {
			pod := f.Pod(fmt.Sprint("pod-", i), arrivals[i].request)
			byName[pod.Name] = arrivals[i]
			if err := f.Create(ctx, pod); err != nil {
				return err
			}
		}
		pods, err = f.Settle(ctx, len(byName))
		if err != nil {
			return err
		}
		return f.Run(ctx, pods)
	}
	_, err = b.with(ctx, c, func(ctx context.Context) error {
		for i := range steps {
			if err := step(ctx, i); err != nil {
				return err
			}
		}
		return nil
	})
	nodes = make([][]arrival, placingNodes)
	for _, pod := range pods {
		if i := slices.Index(f.Nodes, pod.Spec.NodeName); i >= 0 {
			nodes[i] = append(nodes[i], byName[pod.Name])
		}
	}
	return nodes, errors.Join(err, f.Remove(ctx))
}

// traceArrivals makes a pod of each machine in the traces, sized so that together they
// use half of the fleet. Most request a little over their mean use, and a quarter three to five times it.
func traceArrivals(data string) (arrivals []arrival, steps int, err error) {
	var rows [][]api.Percent
	for _, file := range []string{"planetlab-20110303.csv", "planetlab-20110306.csv"} {
		day, err := readRows(filepath.Join(data, "traces", file))
		if err != nil {
			return nil, 0, err
		}
		rows = append(rows, day...)
	}
	var total api.Percent
	for _, row := range rows {
		total += mean(row)
	}
	size := placingNodes * placingSize().CPU / 2 / total.Of(1)
	random := rand.New(rand.NewPCG(1, 1))
	for _, row := range rows {
		factor := 1 + 0.3*random.Float64()
		if random.IntN(4) == 0 {
			factor = 3 + 2*random.Float64()
		}
		const memory = 256 << 20
		arrivals = append(arrivals, arrival{
			workload.Amount{CPU: max(50, min(size, mean(row).Of(size)*api.Millicores(factor))), Memory: memory},
			func(step int) workload.Amount { return workload.Amount{CPU: row[step].Of(size), Memory: memory} },
		})
	}
	random.Shuffle(len(arrivals), func(i, j int) { arrivals[i], arrivals[j] = arrivals[j], arrivals[i] })
	return arrivals, len(rows[0]), nil
}

// traces places the pods over the first half of their day, and judges the second half, which no scheduler has seen.
func (b *bench) traces(ctx context.Context) ([]result, error) {
	data := os.Getenv("HEADROOM_TEST_DATA")
	if data == "" {
		progress("SKIPPED: traces, since HEADROOM_TEST_DATA is not set")
		return nil, nil
	}
	arrivals, steps, err := traceArrivals(data)
	if err := errors.Join(err, b.install(ctx)); err != nil {
		return nil, err
	}
	var hot, spread, momentary []float64
	for _, c := range []contender{stockScheduler(), headroomScheduler()} {
		nodes, err := b.place(ctx, c, "traces", arrivals, steps/2)
		if err != nil {
			return nil, err
		}
		var minutes float64
		var moments []float64
		means := make([]float64, len(nodes))
		for step := steps / 2; step < steps; step++ {
			shares := make([]float64, len(nodes))
			for i, pods := range nodes {
				for _, pod := range pods {
					shares[i] += float64(100 * pod.use(step).CPU / placingSize().CPU)
				}
				means[i] += shares[i] / float64(steps/2)
				if shares[i] > 80 {
					minutes += traceStep.Minutes()
				}
			}
			moments = append(moments, deviation(shares))
		}
		progress("traces: %s placed %d of %d pods; mean use %.1f%%",
			c.name, len(slices.Concat(nodes...)), len(arrivals), mean(means))
		momentary = append(momentary, mean(moments))
		hot = append(hot, minutes)
		spread = append(spread, deviation(means))
	}
	return []result{
		{"traces", "node-minutes above 80% CPU", fmt.Sprint(hot[0]), fmt.Sprint(hot[1]), "<= 0.5x", hot[1] <= hot[0]/2},
		{
			"traces", "spread of nodes' mean CPU, points",
			fmt.Sprintf("%.1f", spread[0]), fmt.Sprintf("%.1f", spread[1]), "<= 0.7x", spread[1] <= 0.7*spread[0],
		},
		{
			name: "traces", figure: "spread within one sample, points",
			baseline: fmt.Sprintf("%.1f", momentary[0]), measured: fmt.Sprintf("%.1f", momentary[1]),
		},
	}, nil
}

// shapes offers the fleet as much as it could hold if nothing were stranded. It has no target.
func (b *bench) shapes(ctx context.Context) ([]result, error) {
	if err := b.install(ctx); err != nil {
		return nil, err
	}
	size := placingSize()
	random := rand.New(rand.NewPCG(1, 1))
	var arrivals []arrival
	for asked := (workload.Amount{}); asked.CPU < placingNodes*size.CPU && asked.Memory < placingNodes*size.Memory; {
		// A pod asks for up to a quarter of a node's one resource, and a quarter as much of the other.
		major := float64(1+random.IntN(4)) / 16
		request := workload.Amount{CPU: size.Times(major).CPU, Memory: size.Times(major / 4).Memory}
		if random.IntN(2) == 0 {
			request = workload.Amount{CPU: size.Times(major / 4).CPU, Memory: size.Times(major).Memory}
		}
		use := request.Times(0.5 + 0.4*random.Float64())
		asked = asked.Plus(request)
		arrivals = append(arrivals, arrival{request, func(int) workload.Amount { return use }})
	}
	var placed, stranded, spread []string
	typeAware := contender{"type-aware", "scheduler.enabled=true,scheduler.load.typeAware=true"}
	for _, c := range []contender{stockScheduler(), headroomScheduler(), typeAware} {
		nodes, err := b.place(ctx, c, "shapes", arrivals, 20)
		if err != nil {
			return nil, err
		}
		var strandedCPU, strandedMemory, cpu, memory []float64
		percents := func(a workload.Amount) (cpu, memory float64) {
			return float64(100 * a.CPU / size.CPU), 100 * float64(a.Memory) / float64(size.Memory)
		}
		for _, pods := range nodes {
			var requested, used workload.Amount
			for _, pod := range pods {
				requested = requested.Plus(pod.request)
				used = used.Plus(pod.use(0))
			}
			freeCPU, freeMemory := percents(size.Less(requested))
			usedCPU, usedMemory := percents(used)
			strandedCPU = append(strandedCPU, max(0, freeCPU-freeMemory))
			strandedMemory = append(strandedMemory, max(0, freeMemory-freeCPU))
			cpu = append(cpu, usedCPU)
			memory = append(memory, usedMemory)
		}
		placed = append(placed, fmt.Sprint(len(slices.Concat(nodes...))))
		stranded = append(stranded, fmt.Sprintf("%.1f%%, %.1f%%", mean(strandedCPU), mean(strandedMemory)))
		spread = append(spread, fmt.Sprintf("%.1f, %.1f", deviation(cpu), deviation(memory)))
	}
	compare := func(figure string, values []string) result {
		measured := fmt.Sprintf("%s (typeAware %s)", values[1], values[2])
		return result{name: "shapes", figure: figure, baseline: values[0], measured: measured}
	}
	return []result{
		compare(fmt.Sprint("pods placed of ", len(arrivals)), placed),
		compare("stranded CPU, memory", stranded),
		compare("spread of CPU, memory use, points", spread),
	}, nil
}

func mean[T ~float64](values []T) (m T) {
	for _, value := range values {
		m += value / T(len(values))
	}
	return m
}

// deviation is the standard deviation.
func deviation(values []float64) float64 {
	centre := mean(values)
	squares := make([]float64, len(values))
	for i, value := range values {
		squares[i] = (value - centre) * (value - centre)
	}
	return math.Sqrt(mean(squares))
}
