package remote

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/rest"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/decisions"
	"github.com/headroom-dev/headroom/internal/pause"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/metrics/health"
)

const (
	// answerTime is how long an agent has to notice a request.
	answerTime   = 45 * time.Second
	pollInterval = 500 * time.Millisecond
)

// MayAskAgents is false only if the API server says that the caller may not port-forward to them.
func (c *Cluster) MayAskAgents(ctx context.Context) bool {
	review, err := c.AuthorizationV1().SelfSubjectAccessReviews().Create(ctx, &authorizationv1.SelfSubjectAccessReview{
		Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &authorizationv1.ResourceAttributes{
			Namespace: c.Home(ctx), Verb: "create", Resource: "pods", Subresource: "portforward",
		}},
	}, metav1.CreateOptions{})
	return err != nil || review.Status.Allowed
}

func (c *Cluster) requestHistories(ctx context.Context, q health.Question, nodes []string) (all []History, _ error) {
	if len(nodes) == 0 {
		return nil, errors.New("you may ask only one node at a time, so name it with --node")
	}
	// A HistoryRequest has no time of its own for the records.
	tooLate := func(e decisions.Entry) bool { return !q.RecordsUntil.IsZero() && e.Time.After(q.RecordsUntil) }
	for _, node := range nodes {
		spec := api.HistoryRequestSpec{PodName: q.Name, NodeName: node, From: q.From.Unix(), To: q.To.Unix()}
		reply, err := requestAnswer[health.Reply](ctx, c, q.Namespace, spec)
		if apierrors.IsForbidden(err) {
			err = fmt.Errorf("you lack the Role headroom-records, and %w", err)
		}
		reply.Records.Entries = slices.DeleteFunc(reply.Records.Entries, tooLate)
		reply.Records.InForce = slices.DeleteFunc(reply.Records.InForce, tooLate)
		all = append(all, History{Node: node, Answer: reply, Err: err})
	}
	return all, nil
}

// AskAsOwner asks some nodes' agents about a namespace's pods there. With a span, the answers have a summary of their
// last day too.
func (c *Cluster) AskAsOwner(
	ctx context.Context, namespace string, nodes sets.Set[string], span time.Duration,
) []Reply[health.Overview] {
	all := make([]Reply[health.Overview], len(nodes))
	var queries errgroup.Group
	queries.SetLimit(parallel)
	now := time.Now()
	for i, node := range sets.List(nodes) {
		queries.Go(func() error {
			spec := api.HistoryRequestSpec{NodeName: node, From: now.Add(-span).Unix(), To: now.Unix()}
			all[i].Node = node
			all[i].Answer, all[i].Err = requestAnswer[health.Overview](ctx, c, namespace, spec)
			return nil
		})
	}
	_ = queries.Wait()
	return all
}

// requestAnswer asks a node's agent, with no more than rights in one namespace.
func requestAnswer[T health.Reply | health.Overview](
	ctx context.Context, c *Cluster, namespace string, spec api.HistoryRequestSpec,
) (reply T, err error) {
	request := &api.HistoryRequest{
		TypeMeta:   metav1.TypeMeta{APIVersion: api.Group + "/" + api.Version, Kind: "HistoryRequest"},
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, GenerateName: "explain-"},
		Spec:       spec,
	}
	err = c.request(ctx, "historyrequests", "headroom-owner", request, func(waited time.Duration) (bool, error) {
		if request.Status == (api.HistoryRequestStatus{}) {
			return false, unanswered(spec.NodeName, waited)
		}
		return true, nil
	})
	switch {
	case err != nil:
		return reply, err
	case request.Status.Error != "":
		return reply, errors.New(request.Status.Error)
	}
	err = json.Unmarshal([]byte(request.Status.Answer), &reply)
	return reply, err
}

// RunTrial returns once the trial has ended. It calls started when the agent has begun it.
func (c *Cluster) RunTrial(ctx context.Context, trial *api.Trial, started func()) error {
	trial.TypeMeta = metav1.TypeMeta{APIVersion: api.Group + "/" + api.Version, Kind: "Trial"}
	var phase api.TrialPhase
	return c.request(ctx, "trials", "headroom-trial", trial, func(waited time.Duration) (bool, error) {
		if trial.Status.Phase == api.TrialRunning && phase == "" {
			started()
		}
		phase = trial.Status.Phase
		switch phase {
		case "":
			return false, unanswered(trial.Spec.NodeName, waited)
		case api.TrialRunning:
			length := time.Duration(trial.Spec.Seconds) * time.Second
			return false, unanswered(trial.Spec.NodeName, waited-length-answerTime)
		default:
			return true, nil
		}
	})
}

// NamesByAlias resolves the aliases in a trial's status. It is empty if the caller cannot list the node's pods.
func (c *Cluster) NamesByAlias(ctx context.Context, trial *api.Trial) map[string]string {
	onNode := fields.OneTermEqualSelector("spec.nodeName", trial.Spec.NodeName)
	pods, err := c.CoreV1().Pods("").List(ctx, metav1.ListOptions{FieldSelector: onNode.String()})
	if err != nil {
		return nil
	}
	names := map[string]string{}
	for _, pod := range pods.Items {
		names[plan.Alias(trial.UID, pod.UID)] = pod.Namespace + "/" + pod.Name
	}
	return names
}

func unanswered(node string, waited time.Duration) error {
	if waited < answerTime {
		return nil
	}
	return fmt.Errorf("the agent on %s does not answer; check it with: headroom status %[1]s", node)
}

// request creates an object, reads it back until done says so, and deletes it, even if ctx has ended.
func (c *Cluster) request(
	ctx context.Context, resource, role string, object metav1.Object, done func(waited time.Duration) (bool, error),
) (err error) {
	client := c.CoreV1().RESTClient()
	collection := []string{"/apis", api.Group, api.Version, "namespaces", object.GetNamespace(), resource}
	send := func(ctx context.Context, r *rest.Request) error {
		result := r.SetHeader("Accept", runtime.ContentTypeJSON).Do(ctx)
		data, _ := result.Raw()
		if err := result.Error(); err != nil {
			return err
		}
		return json.Unmarshal(data, object)
	}
	body, err := json.Marshal(object)
	if err != nil {
		return err
	}
	create := client.Post().AbsPath(collection...).SetHeader("Content-Type", runtime.ContentTypeJSON).Body(body)
	// An interrupt must not come between the object's creation and learning its name.
	switch err := send(context.WithoutCancel(ctx), create.Timeout(answerTime)); {
	case apierrors.IsForbidden(err):
		return fmt.Errorf("%w; the ClusterRole %s allows that", err, role)
	case err != nil:
		return fmt.Errorf("creating %s: %w", resource, err)
	}
	path := append(slices.Clone(collection), object.GetName())
	defer func() {
		deleteErr := client.Delete().AbsPath(path...).Timeout(answerTime).Do(context.WithoutCancel(ctx)).Error()
		if deleteErr != nil && !apierrors.IsNotFound(deleteErr) {
			err = errors.Join(err, fmt.Errorf("deleting %s/%s: %w", resource, object.GetName(), deleteErr))
		}
	}()
	for started := time.Now(); pause.For(ctx, pollInterval); {
		// Any other error may pass, and done ends the wait in time.
		if err := send(ctx, client.Get().AbsPath(path...)); apierrors.IsNotFound(err) || apierrors.IsForbidden(err) {
			return err
		}
		if finished, err := done(time.Since(started)); finished || err != nil {
			return err
		}
	}
	return ctx.Err()
}
