package state

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/enforce"
	"github.com/headroom-dev/headroom/internal/decisions"
	"github.com/headroom-dev/headroom/metrics"
	"github.com/headroom-dev/headroom/metrics/health"
	"github.com/headroom-dev/headroom/qos"
)

// Journal loads the reconciler's journal. It is empty after a reboot, which recreates every cgroup.
func (s *Store) Journal() enforce.Journal {
	content, err := s.loadIfSameBoot(journalFile)
	return enforce.Journal{
		Entries: content.Journal,
		Lost:    err != nil && !errors.Is(err, fs.ErrNotExist),
		Save:    s.SaveJournal,
	}
}

// SaveJournal replaces the journal's entries on disk.
func (s *Store) SaveJournal(entries []enforce.JournalEntry) error {
	return s.save(journalFile, stored{Boot: s.boot, Journal: entries})
}

// ReadJournal reads the journal without locking the folder, which a running agent may hold. It changes
// nothing, even if the file is unreadable.
func ReadJournal(dir, proc string) ([]enforce.JournalEntry, error) {
	path := filepath.Join(dir, journalFile)
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	var content stored
	if err == nil {
		err = content.decode(data)
	}
	if err != nil {
		const advice = "remove it, and restart the node's pods"
		return nil, fmt.Errorf("%s cannot be read, so what to restore is unknown; %s: %w", path, advice, err)
	}
	boot, err := bootID(proc)
	if err != nil || content.Boot != boot {
		return nil, err
	}
	return content.Journal, nil
}

// Limits returns the policies' saved state.
func (s *Store) Limits() qos.Saved {
	content, _ := s.loadIfSameBoot(limitsFile)
	return content.Limits
}

func (s *Store) saveLimits(saved qos.Saved) error {
	return s.save(limitsFile, stored{Boot: s.boot, Limits: saved})
}

// Pod is a pod saved in the state folder, in case its Pod object is deleted while no agent is running.
type Pod struct {
	Class api.Class `json:"class"`
	// Pod is in Kubernetes' protobuf encoding, and has only the fields that determine limits and pins.
	Pod []byte `json:"pod"`
}

// Pods returns the pods that the previous agent knew.
func (s *Store) Pods() []Pod {
	content, _ := s.loadIfSameBoot(podsFile)
	return content.Pods
}

func (s *Store) savePods(pods []Pod) error { return s.save(podsFile, stored{Boot: s.boot, Pods: pods}) }

// Peaks returns the history that lending predicts from.
func (s *Store) Peaks() []metrics.Peak {
	content, _ := s.load(peaksFile)
	return content.Peaks
}

func (s *Store) savePeaks(peaks []metrics.Peak) { _ = s.save(peaksFile, stored{Peaks: peaks}) }

// Config returns the last good configuration, if there has been one.
func (s *Store) Config() (text []byte, found bool) {
	content, err := s.load(configFile)
	return content.Config, err == nil
}

// SaveConfig saves a valid configuration. A failure is reported through Feature.
func (s *Store) SaveConfig(text []byte) { _ = s.save(configFile, stored{Config: text}) }

func (s *Store) loadIfSameBoot(name string) (stored, error) {
	content, err := s.load(name)
	if content.Boot != s.boot {
		return stored{}, err
	}
	return content, err
}

// IsOwnFile reports whether an agent makes a file of that name in its folder.
func IsOwnFile(name string) bool {
	for _, suffix := range []string{".partial", ".unreadable", ".1"} {
		name = strings.TrimSuffix(name, suffix)
	}
	if subject, isHistory := strings.CutPrefix(name, historyPrefix); isHistory {
		return subject == NodeSubject || subject == ProtectedSubject ||
			slices.Contains(api.Classes(), api.Class(subject))
	}
	return health.IsFile(name) || slices.Contains([]string{
		journalFile, limitsFile, configFile, peaksFile, pinsFile, podsFile, meterFile,
		decisions.File, decisions.EvictionsFile,
	}, name)
}
