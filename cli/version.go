package cli

import (
	"cmp"
	"context"
	"errors"
	"runtime"
	"runtime/debug"
	"time"

	"github.com/spf13/cobra"

	"github.com/headroom-dev/headroom/internal/plaintext"
)

// version is the chart's appVersion, which a test holds it to. A linker flag would miss "go install".
const version = "0.1.0"

// versionTimeout is how long a cluster gets to answer, unless --request-timeout is given.
const versionTimeout = 5 * time.Second

type versions struct {
	Client  clientVersion   `json:"client"`
	Cluster *clusterVersion `json:"cluster,omitempty"`
}

type clientVersion struct {
	Version string `json:"version"`
	// Commit is empty unless the command was built in a Git checkout.
	Commit   string `json:"commit,omitempty"`
	Go       string `json:"go"`
	Platform string `json:"platform"`
}

type clusterVersion struct {
	// Version is the installed chart's. Its values may name an image of another.
	Version   string `json:"version"`
	Image     string `json:"image"`
	Namespace string `json:"namespace"`
	// Agents is how many nodes should run an agent, and UpdatedAgents how many run the latest.
	Agents        int32 `json:"agents"`
	UpdatedAgents int32 `json:"updatedAgents"`
}

func versionCommand(k *kube) *cobra.Command {
	cmd := &cobra.Command{
		Use: "version", Args: cobra.NoArgs,
		Short: "Print the version of this command, and the one that is installed in the cluster",
	}
	output := formatFlag(cmd)
	clientOnly := cmd.Flags().Bool("client", false, "print only this command's version, and ask no cluster")
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		found := versions{Client: ownVersion()}
		if !*clientOnly {
			found.Cluster, err = k.installedVersion(cmd)
		}
		if cmd.Context().Err() != nil {
			return errInterrupted
		}
		if err != nil {
			cmd.PrintErrln("Warning: no cluster version:", plaintext.Line(err.Error()))
		}
		return emit(cmd, output, found, found.draw)
	}
	return cmd
}

func ownVersion() clientVersion {
	own := clientVersion{Version: version, Go: runtime.Version(), Platform: runtime.GOOS + "/" + runtime.GOARCH}
	if build, found := debug.ReadBuildInfo(); found {
		for _, setting := range build.Settings {
			if setting.Key == "vcs.revision" {
				own.Commit = setting.Value
			}
		}
	}
	return own
}

func (k *kube) installedVersion(cmd *cobra.Command) (*clusterVersion, error) {
	c, err := k.connect()
	if err != nil {
		return nil, err
	}
	ctx := cmd.Context()
	if !cmd.Flag("request-timeout").Changed {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, versionTimeout)
		defer cancel()
	}
	c.PreferHome(k.overrides.Context.Namespace)
	set, err := c.DaemonSet(ctx)
	if err != nil {
		return nil, err
	}
	if set == nil {
		return nil, errors.New("the cluster has no DaemonSet of Headroom's in the namespace " + c.Home(ctx))
	}
	installed := &clusterVersion{
		Version: cmp.Or(set.Labels["app.kubernetes.io/version"], "unknown"), Namespace: set.Namespace,
		Agents: set.Status.DesiredNumberScheduled, UpdatedAgents: set.Status.UpdatedNumberScheduled,
	}
	if containers := set.Spec.Template.Spec.Containers; len(containers) > 0 {
		installed.Image = containers[0].Image
	}
	return installed, nil
}

func (v versions) draw(s *screen) {
	if v.Client.Commit == "" {
		s.line("Client Version: %s", v.Client.Version)
	} else {
		s.line("Client Version: %s (commit %.12s)", v.Client.Version, v.Client.Commit)
	}
	if v.Cluster == nil {
		return
	}
	s.line("Cluster Version: %s (image %s)", v.Cluster.Version, v.Cluster.Image)
	if v.Cluster.UpdatedAgents < v.Cluster.Agents {
		s.line("Only %d of %d agents have been updated.", v.Cluster.UpdatedAgents, v.Cluster.Agents)
	}
}
