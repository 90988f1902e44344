// Command headroom-controller runs Headroom's controllers, on one replica at a time.
package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"k8s.io/klog/v2"

	"github.com/headroom-dev/headroom/central/controller"
	"github.com/headroom-dev/headroom/central/controller/work"
	"github.com/headroom-dev/headroom/internal/borrow"
)

func main() {
	// Its heap is mostly the cluster's objects, which the default of 100 would double. It has CPU to spare.
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(50)
	}
	cmd := &cobra.Command{
		Use:          borrow.ControllerName,
		Short:        "Keeps pods from waiting for lent capacity in vain, and serves the scheduler's plugins",
		Args:         cobra.NoArgs,
		SilenceUsage: true,
	}
	var cluster work.Cluster
	kubeconfig := cmd.Flags().String("kubeconfig", "", "kubeconfig file (default: the pod's ServiceAccount)")
	cmd.Flags().StringVar(&cluster.Namespace, "namespace", "headroom-system",
		"namespace of the Lease and the ConfigMap")
	cmd.Flags().StringSliceVar(&cluster.SchedulerNames, "scheduler-names", []string{"headroom-scheduler"},
		"the names that headroom-scheduler answers to")
	names := cmd.Flags().StringSlice("controllers", []string{"fallback", "ledger", "lenders"},
		"any of fallback, ledger, lenders, kueue, gang, quota, pools and labels")
	cmd.Flags().StringVar(&cluster.PlaceholderImage, "placeholder-image", "", "an image that has this program")
	agentNodes := cmd.Flags().String("agent-nodes", "", "the agents' nodeSelector and affinity, as in a pod's spec")
	listen := cmd.Flags().String("listen", "", "address for /metrics; empty serves none")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if err := controller.Check(*names); err != nil {
			return fmt.Errorf("--controllers: %w", err)
		}
		placement, err := work.ParsePlacement(*agentNodes)
		if err != nil {
			return fmt.Errorf("--agent-nodes: %w", err)
		}
		cluster.AgentNodes = placement
		return run(cmd.Context(), *kubeconfig, *listen, cluster, *names)
	}
	cmd.AddCommand(&cobra.Command{
		Use:   "placeholder",
		Short: "Does nothing until it is stopped, in a pod that holds room for a borrower",
		Args:  cobra.NoArgs,
		Run:   func(cmd *cobra.Command, _ []string) { <-cmd.Context().Done() },
	})

	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	err := cmd.ExecuteContext(ctx)
	stop()
	if err != nil {
		os.Exit(1)
	}
}

func serveMetrics(ctx context.Context, address string, series http.Handler) error {
	if address == "" {
		return nil
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		return fmt.Errorf("--listen: %w", err)
	}
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", series)
	server := &http.Server{Handler: mux, ReadTimeout: 10 * time.Second, WriteTimeout: time.Minute}
	go func() { _ = server.Serve(listener) }()
	return nil
}

func run(ctx context.Context, kubeconfig, listen string, cluster work.Cluster, names []string) error {
	log := slog.New(slog.NewTextHandler(os.Stderr, nil))
	slog.SetDefault(log)
	klog.SetSlogLogger(log)
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	if err != nil {
		return err
	}
	// A Job may have thousands of pods to replace, and each bare pod that falls back takes seven requests.
	config.QPS = 100
	config.Burst = 200
	client, err := kubernetes.NewForConfig(config)
	if err != nil {
		return err
	}
	series := controller.NewSeries()
	if err := serveMetrics(ctx, listen, series.Handler(client)); err != nil {
		return err
	}
	cluster.Config = config
	cluster.Client = client
	host, err := os.Hostname()
	if err != nil {
		return err
	}

	leading, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	leaderelection.RunOrDie(leading, leaderelection.LeaderElectionConfig{
		Lock: &resourcelock.LeaseLock{
			LeaseMeta:  metav1.ObjectMeta{Namespace: cluster.Namespace, Name: borrow.ControllerName},
			Client:     client.CoordinationV1(),
			LockConfig: resourcelock.ResourceLockConfig{Identity: host + "_" + rand.String(8)},
		},
		LeaseDuration:   30 * time.Second,
		RenewDeadline:   20 * time.Second,
		RetryPeriod:     4 * time.Second,
		ReleaseOnCancel: true,
		Callbacks: leaderelection.LeaderCallbacks{
			OnStartedLeading: func(ctx context.Context) {
				if err := controller.Run(ctx, cluster, names, series); err != nil {
					stop(err)
				}
			},
			OnStoppedLeading: func() { stop(errors.New("the lease was lost")) },
		},
	})
	if ctx.Err() != nil {
		return nil
	}
	return context.Cause(leading)
}
