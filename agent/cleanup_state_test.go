package agent

import (
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/headroom-dev/headroom/metrics"
	"github.com/headroom-dev/headroom/test/fixture"
)

func TestWhatStaysOfTheStateFolder(t *testing.T) {
	for name, c := range map[string]struct {
		prepare func(*testing.T, string) error
		records []string
		stays   bool
	}{
		"nothing":                  {},
		"the records of evictions": {records: []string{"evictions.jsonl", "evictions.jsonl.1"}, stays: true},
		"a link": {stays: true, prepare: func(t *testing.T, dir string) error {
			return os.Symlink(t.TempDir(), dir)
		}},
		"a mount point": {stays: true, prepare: func(t *testing.T, dir string) error {
			if err := os.Mkdir(dir, 0o700); err != nil {
				return err
			}
			if err := unix.Mount("tmpfs", dir, "tmpfs", 0, ""); err != nil {
				t.Skip("cannot mount:", err)
			}
			t.Cleanup(func() { _ = unix.Unmount(dir, 0) })
			return nil
		}},
	} {
		t.Run(name, func(t *testing.T) {
			root := fixture.New(t)
			root.Write("proc/sys/kernel/random/boot_id", "boot")
			dir := filepath.Join(root.Root, "state")
			if c.prepare != nil {
				if err := c.prepare(t, dir); err != nil {
					t.Fatal(err)
				}
			}
			for _, file := range append(c.records, "peaks.json") {
				root.Write("state/"+file, "")
			}
			cleanup := Cleanup{Tell: func(string) {}, Options: Options{
				StateDir: dir,
				Log:      slog.New(slog.DiscardHandler),
				Host:     metrics.Host{Proc: root.Root + "/proc", Sys: root.Root + "/sys"},
			}}
			if err := cleanup.Run(t.Context()); err != nil {
				t.Fatal(err)
			}
			entries, err := os.ReadDir(dir)
			var left []string
			for _, entry := range entries {
				left = append(left, entry.Name())
			}
			if !slices.Equal(left, c.records) || (err == nil) != c.stays {
				t.Errorf("the folder has %v: %v", left, err)
			}

			cleanup.DryRun = true
			cleanup.Tell = func(change string) { t.Error("a second run would", change) }
			if err := cleanup.Run(t.Context()); err != nil {
				t.Error(err)
			}
		})
	}
}
