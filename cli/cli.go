// Package cli is the headroom command. Each subcommand has a file, and each part with logic of its own has a folder.
package cli

import "github.com/spf13/cobra"

// Command returns the root command.
func Command() *cobra.Command {
	root := &cobra.Command{
		Use:           "headroom",
		Short:         "The operator's tool for Headroom",
		Version:       version,
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	k := newKube(root)
	root.AddCommand(
		doctorCommand(k), statusCommand(k), topCommand(k), explainCommand(k), trialCommand(k), savingsCommand(k),
		resizeCommand(k), convertCommand(k), configCommand(k), reportCommand(k), cleanupCommand(k), topologyCommand(),
		usageCommand(k), versionCommand(k),
	)
	endWhenInterrupted(root, k)
	return root
}

// group returns a command that only holds subcommands. Without Args and RunE, cobra would answer a misspelt
// subcommand by printing the help and exiting with 0.
func group(use, short string, commands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{
		Use:   use,
		Short: short,
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(commands...)
	return cmd
}
