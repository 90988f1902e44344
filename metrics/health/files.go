package health

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/headroom-dev/headroom/internal/decisions"
	"github.com/headroom-dev/headroom/internal/jsonlines"
)

const (
	version = 1
	// FilePrefix and an hour in UTC make a file's name.
	FilePrefix = "minutes-"
	hourLayout = "2006-01-02T15"
	// keptFiles covers a day and the hour under way. Counting files, and not their age, bounds the history whatever
	// the clock does.
	keptFiles    = 25
	maxFileBytes = 4 << 20
	// Span is how far back the history goes.
	Span = 24 * time.Hour
)

// IsFile reports whether a name is that of one of the history's files.
func IsFile(name string) bool {
	_, err := time.Parse(FilePrefix+hourLayout, name)
	return err == nil
}

// files lists the history's paths, the oldest first.
func files(dir string) (paths []string, err error) {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if IsFile(entry.Name()) {
			paths = append(paths, filepath.Join(dir, entry.Name()))
		}
	}
	return paths, err
}

// Writer appends minutes to a file for each hour.
type Writer struct {
	Dir string
	// path is the file of the last write that succeeded, which has introduced the pods in introduced.
	path       string
	introduced map[Number]Pod
}

// Append writes a minute in which every pod is introduced.
func (w *Writer) Append(m Minute) error {
	path := filepath.Join(w.Dir, FilePrefix+m.Start.UTC().Format(hourLayout))
	if path != w.path {
		w.introduced = nil
		if err := w.prune(path); err != nil {
			return err
		}
	}
	present := make(map[Number]Pod, len(m.Introduced))
	for _, pod := range m.Introduced {
		present[pod.Number] = pod
	}
	isKnown := func(p Pod) bool { return w.introduced[p.Number] == p }
	m.Introduced = slices.DeleteFunc(slices.Clone(m.Introduced), isKnown)
	line, err := json.Marshal(m)
	if err != nil {
		return err
	}
	w.path = ""
	if err := appendTo(path, line); err != nil {
		return err
	}
	w.path = path
	w.introduced = present
	return nil
}

// prune makes room for a file. Those from the future date from before the clock was set back.
func (w *Writer) prune(next string) error {
	paths, err := files(w.Dir)
	paths = slices.DeleteFunc(paths, func(path string) bool { return path == next })
	for len(paths) >= keptFiles && err == nil {
		i := 0
		if paths[len(paths)-1] > next {
			i = len(paths) - 1
		}
		err = os.Remove(paths[i])
		paths = slices.Delete(paths, i, i+1)
	}
	return err
}

func appendTo(path string, line []byte) error {
	if info, err := os.Stat(path); err == nil && info.Size()+int64(len(line)) >= maxFileBytes {
		return fmt.Errorf("%s has reached its limit of 4 MiB, so the rest of this hour is not kept", path)
	}
	return jsonlines.Append(path, line)
}

// Source is a node's history: its files, and the minute that is not in them yet.
type Source struct {
	Dir     string
	Current Minute
	// Unsaved holds the decision records that are not in their files yet. Gap says why anything may be missing.
	Unsaved []decisions.Entry
	Gap     string
}

// each calls do for every minute of the last day, the oldest first, with the pods that its numbers stand for.
// It skips lines that it cannot parse.
func (s Source) each(now time.Time, do func(Minute, map[Number]Pod)) error {
	var pods map[Number]Pod
	take := func(m Minute) {
		for _, pod := range m.Introduced {
			pods[pod.Number] = pod
		}
		if age := now.Sub(m.Start); m.Version == version && m.Seconds > 0 && age >= 0 && age <= Span {
			do(m, pods)
		}
	}
	paths, err := files(s.Dir)
	for _, path := range paths {
		pods = map[Number]Pod{}
		err = errors.Join(err, jsonlines.Each(path, func(line []byte) {
			var m Minute
			if json.Unmarshal(line, &m) == nil {
				take(m)
			}
		}))
	}
	pods = map[Number]Pod{}
	take(s.Current)
	return err
}
