package e2e

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/headroom-dev/headroom/agent/kube"
	"github.com/headroom-dev/headroom/agent/requests"
	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/decisions"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/workload"
	"github.com/headroom-dev/headroom/metrics/health"
	"github.com/headroom-dev/headroom/test/cluster"
)

// tenants has two namespaces with a pod each on one node, whose requests the agent's own code serves.
type tenants struct {
	*env
	node         string
	service, job workload.Owner
	trials       *requests.Trials
}

func TestWhatATenantsRolesCanRead(t *testing.T) {
	withoutNodes(t, func(e *env) {
		e.must(e.cluster.InstallWithoutNodes(e.ctx))
		s := &tenants{env: e, node: e.fleet(1, amount(4000, 8000)).Nodes[0]}
		s.service = s.addPod("bank", "ledger")
		s.job = s.addPod("studio", "render")
		for _, role := range []string{"edit", "headroom-owner"} {
			e.kubectl("create", "rolebinding", role, "--clusterrole", role, "--user", role, "--namespace=studio")
		}
		s.serveRequests()

		s.explainNamesTheOtherToNoTenant()
		s.explainSaysWhyAPodWaits()
		s.nothingReadableNamesTheOther()
		s.aTrialNamesTheCulpritToWhoMayListIt()
		if long() {
			e.says("kubectl get historyrequests --all-namespaces", "No resources found")
		}
	})
}

func (s *tenants) addPod(namespace, name string) workload.Owner {
	s.Helper()
	s.kubectl("create", "namespace", namespace)
	s.says("kubectl get serviceaccount default --namespace " + namespace)
	uid := s.kubectl("run", name, "--namespace", namespace, "--image=none", "--output=jsonpath={.metadata.uid}",
		`--overrides={"spec":{"nodeName":"`+s.node+`"}}`)
	s.kubectl("patch", "pod", name, "--namespace", namespace, "--subresource=status",
		`--patch={"status":{"phase":"Running"}}`)
	return workload.Owner{UID: types.UID(uid), Namespace: namespace, Name: name}
}

// serveRequests has the agent's rights, and a record of a limit on one pod for the other's sake.
func (s *tenants) serveRequests() {
	s.Helper()
	dir := s.TempDir()
	s.must(decisions.Append(dir, decisions.NewEntry(plan.Record{
		Time: time.Now(), Action: plan.ActionSet, Owner: s.job, Policy: api.FeatureCPUSuppress, File: "cpu.max",
		Reason: plan.Reason{Rule: "a service was slow", Pod: s.service, Measured: "had a p99 of 27.86ms"},
	}, "")))
	config := rest.CopyConfig(s.cluster.Config)
	config.Impersonate = rest.ImpersonationConfig{
		UserName: "system:serviceaccount:" + cluster.Namespace + ":headroom-agent",
		Extra:    map[string][]string{"authentication.kubernetes.io/node-name": {s.node}},
	}
	client, err := kube.NewClient(config, s.node)
	s.must(err)
	log := slog.New(slog.NewTextHandler(s.Output(), nil))
	from := requests.Sources{History: func() health.Source { return health.Source{Dir: dir} }}
	histories := requests.NewHistories(client, s.node, from, log)
	s.trials = requests.NewTrials(client, s.node, log)

	ctx, cancel := context.WithCancel(s.ctx)
	var serving sync.WaitGroup
	serving.Go(func() { histories.Run(ctx) })
	serving.Go(func() { s.trials.Run(ctx) })
	s.Cleanup(func() {
		cancel()
		serving.Wait()
		client.Close()
	})
}

func (s *tenants) expectNothingOfTheBank(what, text string) {
	s.Helper()
	for _, secret := range []string{"bank", "ledger", string(s.service.UID), "27.86"} {
		if strings.Contains(text, secret) {
			s.Errorf("%s holds %q: %s", what, secret, text)
		}
	}
}

func (s *tenants) explainNamesTheOtherToNoTenant() {
	for user, want := range map[string]string{"headroom-owner": "a service was slow", "edit": "headroom-owner allows"} {
		for _, format := range []string{"wide", "json"} {
			out, _ := s.attempt("headroom", "explain", "pod", "studio/render", "--as", user, "--output", format)
			s.must(unless(strings.Contains(out, want), "%s is told %s", user, out))
			s.expectNothingOfTheBank("explain", out)
		}
		s.refuses("headroom explain pod bank/ledger --as "+user, "forbidden")
		s.refuses("headroom trial pod studio/render --as "+user, "the ClusterRole headroom-trial allows that")
	}
}

func (s *tenants) explainSaysWhyAPodWaits() {
	s.kubectl("label", "namespace", "studio", api.BorrowKey+"=allowed")
	s.says("kubectl create --filename " + s.file(`{apiVersion: v1, kind: Pod,
		metadata: {namespace: studio, name: waiting},
		spec: {priorityClassName: headroom-borrower, tolerations: [{operator: Exists}], containers: [{name: main,
		  image: none, resources: {limits: {kubernetes.io/batch-cpu: 100, kubernetes.io/batch-memory: 64Mi}}}]}}`))
	for _, user := range []string{"headroom-owner", "edit"} {
		s.says("headroom explain pod studio/waiting --as "+user, "It waits for lent capacity", "Insufficient")
	}
}

// nothingReadableNamesTheOther tries every kind that the API server has, in every place.
func (s *tenants) nothingReadableNamesTheOther() {
	s.kubectl("create", "--as=headroom-owner", "--filename", s.file(fmt.Sprintf(`{apiVersion: headroom.dev/v1alpha1,
		kind: HistoryRequest, metadata: {namespace: studio, name: left},
		spec: {podName: render, nodeName: %s, from: 0, to: %d}}`, s.node, time.Now().Add(time.Hour).Unix())))
	const answer = "kubectl get historyrequest left --namespace=studio --output=json --as=headroom-owner"
	s.says(answer, "a service was slow")
	out, _ := s.attempt("sh", "-c", answer)
	s.expectNothingOfTheBank("the answer", out)

	kinds := strings.Join(strings.Fields(s.kubectl("api-resources", "--verbs=list", "--output=name")), ",")
	for _, user := range []string{"headroom-owner", "edit"} {
		var readable string
		for _, place := range []string{"-n=studio", "-n=bank", "-n=default", "-n=" + cluster.Namespace, "-A"} {
			// It fails for the kinds that are forbidden, and prints the rest.
			out, _ := s.cluster.Command(s.ctx, "kubectl", "get", kinds, place, "--output=json", "--as", user).Output()
			readable += string(out)
		}
		s.must(unless(strings.Contains(readable, string(s.job.UID)), "%s cannot read its own pod", user))
		s.expectNothingOfTheBank("what "+user+" can list", readable)
		for _, resource := range []string{"nodemetrics", "nodetopologies", "trials"} {
			s.refuses("kubectl auth can-i get "+resource+" --namespace=studio --as "+user, "no")
		}
	}
}

func (s *tenants) aTrialNamesTheCulpritToWhoMayListIt() {
	s.kubectl("create", "rolebinding", "trial", "--clusterrole=headroom-trial", "--user=oncall", "--namespace=bank")
	s.says("kubectl auth can-i create trials --namespace=bank --as oncall", "yes")
	for user, want := range map[string]string{"oncall": "hidden-", "": "studio/render"} {
		command := s.cluster.Command(s.ctx, "headroom", "trial", "pod", "bank/ledger", "--as="+user)
		var out strings.Builder
		command.Stdout = &out
		progress, err := command.StderrPipe()
		s.must(errors.Join(err, command.Start()))
		var asked *plan.Trial
		s.await(func() error {
			asked = s.trials.Asked()
			return unless(asked != nil, "no trial is asked for")
		})
		s.trials.Submit(plan.TrialProgress{UID: asked.UID, Status: api.TrialStatus{Phase: api.TrialRunning}})
		_, err = bufio.NewReader(progress).ReadString('\n')
		s.must(err)
		s.trials.Submit(plan.TrialProgress{UID: asked.UID, Status: api.TrialStatus{
			Phase: api.TrialSucceeded, Verdict: api.VerdictHarm, Held: new(metav1.Duration), Harm: new(api.Difference),
			Culprit: plan.Alias(asked.UID, s.job.UID),
		}})
		s.must(command.Wait())
		s.must(unless(strings.Contains(out.String(), "Culprit:  "+want), "%q is told %s", user, &out))
		s.await(func() error { return unless(s.trials.Asked() == nil, "the trial goes on") })
	}
}
