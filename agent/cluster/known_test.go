package cluster

import (
	"log/slog"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/record"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/workload"
)

// onePod is a cluster, and a function that shows it a change to its pod.
func onePod(t *testing.T) (*View, func(change func(*corev1.Pod)) *workload.Pod) {
	t.Helper()
	c := &View{
		podStore:       cache.NewStore(cache.MetaNamespaceKeyFunc),
		namespaceStore: cache.NewStore(cache.MetaNamespaceKeyFunc),
		log:            slog.New(slog.DiscardHandler),
		events:         record.NewFakeRecorder(10),
	}
	pod := &corev1.Pod{Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "app"}}}}
	pod.Name = "pod"
	pod.UID = "uid"
	pod.Annotations = map[string]string{}
	return c, func(change func(*corev1.Pod)) *workload.Pod {
		change(pod)
		if err := c.podStore.Update(trimPod(pod)); err != nil {
			t.Fatal(err)
		}
		c.stale = true
		return c.Pods()[0]
	}
}

func TestBorrowingMakesAPodBatchUnlessItSaysOtherwise(t *testing.T) {
	_, update := onePod(t)
	pod := update(func(p *corev1.Pod) {
		p.Spec.Containers[0].Resources.Requests = corev1.ResourceList{api.BatchCPU: resource.MustParse("2k")}
	})
	if !pod.Batch() || pod.Borrowed.CPU != 2000 {
		t.Errorf("got %+v", pod)
	}
	if update(func(p *corev1.Pod) { p.Annotations[api.ClassKey] = "latency" }).Batch() {
		t.Error("its own class was overruled")
	}
}

func TestAStartedContainerIsKnownUntilTheAPIShowsANewerOne(t *testing.T) {
	c, update := onePod(t)
	shows := func(id string) string {
		return update(func(p *corev1.Pod) {
			p.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: "app", ContainerID: "containerd://" + id}}
		}).Containers[0].ID
	}
	shows("first")
	if c.ContainerStarted("other", "app", "x") != nil || c.ContainerStarted("uid", "app", "second") != c.Pods()[0] {
		t.Error("the start went to the wrong pod")
	}
	if lagging, newer := shows("first"), shows("third"); lagging != "second" || newer != "third" {
		t.Errorf("the container was %s and then %s", lagging, newer)
	}
}

func TestOnlyAResizeUnderWayCounts(t *testing.T) {
	_, update := onePod(t)
	pod := update(func(p *corev1.Pod) {
		p.Spec.Containers[0].Resources = resources("1", "4")
		p.Status.ContainerStatuses = []corev1.ContainerStatus{{
			Name:      "app",
			Resources: new(resources("1", "2")),
			State:     corev1.ContainerState{Running: &corev1.ContainerStateRunning{}},
		}}
	})
	if !pod.Resizing || pod.Limit != 2000 || pod.NextLimit != 4000 {
		t.Errorf("got %+v", pod)
	}
	pod = update(func(p *corev1.Pod) { p.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodResizePending}} })
	if pod.Resizing || pod.Limit != 2000 {
		t.Errorf("while it is pending, got %+v", pod)
	}
}

func TestARefusedClassFallsBack(t *testing.T) {
	c, update := onePod(t)
	restrict := func(text string) {
		config, err := api.ParseConfig([]byte("classes: " + text))
		if err != nil {
			t.Fatal(err)
		}
		settings, _ := config.ForNode(nil)
		c.Configure(settings)
	}
	namespace := new(corev1.Namespace)
	namespace.Name = "ci"
	namespace.Labels = map[string]string{api.ClassKey: "batch"}
	_ = c.namespaceStore.Add(namespace)
	update(func(p *corev1.Pod) {
		p.Namespace = "ci"
		p.Annotations[api.ClassKey] = "none"
	})
	const neither = "{none: {namespaces: []}, batch: {namespaces: [jobs]}}"
	for _, step := range []struct {
		classes string
		want    api.Class
	}{
		{"{none: {namespaces: [c*]}}", api.ClassNone},
		{"{none: {namespaces: [prod]}}", api.ClassBatch},
		{neither, api.ClassNone},
	} {
		restrict(step.classes)
		if c.Pods()[0].Class != step.want {
			t.Errorf("under %s it is %s", step.classes, c.Pods()[0].Class)
		}
	}
	if !update(func(p *corev1.Pod) {
		p.Spec.Containers[0].Resources.Requests = corev1.ResourceList{api.BatchCPU: resource.MustParse("100")}
	}).Batch() {
		t.Error("a pod on lent capacity is not batch work")
	}
}

func resources(request, limit string) corev1.ResourceRequirements {
	return corev1.ResourceRequirements{
		Requests: corev1.ResourceList{"cpu": resource.MustParse(request)},
		Limits:   corev1.ResourceList{"cpu": resource.MustParse(limit)},
	}
}

func TestRealtimeMustBeGranted(t *testing.T) {
	for _, c := range []struct {
		config, ofNamespace string
		want                api.Class
	}{
		{"", "", api.ClassLatency},
		{"", "latency", api.ClassLatency},
		{"", "realtime", api.ClassRealtime},
		{"classes: {realtime: {namespaces: [other]}}", "", api.ClassLatency},
		{"classes: {realtime: {namespaces: [sh*]}, latency: {namespaces: []}}", "", api.ClassRealtime},
		{"classes: {latency: {namespaces: []}}", "", api.ClassNone},
	} {
		view, update := onePod(t)
		config, err := api.ParseConfig([]byte(c.config))
		if err != nil {
			t.Fatal(err)
		}
		settings, _ := config.ForNode(nil)
		view.Configure(settings)
		namespace := new(corev1.Namespace)
		namespace.Name = "shop"
		if c.ofNamespace != "" {
			namespace.Labels = map[string]string{api.ClassKey: c.ofNamespace}
		}
		if err := view.namespaceStore.Add(namespace); err != nil {
			t.Fatal(err)
		}
		pod := update(func(p *corev1.Pod) {
			p.Namespace = "shop"
			p.Annotations[api.ClassKey] = "realtime"
		})
		told := len(view.events.(*record.FakeRecorder).Events) > 0
		if pod.Class != c.want || told == (c.want == api.ClassRealtime) {
			t.Errorf("%+v: the class is %s; it is told why: %v", c, pod.Class, told)
		}
	}
}
