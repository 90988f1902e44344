// Command headroom-descheduler is the upstream descheduler with Headroom's hotspot plugin.
package main

import (
	"errors"
	"os"

	"github.com/spf13/cobra"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/component-base/cli"
	"sigs.k8s.io/descheduler/cmd/descheduler/app"
	"sigs.k8s.io/descheduler/pkg/framework/pluginregistry"

	"github.com/headroom-dev/headroom/central/scheduler/hotspot"
)

func main() {
	command := app.NewDeschedulerCommand(os.Stdout)
	command.Use = "headroom-descheduler"
	command.Long = "headroom-descheduler is the Kubernetes descheduler, with a plugin that moves pods off hot nodes."
	// Upstream replaces its plugin registry in PreRunE, so our plugin has to be registered after that.
	upstream := command.PreRunE
	command.PreRunE = func(command *cobra.Command, args []string) error {
		if err := upstream(command, args); err != nil {
			return err
		}
		flags := command.Flags()
		kubeconfig, kubeconfigErr := flags.GetString("kubeconfig")
		namespace, namespaceErr := flags.GetString("leader-elect-resource-namespace")
		dryRun, dryRunErr := flags.GetBool("dry-run")
		policy, policyErr := flags.GetString("policy-config-file")
		config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
		if err := errors.Join(kubeconfigErr, namespaceErr, dryRunErr, policyErr, err); err != nil {
			return err
		}
		if err := hotspot.Register(pluginregistry.PluginRegistry, config, namespace, dryRun); err != nil {
			return err
		}
		return checkPolicy(policy, config, pluginregistry.PluginRegistry)
	}
	os.Exit(cli.Run(command))
}
