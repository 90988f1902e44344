// Command headroom-agent is the privileged process that Headroom runs on each node.
package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"path/filepath"
	"runtime/debug"
	"syscall"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"

	"github.com/headroom-dev/headroom/agent"
	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/metrics"
)

var errNoAPI = errors.New("finding the API server (pass --kubeconfig outside a cluster)")

func main() {
	// Beside 100 pods, the default of 100 takes about 6 MiB more, and saves under 1 millicore.
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(60)
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	err := command().ExecuteContext(ctx)
	stop()
	if err != nil {
		os.Exit(1)
	}
}

func command() *cobra.Command {
	opts := agent.Options{PodUID: types.UID(os.Getenv("POD_UID")), Host: metrics.Host{Proc: "/proc"}}
	loadingRules := clientcmd.NewDefaultClientConfigLoadingRules()
	var logLevel string
	// options validates the flags. If its error is errNoAPI, every field other than API is still usable.
	options := func() (agent.Options, error) {
		if opts.NodeName == "" {
			return opts, errors.New("--node-name is required")
		}
		var level slog.Level
		if level.UnmarshalText([]byte(logLevel)) != nil {
			return opts, fmt.Errorf("--log-level: %q is not debug, info, warn or error", logLevel)
		}
		opts.Log = slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: level}))
		klog.SetSlogLogger(opts.Log)
		self, err := os.Executable()
		if err != nil {
			return opts, err
		}
		opts.NVMLHelper = filepath.Join(filepath.Dir(self), "headroom-nvml")
		// This is the same program even after an upgrade has replaced its file.
		opts.GuardCommand = []string{"/proc/self/exe", "guard"}
		kubeconfig := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(loadingRules, &clientcmd.ConfigOverrides{})
		opts.API, err = kubeconfig.ClientConfig()
		if err != nil {
			return opts, fmt.Errorf("%w: %w", errNoAPI, err)
		}
		return opts, nil
	}
	cmd := &cobra.Command{
		Use:          "headroom-agent --node-name NAME",
		Short:        "Lends a node's idle capacity to batch pods, and keeps its services fast",
		Args:         cobra.NoArgs,
		SilenceUsage: true,
		RunE: func(cmd *cobra.Command, _ []string) error {
			opts, err := options()
			if err != nil {
				return err
			}
			return agent.Run(cmd.Context(), opts)
		},
	}
	cmd.CompletionOptions.DisableDefaultCmd = true
	cmd.AddCommand(cleanupCommand(options), &cobra.Command{
		Use: "guard", Hidden: true, Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return agent.RunGuard(cmd.Context()) },
	})
	flags := cmd.PersistentFlags()
	flags.StringVar(&opts.NodeName, "node-name", "", "name of this machine's Node")
	flags.StringVar(&loadingRules.ExplicitPath, "kubeconfig", "",
		"kubeconfig file (default: $KUBECONFIG, ~/.kube/config, then the pod's ServiceAccount)")
	flags.StringVar(&opts.Namespace, "namespace", "headroom-system", "namespace of the ConfigMap "+api.ConfigMapName)
	flags.StringVar(&opts.ConfigFile, "config", "", "read the configuration from this file instead of the ConfigMap")
	flags.StringVar(&opts.StateDir, "state-dir", "/var/lib/headroom",
		"folder for the journal, the history and the last good configuration")
	flags.StringVar(&opts.Listen, "listen", ":9753",
		"address for /healthz, /readyz and /metrics, whose series about pods take a bearer token; empty serves none")
	flags.StringVar(&opts.RecordsListen, "records-listen", "",
		"loopback address on which to serve the decision records, to anyone who can reach it")
	flags.StringVar(&opts.CgroupMount, "cgroup-root", "/sys/fs/cgroup", "where the node's cgroups are mounted")
	flags.StringVar((*string)(&opts.Kubepods), "kubepods-cgroup", "",
		"parent cgroup of all pods, such as /kubepods.slice (default: discovered)")
	flags.StringVar(&opts.Host.KubeletDir, "kubelet-dir", "/var/lib/kubelet", "the kubelet's root folder")
	flags.StringVar(&opts.Host.Sys, "sys-root", "/sys", "where the node's sysfs is mounted")
	flags.StringVar(&opts.DriverRoot, "driver-root", "/",
		"the node's root folder, in which the GPU driver's libraries are looked for")
	flags.StringVar(&opts.DevicePluginDir, "device-plugin-dir", "/var/lib/kubelet/device-plugins",
		"the kubelet's folder for device plugins")
	flags.StringVar(&opts.CDIDir, "cdi-dir", "/var/run/cdi", "the runtime's folder for CDI specs")
	flags.StringVar(&opts.NRISocket, "nri-socket", "/var/run/nri/nri.sock",
		"the runtime's NRI socket; empty turns NRI off")
	flags.StringVar(&logLevel, "log-level", "info", "debug, info, warn or error")
	return cmd
}
