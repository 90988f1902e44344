// Command headroom is the operator's tool. Under the name kubectl-headroom it is a kubectl plugin.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"runtime/debug"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	_ "k8s.io/client-go/plugin/pkg/client/auth/oidc" // For a kubeconfig with auth-provider: oidc.
	"k8s.io/klog/v2"

	"github.com/headroom-dev/headroom/cli"
	"github.com/headroom-dev/headroom/internal/plaintext"
)

func main() {
	// client-go would log what it also returns.
	klog.SetLogger(klog.Logger{})
	// Garbage would otherwise double the size of a large cluster's pods and reports.
	if os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(800 << 20)
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	// A second signal ends a command that is still undoing its work.
	context.AfterFunc(ctx, stop)
	root := cli.Command()
	switch filepath.Base(os.Args[0]) {
	case "kubectl_complete-headroom":
		root.SetArgs(append([]string{cobra.ShellCompRequestCmd}, os.Args[1:]...))
	case "kubectl-headroom":
		root.Annotations = map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl headroom"}
	}
	err := root.ExecuteContext(ctx)
	stop()
	if err != nil {
		// An error can quote what anyone has written in the cluster.
		for line := range strings.Lines("Error: " + err.Error()) {
			fmt.Fprintln(os.Stderr, strings.TrimRight(plaintext.Line(line), " "))
		}
		os.Exit(1)
	}
}
