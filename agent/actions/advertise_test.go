package actions

import (
	"encoding/json"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/headroom-dev/headroom/agent/kube"
	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/workload"
)

func TestAdvertisement(t *testing.T) {
	lending := func(manager string) *corev1.Node {
		node := new(corev1.Node)
		node.Status.Capacity = corev1.ResourceList{
			api.BatchCPU:    resource.MustParse("1k"),
			api.BatchMemory: resource.MustParse("1Gi"),
		}
		node.Status.Allocatable = node.Status.Capacity
		fields := `{"f:status":{"f:capacity":{"f:` + api.BatchCPU + `":{},"f:` + api.BatchMemory + `":{}}}}`
		node.ManagedFields = []metav1.ManagedFieldsEntry{{Manager: manager, FieldsV1: metav1.NewFieldsV1(fields)}}
		return node
	}
	same := workload.Amount{CPU: 1000, Memory: 1 << 30}
	held := workload.Amount{CPU: 1500, Memory: 1 << 30}
	for _, c := range []struct {
		name               string
		node               *corev1.Node
		amount             workload.Amount
		withdrawn, inForce bool
		want               string
	}{
		{"nothing to lend yet", new(corev1.Node), workload.Amount{}, false, true, `{}`},
		{
			"a first offer", new(corev1.Node), same, false, true,
			`{"kubernetes.io/batch-cpu":"1k","kubernetes.io/batch-memory":"1Gi"}`,
		},
		{"no change", lending(kube.Component), same, false, true, `{}`},
		{"withdrawn, with pods", lending(kube.Component), held, true, false, `{"kubernetes.io/batch-cpu":"1500"}`},
		{
			"withdrawn, as the last pod leaves", lending(kube.Component), workload.Amount{}, true, false,
			`{"kubernetes.io/batch-cpu":"0","kubernetes.io/batch-memory":"0"}`,
		},
		{
			"withdrawn", lending(kube.Component), workload.Amount{}, true, true,
			`{"kubernetes.io/batch-cpu":null,"kubernetes.io/batch-memory":null}`,
		},
		{"another tool's", lending("koord-manager"), held, true, false, `{}`},
	} {
		got, err := json.Marshal(advertisement(c.node, c.amount, c.withdrawn, c.inForce))
		if err != nil || string(got) != c.want {
			t.Errorf("%s: got %s, %v", c.name, got, err)
		}
	}
}
