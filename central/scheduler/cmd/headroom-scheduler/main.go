// Command headroom-scheduler is kube-scheduler with Headroom's plugins.
package main

import (
	"context"
	"os"

	"github.com/spf13/cobra"
	"k8s.io/apiserver/pkg/server"
	"k8s.io/client-go/tools/cache"
	"k8s.io/component-base/cli"
	cliflag "k8s.io/component-base/cli/flag"
	"k8s.io/component-base/cli/globalflag"
	"k8s.io/component-base/compatibility"
	"k8s.io/component-base/featuregate"
	"k8s.io/component-base/logs"
	logsapi "k8s.io/component-base/logs/api/v1"
	_ "k8s.io/component-base/logs/json/register"          // These three are what
	_ "k8s.io/component-base/metrics/prometheus/clientgo" // kube-scheduler's own
	_ "k8s.io/component-base/metrics/prometheus/version"  // main adds.
	"k8s.io/component-base/version/verflag"
	"k8s.io/kubernetes/cmd/kube-scheduler/app"
	"k8s.io/kubernetes/cmd/kube-scheduler/app/options"
)

// main builds the command itself, because kube-scheduler's own has no hook for how a failure is reported.
func main() {
	o := options.NewOptions()
	command := &cobra.Command{
		Use: "headroom-scheduler",
		Long: "headroom-scheduler is kube-scheduler, with plugins that place pods by real load " +
			"and by hardware topology, and opt-in ones for jobs.",
		Args:              cobra.OnlyValidArgs,
		ValidArgs:         []string{""},
		PersistentPreRunE: func(*cobra.Command, []string) error { return o.ComponentGlobalsRegistry.Set() },
		RunE: func(command *cobra.Command, _ []string) error {
			verflag.PrintAndExitIfRequested()
			cliflag.PrintFlags(command.Flags())
			return run(server.SetupSignalContext(), o)
		},
	}
	global := o.Flags.FlagSet("global")
	verflag.AddFlags(global)
	globalflag.AddGlobalFlags(global, command.Name(), logs.SkipLoggingConfigurationFlags())
	for _, set := range o.Flags.FlagSets {
		command.Flags().AddFlagSet(set)
	}
	cliflag.SetUsageAndHelpFunc(command, *o.Flags, 0)
	os.Exit(cli.Run(command))
}

func run(ctx context.Context, o *options.Options) (err error) {
	gates := o.ComponentGlobalsRegistry.FeatureGateFor(compatibility.DefaultKubeComponent)
	if err := logsapi.ValidateAndApply(o.Logs, gates); err != nil {
		return err
	}
	o.InformerName, err = cache.NewInformerName("kube-scheduler")
	if err != nil {
		return err
	}
	config, scheduler, err := app.Setup(ctx, o, newPlugins().options()...)
	if err != nil {
		return err
	}
	if mutable, ok := gates.(featuregate.MutableFeatureGate); ok {
		mutable.AddMetrics()
	}
	o.ComponentGlobalsRegistry.AddMetrics()

	scheduler.FailureHandler = withWaitingReason(withAccurateEvents(scheduler.FailureHandler))
	return app.Run(ctx, config, scheduler)
}
