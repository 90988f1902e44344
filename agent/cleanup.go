package agent

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/headroom-dev/headroom/agent/cluster"
	"github.com/headroom-dev/headroom/agent/hardware"
	"github.com/headroom-dev/headroom/agent/kube"
	"github.com/headroom-dev/headroom/agent/network"
	"github.com/headroom-dev/headroom/agent/state"
	"github.com/headroom-dev/headroom/enforce"
	"github.com/headroom-dev/headroom/gpu"
	"github.com/headroom-dev/headroom/internal/cgroup"
	"github.com/headroom-dev/headroom/internal/decisions"
	"github.com/headroom-dev/headroom/internal/pause"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/workload"
	"github.com/headroom-dev/headroom/metrics"
	"github.com/headroom-dev/headroom/qos"
	"github.com/headroom-dev/headroom/resctrl"
)

// cleanupTimeout bounds the wait for writes that the kernel is slow to finish.
const cleanupTimeout = 30 * time.Second

// Cleanup undoes what an agent has done to its node. No agent may be running, except in a dry run.
type Cleanup struct {
	Options
	DryRun bool
	// Tell is called with each change that is made or, in a dry run, would be made.
	Tell func(string)

	// pods is nil if they are unknown.
	pods []*workload.Pod
}

// ListPods fetches the node's pods, so that one that was resized since the agent stopped is restored to its
// new limits, not its old ones.
func (c *Cleanup) ListPods(ctx context.Context) error {
	client, err := kube.NewClient(c.API, c.NodeName)
	if err != nil {
		return err
	}
	defer client.Close()
	c.pods, err = cluster.ListPods(ctx, client, c.NodeName)
	return err
}

// Run restores the node and removes the agent's state. It keeps the state if anything could not be restored.
func (c *Cleanup) Run(ctx context.Context) error {
	var store *state.Store
	if _, err := os.Stat(c.StateDir); err == nil && !c.DryRun {
		store, err = state.Open(c.StateDir, c.Host.Proc, c.Log)
		if err != nil {
			return err
		}
		defer store.Close()
	}
	restoreErr := c.restore(ctx, store)
	networkErr := c.removeNetworkLimits(ctx)
	resctrlErr := c.removeResctrlGroups()
	gpuErr := c.remove(gpu.Files(c.CDIDir, c.DevicePluginDir)...)
	if err := errors.Join(restoreErr, networkErr, resctrlErr, gpuErr); err != nil {
		return err
	}
	if err := c.removeState(); err != nil {
		return err
	}
	// The kubelet creates these folders for the chart's hostPath volumes if they are missing. Rmdir fails on one
	// that is in use.
	for _, dir := range []string{c.CDIDir, filepath.Dir(c.NRISocket)} {
		if entries, err := os.ReadDir(dir); err == nil && len(entries) == 0 && filepath.IsAbs(dir) && store != nil {
			_ = c.removeFolder(dir)
		}
	}
	return nil
}

// removeState leaves the records of evictions, which say why work was lost, and the operator's own files.
func (c *Cleanup) removeState() error {
	entries, _ := os.ReadDir(c.StateDir)
	var files []string
	for _, entry := range entries {
		if state.IsOwnFile(entry.Name()) && !strings.HasPrefix(entry.Name(), decisions.EvictionsFile) {
			files = append(files, filepath.Join(c.StateDir, entry.Name()))
		}
	}
	if err := c.remove(files...); err != nil || len(files) < len(entries) {
		return err
	}
	return c.removeFolder(c.StateDir)
}

// removeFolder leaves a mount point or a symbolic link, since the operator has made those.
func (c *Cleanup) removeFolder(dir string) error {
	var stat unix.Statx_t
	err := unix.Statx(unix.AT_FDCWD, filepath.Clean(dir), unix.AT_SYMLINK_NOFOLLOW, unix.STATX_TYPE, &stat)
	if err == nil && (stat.Mode&unix.S_IFMT == unix.S_IFLNK || stat.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0) {
		return nil
	}
	// Before Linux 5.8, only the attempt shows a mount point.
	if err := c.remove(dir); !errors.Is(err, unix.EBUSY) {
		return err
	}
	return nil
}

// remove goes on after a failure.
func (c *Cleanup) remove(paths ...string) error {
	var failures []error
	for _, path := range paths {
		_, err := os.Lstat(path)
		if err == nil && !c.DryRun {
			err = os.Remove(path)
		}
		if err == nil {
			c.Tell("remove " + path)
		} else if !errors.Is(err, fs.ErrNotExist) {
			failures = append(failures, err)
		}
	}
	return errors.Join(failures...)
}

func (c *Cleanup) removeResctrlGroups() error {
	dir := resctrl.Dir(c.Host.Sys)
	mount := resctrl.NewMount(dir, nil)
	groups := mount.Groups()
	if !c.DryRun {
		worker := hardware.NewRDTWorker(dir, nil, func(...plan.Record) {})
		if reading := worker.Apply(plan.Plan{Shutdown: true}); reading.Err != nil {
			return reading.Err
		}
	}
	for _, class := range groups {
		c.Tell("remove " + mount.GroupPath(class))
	}
	return nil
}

func (c *Cleanup) layout() (cgroup.Layout, error) {
	var running []workload.PodKey
	for _, pod := range c.pods {
		running = append(running, pod.Key)
	}
	return c.discover(running)
}

// removeNetworkLimits looks in every pod, since these limits are in no journal.
func (c *Cleanup) removeNetworkLimits(ctx context.Context) error {
	layout, err := c.layout()
	if hasPods := err == nil && layout.IsReal(); !hasPods {
		return nil
	}
	return c.release(ctx, layout, network.Leftovers(layout), plan.Plan{Shutdown: true})
}

// restore releases every knob. store is nil in a dry run, and where there is no state folder.
func (c *Cleanup) restore(ctx context.Context, store *state.Store) error {
	entries, unreadable := state.ReadJournal(c.StateDir, c.Host.Proc)
	layout, err := c.layout()
	// The xattr journal is enough even if the journal file is unreadable or missing.
	switch hasXattrs := err == nil && layout.HasXattrs(); {
	case !hasXattrs && unreadable != nil:
		return unreadable
	case !hasXattrs && len(entries) == 0:
		return nil
	case err != nil:
		return err
	}
	releaseAll := plan.Plan{Shutdown: true}
	if c.pods != nil {
		sampler, err := metrics.NewSampler(c.Host, layout)
		if err != nil {
			return err
		}
		defer sampler.Close()
		releaseAll.KubeletValue = qos.KubeletValues(sampler.Sample(time.Now(), c.pods, workload.Amount{}, true))
	}
	journal := enforce.Journal{Entries: entries}
	if store != nil {
		journal.Save = store.SaveJournal
	}
	reconciler, _ := c.newReconciler(layout, journal)
	return c.release(ctx, layout, reconciler, releaseAll)
}

func (c *Cleanup) release(
	ctx context.Context, layout cgroup.Layout, reconciler *enforce.Reconciler, releaseAll plan.Plan,
) error {
	if c.DryRun {
		c.tellReleases(reconciler.PendingReleases(releaseAll))
		return nil
	}
	lock, err := layout.Lock()
	if err != nil {
		return err
	}
	defer func() { _ = lock.Close() }()
	return c.applyUntilDone(ctx, reconciler, releaseAll)
}

func (c *Cleanup) applyUntilDone(ctx context.Context, reconciler *enforce.Reconciler, releaseAll plan.Plan) error {
	deadline := time.Now().Add(cleanupTimeout)
	for {
		records, failures := reconciler.Apply(releaseAll)
		c.tellReleases(records)
		if reconciler.Claimed() == 0 {
			return nil
		}
		if time.Now().After(deadline) || !pause.For(ctx, fastInterval) {
			return fmt.Errorf("%d files could not be restored: %v", reconciler.Claimed(), failures)
		}
	}
}

func (c *Cleanup) tellReleases(records []plan.Record) {
	for _, r := range records {
		if r.Action == plan.ActionRelease {
			c.Tell(fmt.Sprintf("restore %s: %s", decisions.Subject(r), decisions.Describe(r)))
		}
	}
}
