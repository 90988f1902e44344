package work

import (
	"context"

	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/record"

	"github.com/headroom-dev/headroom/api"
)

// Cluster is what the controllers share.
type Cluster struct {
	Config *rest.Config
	Client kubernetes.Interface
	// Informers keeps only the fields that some controller reads.
	Informers informers.SharedInformerFactory
	Events    record.EventRecorder
	// Count adds to a namespace's usage.
	Count func(namespace string, more api.UsageTotals)
	// Namespace is Headroom's own.
	Namespace string
	// SchedulerNames are those that headroom-scheduler answers to.
	SchedulerNames []string
	// PlaceholderImage has the controller's program.
	PlaceholderImage string
	AgentNodes       Placement
}

// Controller has added its handlers to the informers. It is run once those have synced, until ctx ends.
type Controller func(ctx context.Context)
