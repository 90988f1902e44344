package cli

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/headroom-dev/headroom/cli/cleanup"
	"github.com/headroom-dev/headroom/internal/decisions"
	"github.com/headroom-dev/headroom/internal/plaintext"
)

func cleanupCommand(k *kube) *cobra.Command {
	cmd := &cobra.Command{
		Use: "cleanup", Args: cobra.NoArgs,
		Short: "Take Headroom off every node, whether or not its agents are alive",
		Long: "Stop the agents, evict the pods on lent capacity, remove that capacity, restore every\n" +
			"file and remove the agents' state. It runs a privileged pod on each node, also for\n" +
			"--dry-run and --verify. helm uninstall does the same by itself.\n\n" +
			"If an eviction would lose a pod's work, it lists those pods and changes nothing.\n" +
			"The records of evictions stay in each node's state folder.",
	}
	var c cleanup.Cleanup
	f := cmd.Flags()
	f.BoolVar(&c.DryRun, "dry-run", false, "list what would be restored or removed, and change nothing")
	f.BoolVar(&c.Force, "force", false, "also evict the pods whose work would be lost")
	verify := f.Bool("verify", false, "as --dry-run, and fail if anything is left")
	timeout := f.Duration("timeout", 10*time.Minute, "give up after this long")
	f.StringVar(&c.Image, "image", "", "the agent's image (default: the DaemonSet's)")
	f.StringVar(&c.StateDir, "state-dir", "",
		"the agent's state folder (default: the DaemonSet's, or /var/lib/headroom)")
	f.BoolVar(&c.SkipUnreachable, "skip-unreachable", false,
		"only list the nodes that are not ready or cannot be cleaned, and do not fail for them")
	release := f.String("helm-release", "", "for the chart's hook: do nothing unless Helm is uninstalling this release")
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		c.Cluster, err = k.connect()
		if err != nil {
			return err
		}
		c.Cluster.PreferHome(k.overrides.Context.Namespace)
		if *release != "" {
			uninstalling, err := cleanup.HelmIsUninstalling(cmd.Context(), c.Cluster, *release)
			if err != nil {
				return fmt.Errorf("asking whether Helm is uninstalling: %w", err)
			}
			if !uninstalling {
				cmd.PrintErrf("Helm is not uninstalling the release %s, so nothing was done.\n", *release)
				return nil
			}
		}
		changes, verb := 0, ""
		c.DryRun = c.DryRun || *verify
		if c.DryRun {
			verb = "would "
		}
		c.Tell = func(node, change string) {
			changes++
			_, _ = fmt.Fprintln(cmd.OutOrStdout(), plaintext.Line(cmp.Or(node, "cluster")+": "+verb+change))
		}
		c.Warn = func(text string) { cmd.PrintErrln("Warning:", plaintext.Line(text)) }
		ctx, cancel := context.WithTimeout(cmd.Context(), *timeout)
		defer cancel()
		err = c.Run(ctx)
		switch {
		case err != nil:
			return err
		case *verify && changes > 0:
			return fmt.Errorf("things that are left: %d", changes)
		case c.SkippedANode():
		case !c.DryRun || changes == 0:
			_, err := fmt.Fprintln(cmd.OutOrStdout(), "Nothing of Headroom's is left on the nodes that are ready, "+
				"but for any records of evictions, in the state folder's "+decisions.EvictionsFile+".")
			return err
		}
		return nil
	}
	return cmd
}
