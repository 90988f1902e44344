package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"

	"golang.org/x/sync/errgroup"
)

type tools struct {
	Kubernetes, Helm, Containerd, Runc, Crun, CNI, Etcd, Debian, Kernel, QEMU, Servers string
}

// prepare does all that needs the network or the Go toolchain, before the lab is cut off.
func prepare(ctx context.Context, s *spec) error {
	var group errgroup.Group
	var found tools
	group.Go(func() (err error) {
		found, err = installTools(ctx, *s)
		return err
	})
	group.Go(func() error { return buildImages(ctx, *s) })
	err := group.Wait()
	s.Tools = found
	return err
}

func buildImages(ctx context.Context, s spec) error {
	for _, dir := range []string{s.outside("images"), s.Dir + "/var/log"} {
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return err
		}
	}
	// The lab's credentials and set-uid files are for root alone.
	if err := os.Chmod(s.Dir, 0o700); err != nil {
		return err
	}
	progress("building the images")
	// goresctrl finds resctrl in the mount table alone, where a stand-in does not show under that name.
	agent := image{
		module:   ".",
		programs: []string{"./cmd/headroom-agent", "./cmd/headroom-controller", "./cmd/headroom"},
		ldflags:  "-X github.com/intel/goresctrl/pkg/rdt.mountInfoPath=/run/lab-mounts",
	}
	if s.Guest {
		var err error
		agent.more, err = nvmlHelper(ctx, s)
		if err != nil {
			return fmt.Errorf("building the GPU helper: %w", err)
		}
	}
	images := []image{agent, {module: ".", programs: []string{"./test/workload"}}}
	if released := os.Getenv("HEADROOM_TEST_RELEASED"); released != "" {
		images = append(images, image{programs: agent.programs, released: released})
	}
	if s.Scheduler {
		images = append(images, image{
			module:   "central/scheduler",
			programs: []string{"./cmd/headroom-scheduler", "./cmd/headroom-descheduler"},
		})
	}
	for _, i := range images {
		if err := i.build(ctx, s); err != nil {
			return fmt.Errorf("building the %s image: %w", i.name(), err)
		}
	}
	return nil
}

func installTools(ctx context.Context, s spec) (t tools, err error) {
	type tool struct {
		name string
		dir  *string
	}
	wanted := []tool{
		{"kubernetes", &t.Kubernetes}, {"helm", &t.Helm}, {"containerd", &t.Containerd},
		{"runc", &t.Runc}, {"cni", &t.CNI}, {"etcd", &t.Etcd},
	}
	if s.Servers {
		wanted = append(wanted, tool{"servers", &t.Servers})
	}
	packages := "ip:iproute2"
	if s.Guest {
		if runtime.GOARCH != "amd64" {
			return t, errors.New("the guest runs the host's programs, so it needs an amd64 host")
		}
		wanted = append(wanted,
			tool{"debian", &t.Debian}, tool{"kernel", &t.Kernel}, tool{"qemu", &t.QEMU}, tool{"crun", &t.Crun})
		packages += " mkfs.ext4:e2fsprogs"
	}
	if _, err := inSource(ctx, s, "bash", "-c", ". hack/packages.sh && need "+packages); err != nil {
		return t, err
	}
	var names []string
	for _, w := range wanted {
		names = append(names, w.name)
	}
	folders, err := inSource(ctx, s, "hack/tool", names...)
	if err != nil {
		return t, err
	}
	for i, folder := range strings.Split(folders, "\n") {
		*wanted[i].dir = folder
	}
	return t, nil
}

func findSource() (string, error) {
	out, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}", "github.com/headroom-dev/headroom").Output()
	if err != nil {
		return "", fmt.Errorf("the lab runs from a Headroom checkout, with go on the PATH: %w", err)
	}
	return strings.TrimSpace(string(out)), nil
}

// inSource runs a command at the root of the checkout and returns its output.
func inSource(ctx context.Context, s spec, name string, args ...string) (string, error) {
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.Dir = s.Source
	cmd.Stderr = os.Stderr
	cmd.Cancel = func() error { return cmd.Process.Signal(os.Interrupt) }
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w", filepath.Base(name), err)
	}
	return strings.TrimSpace(string(out)), nil
}
