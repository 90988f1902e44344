package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/headroom-dev/headroom/internal/workload"
	"github.com/headroom-dev/headroom/test/cluster"
	"github.com/headroom-dev/headroom/test/fleet"
)

const (
	jobNodes, nodesInRack, racksInZone = 1000, 20, 10
	gangSize, teams                    = 8, 10
)

// jobs measures throughput with every plugin on, and every pod using two of them. The default kube-scheduler gets the
// same pods, and ignores their labels and annotations.
func (b *bench) jobs(ctx context.Context) (results []result, err error) {
	kinds := filepath.Join(b.cluster.Source, "charts/headroom/kinds")
	kubectl := func(args ...string) error {
		_, err := cluster.Run(ctx, "kubectl", args...)
		return err
	}
	if err := inTurn(
		func() error { return b.install(ctx) },
		func() error { return kubectl("apply", "--filename", kinds) },
		func() error { return kubectl("wait", "--for=condition=Established", "--filename", kinds) },
	); err != nil {
		return nil, err
	}
	f, err := fleet.New(ctx, b.cluster, "jobs", jobNodes, placingSize())
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, f.Remove(ctx), kubectl("delete", "--filename", kinds)) }()
	hardware := plainHardware()
	if err := fleet.Each(f.Nodes, func(node string) error {
		i := slices.Index(f.Nodes, node)
		labels := map[string]string{
			"topology.kubernetes.io/rack": fmt.Sprint(i / nodesInRack),
			corev1.LabelTopologyZone:      fmt.Sprint(i / nodesInRack / racksInZone),
			"pool":                        []string{"reserved", "on-demand", "spot", "spot"}[i%4],
		}
		return errors.Join(
			f.Describe(ctx, node, hardware),
			f.Report(ctx, node, largeLoad(node)),
			f.Label(ctx, node, labels),
		)
	}); err != nil {
		return nil, err
	}
	wave, objects := jobWave(f)
	file := filepath.Join(os.Getenv("HEADROOM_LAB"), "jobs.yaml")
	const config = "nodeLabels: [{name: rdt, field: rdt}, {name: hot, field: cpuPercent, above: 65, for: 0s}]"
	_, configErr := b.cluster.SetConfig(ctx, config)
	writeErr := os.WriteFile(file, []byte(objects), 0o600)
	createErr := kubectl("create", "--namespace", f.Name, "--filename", file)
	if err := errors.Join(configErr, writeErr, createErr); err != nil {
		return nil, err
	}

	ours := headroomScheduler()
	ours.values += ",scheduler.load.thresholds.cpu=65,scheduler.load.maxReportAge=1h"
	for _, plugin := range []string{"gang", "quota", "pools", "dependencies", "locality", "labels"} {
		ours.values += ",scheduler.plugins." + plugin + ".enabled=true"
	}
	return b.race(ctx, "jobs", f, ours, wave, 0.75)
}

// jobWave puts every pod under a quota. In turn, eight pods are a gang that needs one rack or zone, follow a pool
// policy, want a volume's node and local space, or wait for a Job that is complete.
func jobWave(f *fleet.Fleet) (wave []*corev1.Pod, objects string) {
	add := func(format string, args ...any) { objects += fmt.Sprintf("---\n{apiVersion: "+format+"}\n", args...) }
	const quota = "scheduling.x-k8s.io/v1alpha1, kind: ElasticQuota, metadata: "
	add(quota + "{name: all}, spec: {min: {cpu: 1000, memory: 1Ti}, max: {cpu: 2000, memory: 2Ti}}")
	for team := range teams {
		add(quota+"{name: team-%d, labels: {quota.scheduling.koordinator.sh/parent: all}}, "+
			"spec: {min: {cpu: 50, memory: 50Gi}, max: {cpu: 400, memory: 400Gi}}", team)
	}
	add("scheduling.alibabacloud.com/v1alpha1, kind: ResourcePolicy, metadata: {name: pooled}, " +
		"spec: {selector: {kind: pooled}, units: [" +
		"{nodeSelector: {pool: reserved}, max: 150}, {nodeSelector: {pool: on-demand}, max: 150}, " +
		"{nodeSelector: {pool: spot}}]}")
	add("batch/v1, kind: Job, metadata: {name: prepare}, " +
		"spec: {completions: 0, template: {spec: {restartPolicy: Never, containers: [{name: main, image: none}]}}}")

	for i := range largeWave {
		group := i / gangSize
		pod := f.Pod(fmt.Sprintf("pod-%04d", i), workload.Amount{CPU: 500, Memory: 512 << 20})
		name := fmt.Sprint("group-", group)
		pod.Labels["quota.scheduling.koordinator.sh/name"] = fmt.Sprint("team-", group%teams)
		switch group % 4 {
		case 0:
			pod.Labels["scheduling.x-k8s.io/pod-group"] = name
			if i%gangSize == 0 {
				add("scheduling.x-k8s.io/v1alpha1, kind: PodGroup, metadata: {name: %s, "+
					"annotations: {headroom.dev/topology-required: 'topology.kubernetes.io/rack,%s'}}, "+
					"spec: {minMember: %d}",
					name, corev1.LabelTopologyZone, gangSize)
			}
		case 1:
			pod.Labels["kind"] = "pooled"
		case 2:
			metav1.SetMetaDataAnnotation(&pod.ObjectMeta, "headroom.dev/data", "{claims: ["+name+"]}")
			metav1.SetMetaDataAnnotation(&pod.ObjectMeta, "headroom.dev/local-space", "10Gi")
			if i%gangSize == 0 {
				const volume = "accessModes: [ReadWriteOnce], storageClassName: '', "
				add("v1, kind: PersistentVolumeClaim, metadata: {name: %s}, "+
					"spec: {"+volume+"volumeName: %[1]s, resources: {requests: {storage: 1Gi}}}", name)
				add("v1, kind: PersistentVolume, metadata: {name: %s}, "+
					"spec: {"+volume+"capacity: {storage: 1Gi}, local: {path: /data}, "+
					"nodeAffinity: {required: {nodeSelectorTerms: "+
					"[{matchExpressions: [{key: %s, operator: In, values: [%s]}]}]}}}",
					name, corev1.LabelHostname, f.Nodes[group*4])
			}
		default:
			metav1.SetMetaDataAnnotation(&pod.ObjectMeta, "headroom.dev/after", "job/prepare")
		}
		wave = append(wave, pod)
	}
	return wave, objects
}
