// Package decisions keeps a node's decision records on disk, and answers questions about them.
package decisions

import (
	"bytes"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/headroom-dev/headroom/internal/jsonlines"
	"github.com/headroom-dev/headroom/internal/plan"
)

// The files in the state folder. When one is full, it is rotated to the same name with ".1" added.
const (
	File = "decisions.jsonl"
	// EvictionsFile keeps a copy of the evictions, which a day of limit adjustments would rotate out of File.
	EvictionsFile = "evictions.jsonl"

	rotateAt = 4 << 20
	version  = 2
)

// Entry is one line of a file.
type Entry struct {
	Version int `json:"version"`
	plan.Record
	// Config is the revision of the configuration that was in force.
	Config string `json:"config,omitempty"`
	// Times is set only in an Answer. It counts the similar entries, this one included, that were folded into it.
	Times int `json:"times,omitempty"`
}

// NewEntry is a record under a configuration's revision.
func NewEntry(record plan.Record, config string) Entry {
	return Entry{Version: version, Record: record, Config: config}
}

// Append adds an entry to the files in a folder.
func Append(dir string, entry Entry) error {
	line, err := json.Marshal(entry)
	if err != nil {
		return err
	}
	if entry.Action == plan.ActionEvict {
		err = appendLine(filepath.Join(dir, EvictionsFile), line)
	}
	return errors.Join(err, appendLine(filepath.Join(dir, File), line))
}

func appendLine(path string, line []byte) error {
	if info, err := os.Stat(path); err == nil && info.Size() >= rotateAt {
		if err := os.Rename(path, path+".1"); err != nil {
			return err
		}
	}
	return jsonlines.Append(path, line)
}

// Query selects the records of the pods with a given name or, if Name is empty, all records.
type Query struct {
	Namespace, Name string
	// Until leaves out later records, unless it is zero.
	Until time.Time
	Limit int
}

// Answer holds the latest records that match, the oldest first.
type Answer struct {
	// Since is the time of the node's oldest record. From before then, only evictions are kept.
	Since   time.Time `json:"since,omitzero"`
	Entries []Entry   `json:"entries"`
	// InForce is the last change to each file that has not been restored, however many records
	// have come since. It is given for a query with a name.
	InForce []Entry `json:"inForce,omitempty"`
	// Rotated is set if records from before Since may have been dropped.
	Rotated bool `json:"rotated,omitempty"`
}

// Read answers a query from the files in a folder, and the entries that have yet to reach them. It skips lines that it
// cannot parse, such as one that a crash cut short.
func Read(dir string, q Query, unsaved ...Entry) (answer Answer, err error) {
	type kind struct {
		target target
		action plan.Action
	}
	repeated := map[kind]Entry{}
	take := func(e Entry) {
		otherPod := q.Name != "" && (e.Owner.Name != q.Name || e.Owner.Namespace != q.Namespace)
		tooLate := !q.Until.IsZero() && e.Time.After(q.Until)
		if otherPod || tooLate {
			return
		}
		if q.Name != "" {
			answer.InForce = updateInForce(answer.InForce, e)
		}
		switch e.Action {
		// These actions recur, so only the latest of each kind is kept, with a count.
		case plan.ActionAdjust, plan.ActionObserveAdjust, plan.ActionReclaim, plan.ActionObserveReclaim,
			plan.ActionRepair, plan.ActionAdvertise:
			k := kind{targetOf(e.Record), e.Action}
			e.Times = repeated[k].Times + 1
			repeated[k] = e
		default:
			// Drop old entries while reading, so that the agent's memory does not grow with its files.
			answer.Entries = append(answer.Entries, e)
			if len(answer.Entries) > 2*q.Limit {
				answer.Entries = slices.Delete(answer.Entries, 0, q.Limit)
			}
		}
	}
	quotedName, _ := json.Marshal(q.Name)
	for _, name := range []string{File + ".1", File, EvictionsFile + ".1", EvictionsFile} {
		isMainLog := name == File || name == File+".1"
		err = errors.Join(err, jsonlines.Each(filepath.Join(dir, name), func(line []byte) {
			var e Entry
			wanted := q.Name == "" || bytes.Contains(line, quotedName) || answer.Since.IsZero()
			if !wanted || json.Unmarshal(line, &e) != nil {
				return
			}
			if isMainLog && answer.Since.IsZero() {
				answer.Since = e.Time
			}
			if isMainLog || answer.Since.IsZero() || e.Time.Before(answer.Since) {
				take(e)
			}
		}))
	}
	for _, e := range unsaved {
		take(e)
	}
	_, statErr := os.Stat(filepath.Join(dir, File+".1"))
	answer.Rotated = statErr == nil
	for _, e := range repeated {
		answer.Entries = append(answer.Entries, e)
	}
	slices.SortStableFunc(answer.Entries, func(a, b Entry) int { return a.Time.Compare(b.Time) })
	answer.Entries = answer.Entries[max(0, len(answer.Entries)-q.Limit):]
	return answer, err
}
