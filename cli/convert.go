package cli

import (
	"cmp"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/headroom-dev/headroom/cli/convert"
	"github.com/headroom-dev/headroom/internal/plaintext"
)

// maxManifests bounds the files of one conversion together, since all are in memory at once.
const maxManifests = 64 << 20

func convertCommand(k *kube) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "convert [FILE|FOLDER...]",
		Short: "Rewrite manifests so that their pods run on lent capacity",
		Long: "Rewrite manifests so that their pods run on lent capacity, as the label headroom.dev/borrow would.\n" +
			"Their Namespace must have that label, with the value allowed or true.\n" +
			"It needs no cluster, and changes no file. With no file, or with -, it reads the standard input.\n" +
			"The manifests go to the standard output, and a line about each workload to the standard error.",
		Example: "  headroom convert job.yaml | kubectl apply -f -\n" +
			"  kustomize build . | headroom convert --only-labelled",
	}
	var converter convert.Converter
	named := cmd.Flags().StringSliceP("filename", "f", nil, "a file or a folder to convert, as kubectl takes it")
	recursive := cmd.Flags().BoolP("recursive", "R", false, "also read the folders in a folder")
	cmd.Flags().BoolVar(&converter.OnlyLabelled, "only-labelled", false,
		"convert only the workloads whose pods, or whose Namespace in the input, have the label")
	guard := cmd.Flags().Bool("guard", true, "leave alone what the chart's guard refuses by default")
	cmd.RunE = func(cmd *cobra.Command, names []string) error {
		names = append(names, *named...)
		if len(names) == 0 {
			names = []string{standardInput}
		}
		files, err := readManifests(cmd, names, *recursive)
		if err != nil {
			return err
		}
		converter.Namespace = cmp.Or(k.overrides.Context.Namespace, "default")
		converter.Unguarded = !*guard
		converter.Tell = func(note string) { cmd.PrintErrln(plaintext.Line(note)) }
		converted, err := converter.Convert(files)
		if err != nil {
			return err
		}
		_, err = cmd.OutOrStdout().Write(converted)
		return err
	}
	return cmd
}

func readManifests(cmd *cobra.Command, names []string, recursive bool) (files []convert.File, err error) {
	total := 0
	for _, name := range names {
		paths, err := filesIn(cmd, name, recursive)
		if err != nil {
			return nil, err
		}
		for _, path := range paths {
			text, err := readFile(cmd, path)
			if err != nil {
				return nil, err
			}
			total += len(text)
			if total > maxManifests {
				return nil, fmt.Errorf("the files are too large: together they are at most %d MiB", maxManifests>>20)
			}
			files = append(files, convert.File{Name: path, Text: text})
		}
	}
	return files, nil
}
