package cli

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/plaintext"
)

func importCommand(k *kube) *cobra.Command {
	cmd := &cobra.Command{
		Use: "import [FILE]", Args: cobra.MaximumNArgs(1),
		Short: "Convert Koordinator's slo-controller-config, or ACK's ack-slo-config",
		Long: "Convert Koordinator's slo-controller-config, or ACK's ack-slo-config, " +
			"from a file or from the cluster.\n" +
			"The configuration goes to the standard output. What has no equivalent goes to the standard error,\n" +
			"with what replaces each ClusterColocationProfile, and the lists in ACK's ack-slo-pod-config.",
	}
	output := formatFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		found, err := k.koordinatorObjects(cmd, args)
		if err != nil {
			return err
		}
		imported, err := found.convert()
		if err != nil {
			return err
		}
		for _, note := range imported.Notes {
			cmd.PrintErrln("Note:", plaintext.Line(note))
		}
		output.name = cmp.Or(output.name, "yaml")
		document := configDocument(imported.Values, imported.Pools)
		if err := emit(cmd, output, document, nil); err != nil {
			return err
		}
		if _, err := api.ParseConfig(document); err != nil {
			return fmt.Errorf("the result needs correcting: %s", strings.TrimPrefix(err.Error(), "line 1: "))
		}
		return nil
	}
	return cmd
}
