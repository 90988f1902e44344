package quota

import (
	"fmt"
	"strings"
	"testing"

	"github.com/headroom-dev/headroom/central/jobs"
	"github.com/headroom-dev/headroom/central/jobs/elasticquota"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	corelisters "k8s.io/client-go/listers/core/v1"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"github.com/headroom-dev/headroom/central/jobs/apis/sigs"
	"github.com/headroom-dev/headroom/central/scheduler/internal/simulation"
	"github.com/headroom-dev/headroom/test/schedtest"
)

// object guarantees so many millicores and mebibytes.
func object(fullName, parent string, cpu, memory int64) *elasticquota.Object {
	namespace, name, _ := strings.Cut(fullName, "/")
	labels := map[string]string{"quota.scheduling.koordinator.sh/parent": parent}
	return &elasticquota.Object{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name, Labels: labels},
		Spec:       sigs.ElasticQuotaSpec{Min: sigs.Resources(schedtest.Resources(cpu, memory))},
	}
}

// Each pod is of 1 CPU and 100 MiB. a and b are guaranteed two such pods under top, and so is c beside it.
func TestWhoMayBeTaken(t *testing.T) {
	for _, c := range []struct {
		name, running, claimants string
		priority                 int32
		// victims are tried in turn, and want has "R" for a reclaim, "P" for a preemption and "-" for a refusal.
		// It ends in "?" if a refusal lasts only until the unbound are bound.
		unbound, victims, want string
		change                 func(pods []*corev1.Pod)
	}{
		{name: "a borrower, down to its minimum", running: "aaaa", claimants: "b", victims: "0 1 2", want: "RR-"},
		{name: "a gang only if all of it is borrowed", running: "aaaa", claimants: "b", victims: "012 01", want: "-R"},
		{name: "nobody for a borrower", running: "aaaabb", claimants: "b", victims: "0", want: "-"},
		{name: "nor for a gang that would borrow", running: "aaaa", claimants: "bbb", victims: "0", want: "-"},
		{
			name:    "but by priority, down to the minimum",
			running: "aaabb", claimants: "b", priority: 1, victims: "0 1 3", want: "P-P",
		},
		{name: "not what a sibling has lent", running: "aaaa", claimants: "c", victims: "0", want: "-"},
		{name: "what the parent has borrowed", running: "aaaabb", claimants: "c", victims: "4 0 1 2", want: "-RR-"},
		{
			name:    "not outside a parent that is at its minimum",
			running: "aaaacccc", claimants: "b", victims: "4 0", want: "-R",
		},
		{
			name:    "any lower priority for a pod with no quota",
			running: "a", claimants: "-", priority: 1, victims: "0", want: "P",
		},
		{name: "no pod without a quota", running: "-", claimants: "a", victims: "0", want: "-"},
		{
			name:    "not on the strength of unbound pods",
			running: "aaaa", unbound: "23", claimants: "b", victims: "0", want: "-?",
		},
		{name: "but those themselves", running: "aaaa", unbound: "23", claimants: "b", victims: "23 0", want: "R-"},
		{
			name:    "what is bound beyond the minimum, and then the unbound",
			running: "aaaa", unbound: "3", claimants: "b", victims: "0 1 3", want: "R-R?",
		},
		{
			name:    "no unbound pod that the minimum may need",
			running: "aaaa", unbound: "123", claimants: "b", victims: "3", want: "-?",
		},
		{
			name:    "not counting one that is ending",
			running: "aaaa", claimants: "b", victims: "1 2", want: "R-",
			change: func(p []*corev1.Pod) { p[0].DeletionTimestamp = new(metav1.Time) },
		},
		{
			name:    "not one that opts out",
			running: "aaaa", claimants: "b", victims: "0 1", want: "-R",
			change: func(p []*corev1.Pod) { p[0].Labels[elasticquota.PreemptibleLabel] = "false" },
		},
		{
			name:    "but those that opt out beyond the minimum",
			running: "aaaa", claimants: "b", victims: "0 1 2", want: "RR-",
			change: func(p []*corev1.Pod) {
				for _, pod := range p {
					pod.Labels[elasticquota.PreemptibleLabel] = "false"
				}
			},
		},
		{
			name:    "a gang, although a member opts out or has no quota",
			running: "aaaa-", claimants: "b", victims: "014", want: "R",
			change: func(p []*corev1.Pod) { p[1].Labels[elasticquota.PreemptibleLabel] = "false" },
		},
		{
			name:    "not one that holds the guaranteed memory",
			running: "aaaa", claimants: "b", victims: "0 1", want: "-R",
			change: func(p []*corev1.Pod) {
				for i, memory := range []int64{197, 1, 1, 2} {
					p[i].Spec.Containers[0].Resources.Requests = schedtest.Resources(1000, memory)
				}
			},
		},
	} {
		podsOf := func(teams, prefix string) (pods []*corev1.Pod) {
			for i, team := range teams {
				pods = append(pods, schedtest.Pod(fmt.Sprint(prefix, i), "", 1000, 100))
				if team != '-' {
					pods[i].Labels["quota.scheduling.koordinator.sh/name"] = string(team)
				} else {
					pods[i].Namespace = "unlimited"
				}
			}
			return pods
		}
		running := podsOf(c.running, "running")
		node := framework.NewNodeInfo()
		node.SetNode(schedtest.Node("node"))
		if c.change != nil {
			c.change(running)
		}
		for _, pod := range running {
			node.AddPodInfo(simulation.Info(pod))
		}
		l := newLedger(elasticquota.NewTree([]*elasticquota.Object{
			object("default/top", "", 4000, 400), object("default/a", "top", 2000, 200),
			object("default/b", "top", 2000, 200), object("default/c", "", 2000, 200),
		}, jobs.Grants{}), 0)
		l.update([]fwk.NodeInfo{node})
		unbound := sets.New[types.UID]()
		for _, digit := range c.unbound {
			unbound.Insert(running[digit-'0'].UID)
		}
		claim := newClaim(l, podsOf(c.claimants, "claimant"), nil, nil, unbound)
		got := ""
		for set := range strings.FieldsSeq(c.victims) {
			var victims []*corev1.Pod
			for _, digit := range set {
				victims = append(victims, running[digit-'0'])
			}
			switch reclaim, allowed := claim.Take(victims, c.priority); {
			case !allowed:
				got += "-"
			case reclaim != "":
				got += "R"
			default:
				got += "P"
			}
		}
		if claim.Early() {
			got += "?"
		}
		if got != c.want {
			t.Errorf("%s: %s, not %s", c.name, got, c.want)
		}
	}
}

func TestAClosedAncestorIsNotDescribed(t *testing.T) {
	team := object("admin/team", "department", 1000, 100)
	team.Annotations = map[string]string{"quota.scheduling.koordinator.sh/namespaces": `["default"]`}
	department := object("admin/department", "", 1000, 100)
	department.Spec.Max = department.Spec.Min
	accepted := jobs.Grants{Namespaces: schedtest.Lister(corelisters.NewNamespaceLister)}
	l := newLedger(elasticquota.NewTree([]*elasticquota.Object{team, department}, accepted), 0)
	for namespace, want := range map[string]string{
		"default": "a quota above admin/team has too little cpu left under its maximum",
		"admin":   "quota admin/department uses 0 of its maximum of 1 cpu, and this pod needs 2",
	} {
		pod := schedtest.Pod("pod", "", 2000, 1)
		pod.Namespace = namespace
		pod.Labels["quota.scheduling.koordinator.sh/name"] = "team"
		c := &cycle{Charge: l.ChargeOf(pod), ledger: l}
		c.checkMax()
		if c.refusal != want {
			t.Errorf("a pod in %s is told: %s", namespace, c.refusal)
		}
	}
}
