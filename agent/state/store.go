// Package state is the agent's state folder. docs/contribute/architecture.md gives the formats.
package state

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/enforce"
	"github.com/headroom-dev/headroom/metrics"
	"github.com/headroom-dev/headroom/qos"
)

// The files of the state folder.
const (
	journalFile   = "journal.json"
	limitsFile    = "limits.json"
	configFile    = "config.json"
	peaksFile     = "peaks.json"
	pinsFile      = "pins.json"
	podsFile      = "pods.json"
	meterFile     = "usage.json"
	historyPrefix = "history-"

	formatVersion = 1
)

// Store is the state folder. If a file cannot be written, only its content is lost: the agent keeps running,
// and reports the Storage feature as failing.
type Store struct {
	records records
	dir     string
	boot    string
	lock    *os.File
	log     *slog.Logger

	mu       sync.Mutex
	failures map[string]error
}

// stored is the content of each JSON file, which uses one of the fields after Boot.
type stored struct {
	Version int `json:"version"`
	// Boot is the kernel's boot ID. It is set in files that describe cgroups, which a reboot recreates.
	Boot    string                 `json:"boot,omitempty"`
	Journal []enforce.JournalEntry `json:"claims,omitempty"`
	Limits  qos.Saved              `json:"limits,omitzero"`
	Peaks   []metrics.Peak         `json:"peaks,omitempty"`
	Pins    []storedPin            `json:"pins,omitempty"`
	Pods    []Pod                  `json:"pods,omitempty"`
	Meter   metrics.Meter          `json:"meter,omitzero"`
	// Config is bytes because YAML may be UTF-16, which a JSON string would garble.
	Config []byte `json:"config,omitempty"`
}

// Open locks the folder, so that only one agent uses it.
func Open(dir, proc string, log *slog.Logger) (*Store, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, fmt.Errorf("--state-dir: %w", err)
	}
	boot, err := bootID(proc)
	if err != nil {
		return nil, err
	}
	lock, err := os.Open(dir)
	if err != nil {
		return nil, fmt.Errorf("--state-dir: %w", err)
	}
	if err := unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		return nil, errors.Join(fmt.Errorf("another agent holds %s: %w", dir, err), lock.Close())
	}
	return &Store{dir: dir, boot: boot, lock: lock, log: log, failures: map[string]error{}}, nil
}

func bootID(proc string) (string, error) {
	id, err := os.ReadFile(filepath.Join(proc, "sys/kernel/random/boot_id"))
	return strings.TrimSpace(string(id)), err
}

// Close gives up the lock.
func (s *Store) Close() { _ = s.lock.Close() }

// Dir is the folder.
func (s *Store) Dir() string { return s.dir }

func (s *Store) path(name string) string { return filepath.Join(s.dir, name) }

// load reads a state file. It renames an unreadable one, so that a person or a later release can look at it.
func (s *Store) load(name string) (stored, error) {
	var content stored
	data, err := os.ReadFile(s.path(name))
	if errors.Is(err, fs.ErrNotExist) {
		return content, err
	}
	if err == nil {
		err = content.decode(data)
	}
	if err != nil {
		s.setAside(name, err)
		return stored{}, err
	}
	return content, nil
}

func (content *stored) decode(data []byte) error {
	err := json.Unmarshal(data, content)
	if err == nil && content.Version != formatVersion {
		err = fmt.Errorf("its format is %d, not %d", content.Version, formatVersion)
	}
	return err
}

func (s *Store) setAside(name string, cause error) {
	s.log.Warn("a state file is unreadable and is set aside", "file", s.path(name), "error", cause)
	_ = os.Rename(s.path(name), s.path(name+".unreadable"))
}

func (s *Store) save(name string, content stored) error {
	content.Version = formatVersion
	// State that is tied to one boot need only survive the process. It is not synced, so the loop never waits for
	// an fsync.
	return s.replace(name, content.Boot == "", func(w io.Writer) error { return json.NewEncoder(w).Encode(content) })
}

// replace writes a file atomically, through a rename. If durable is set, it syncs the file first.
func (s *Store) replace(name string, durable bool, write func(io.Writer) error) error {
	partial := s.path(name + ".partial")
	f, err := os.OpenFile(partial, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err == nil {
		err = write(f)
		if err == nil && durable {
			err = f.Sync()
		}
		err = errors.Join(err, f.Close())
		if err == nil {
			err = os.Rename(partial, s.path(name))
		} else {
			_ = os.Remove(partial)
		}
	}
	return s.Report(name, err)
}

// Report records the result of the latest write to a file, for Feature, and returns err.
func (s *Store) Report(name string, err error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err == nil {
		delete(s.failures, name)
		return nil
	}
	if s.failures[name] == nil {
		s.log.Error("cannot save state", "error", err)
	}
	s.failures[name] = err
	return err
}

// Feature returns the status of the Storage feature.
func (s *Store) Feature() api.Feature {
	s.mu.Lock()
	defer s.mu.Unlock()
	if names := slices.Sorted(maps.Keys(s.failures)); len(names) > 0 {
		return api.Feature{Name: api.FeatureStorage, State: api.StateFailing, Reason: s.failures[names[0]].Error()}
	}
	return api.Feature{Name: api.FeatureStorage, State: api.StateActive, Reason: "state is kept in " + s.dir}
}
