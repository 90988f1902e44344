package cli

import (
	"errors"

	"github.com/spf13/cobra"
)

var errInterrupted = errors.New("interrupted")

// endWhenInterrupted makes a command and those below it return as soon as their context is done, whatever they are
// reading or parsing. One that has connected to a cluster is waited for, since it may have something to undo there.
func endWhenInterrupted(cmd *cobra.Command, k *kube) {
	for _, below := range cmd.Commands() {
		endWhenInterrupted(below, k)
	}
	run := cmd.RunE
	if run == nil {
		return
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		done := make(chan error, 1)
		go func() { done <- run(cmd, args) }()
		select {
		case err := <-done:
			return err
		case <-cmd.Context().Done():
		}
		if k.connected.Load() {
			return <-done
		}
		return errInterrupted
	}
}
