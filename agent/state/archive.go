package state

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/mailbox"
	"github.com/headroom-dev/headroom/metrics"
	"github.com/headroom-dev/headroom/metrics/health"
	"github.com/headroom-dev/headroom/qos"
)

// NodeSubject and ProtectedSubject name the histories of the node's use with and without batch pods. A class's
// history is named after the class.
const (
	NodeSubject      = "node"
	ProtectedSubject = "protected"
)

// Checkpoint is what a full tick gives the archive.
type Checkpoint struct {
	health.Second
	Limits qos.Saved
	Peaks  []metrics.Peak
	Pods   []Pod
	Meter  metrics.Meter
}

// Archive keeps the usage histories and the policies' persistent state, in memory and on disk. It runs outside
// the loop, since a disk that batch pods saturate can be slow.
type Archive struct {
	store    *Store
	queue    chan Checkpoint
	minutes  minutes
	suffered func([]health.Alarm, []health.Suffering)
	// These are the values that were last saved.
	limits *qos.Saved
	peak   metrics.Peak
	pods   []Pod
	meter  meterSaver

	mu     sync.Mutex
	series map[string]*series
}

type series struct {
	history metrics.History
	// file is nil while it cannot be written, and is tried again at retryAt.
	file    *os.File
	retryAt time.Time
}

// NewArchive returns an Archive, which saves nothing until Run is called. It calls suffered with each second's harm.
func NewArchive(s *Store, suffered func([]health.Alarm, []health.Suffering)) *Archive {
	return &Archive{
		store: s, queue: make(chan Checkpoint, 60), series: map[string]*series{},
		minutes: minutes{store: s, writer: health.Writer{Dir: s.dir}}, suffered: suffered,
	}
}

// Submit queues a checkpoint without blocking. It drops the checkpoint if the disk is a minute behind.
func (a *Archive) Submit(c Checkpoint) { mailbox.TrySend(a.queue, c) }

// Run saves the queued checkpoints until ctx ends, and then drains the queue.
func (a *Archive) Run(ctx context.Context) {
	for ctx.Err() == nil || len(a.queue) > 0 {
		select {
		case c := <-a.queue:
			a.saveChanges(c)
			a.meter.take(a.store, c.Meter)
			a.addToHistories(c.Snapshot)
			a.suffered(a.minutes.add(c.Second))
		case <-ctx.Done():
		}
	}
	a.minutes.flush()
	a.meter.flush(a.store)
}

func (a *Archive) saveChanges(c Checkpoint) {
	if a.limits == nil || !reflect.DeepEqual(*a.limits, c.Limits) {
		if err := a.store.saveLimits(c.Limits); err == nil {
			a.limits = new(c.Limits)
		}
	}
	samePod := func(a, b Pod) bool { return a.Class == b.Class && bytes.Equal(a.Pod, b.Pod) }
	if !slices.EqualFunc(a.pods, c.Pods, samePod) {
		if err := a.store.savePods(c.Pods); err == nil {
			a.pods = c.Pods
		}
	}
	if n := len(c.Peaks); n > 0 && c.Peaks[n-1] != a.peak {
		a.peak = c.Peaks[n-1]
		a.store.savePeaks(c.Peaks)
	}
}

func (a *Archive) addToHistories(s *metrics.Snapshot) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if !s.Node.CPU.OK {
		return
	}
	a.record(NodeSubject, s.Time, s.Node)
	a.record(ProtectedSubject, s.Time, s.Protected())
	for _, class := range api.Classes() {
		// A class is measured only while it has pods.
		if reading, _ := s.Class(class); reading.CPU.OK {
			a.record(string(class), s.Time, reading)
		}
	}
}

func (a *Archive) record(subject string, at time.Time, reading metrics.Reading) {
	s := a.get(subject)
	name := historyPrefix + subject
	if s.file == nil && at.After(s.retryAt) {
		s.retryAt = at.Add(time.Minute)
		if a.store.replace(name, false, s.history.Save) == nil {
			file, err := os.OpenFile(a.store.path(name), os.O_WRONLY, 0)
			if a.store.Report(name, err) == nil {
				s.file = file
			}
		}
	}
	var file io.WriterAt
	if s.file != nil {
		file = s.file
	}
	if err := s.history.Add(at, reading, file); err != nil {
		_ = a.store.Report(name, errors.Join(err, s.file.Close()))
		s.file = nil
	}
}

// get returns a subject's series, which it loads from disk on first use.
func (a *Archive) get(subject string) *series {
	if a.series[subject] == nil {
		s := new(series)
		name := historyPrefix + subject
		file, err := os.Open(a.store.path(name))
		if err == nil {
			err = errors.Join(s.history.Load(file), file.Close())
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			a.store.setAside(name, err)
		}
		a.series[subject] = s
	}
	return a.series[subject]
}

// Windows summarises a subject's history up to a snapshot.
func (a *Archive) Windows(subject string, s *metrics.Snapshot) []metrics.Window {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.get(subject).history.Windows(s.Time, s.Topology.Capacity(), s.MemoryCapacity.Value)
}
