package iobudget

import (
	"maps"
	"math"
	"path"
	"strings"
	"time"

	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/workload"
	"github.com/headroom-dev/headroom/qos/policy"
)

const (
	// The usual level follows a reading quickly, unless batch work may be what has raised it.
	quickLearning, slowLearning = 0.3, 0.02
	// An erratic service's tolerance is noiseMargin times its noise, up to widestTolerance times the configured one.
	noiseMargin, widestTolerance = 4, 3
	// The back-off doubles after each test cut that did not help.
	firstBackoff, longestBackoff = time.Minute, time.Hour
	forgetAfter                  = time.Hour
)

// Level is how much a service suffers, in the caller's unit. Higher is worse.
type Level float64

// Symptom is one service's reading.
type Symptom struct {
	// ID is the same in all of a service's readings.
	ID string `json:"id"`
	// Name is the pod's NAMESPACE/NAME.
	Name  string `json:"name"`
	Level Level  `json:"level"`
	// Use is the service's own use of the disk or link.
	Use plan.Rate `json:"use"`
}

// Pod is the service's namespace and name.
func (s Symptom) Pod() workload.Owner {
	namespace, name := path.Split(s.Name)
	return workload.Owner{Namespace: strings.TrimSuffix(namespace, "/"), Name: name}
}

func (s Symptom) worksAsHardAs(other Symptom) bool { return s.Use >= other.Use/2 }

// Cause is the reading that has led to a limit.
type Cause struct {
	Symptom
	Usual     Level `json:"usual"`
	Tolerance Level `json:"tolerance"`
}

// service is what has been learned about one pod.
type service struct {
	// usual is zero until known is set.
	usual, noise Level
	known        bool
	seenAt       time.Time

	// unhelped is a reading that a cut of batch work did not improve. During backoff, one like it starts no test cut.
	unhelped Symptom
	backoff  policy.Backoff
}

type services struct {
	byID map[string]*service
}

func (all *services) get(id string) *service {
	if all.byID == nil {
		all.byID = map[string]*service{}
	}
	if all.byID[id] == nil {
		all.byID[id] = new(service)
	}
	return all.byID[id]
}

// observe learns from a reading, and returns the service that batch work seems to hurt most.
func (all *services) observe(r Reading, limited bool) (worst Cause, hurt bool) {
	excess := func(c Cause) Level { return (c.Level - c.Usual) / c.Tolerance }
	for _, symptom := range r.Symptoms {
		s := all.get(symptom.ID)
		s.seenAt = r.Time
		// Under a limit that has proved itself, a new service's first reading is as good as one taken alone.
		if !s.known && (limited || !r.Suspect) {
			s.setUsual(symptom.Level)
		}
		cause := Cause{Symptom: symptom, Usual: s.usual, Tolerance: s.tolerance(r.Tolerance)}
		switch {
		case !r.Suspect || symptom.Level < s.usual:
			s.learn(symptom.Level, quickLearning)
		case excess(cause) <= 1:
			s.learn(symptom.Level, slowLearning)
		case s.isBackingOff(cause, r.Time):
		case !hurt || excess(cause) > excess(worst):
			worst = cause
			hurt = true
		}
	}
	maps.DeleteFunc(all.byID, func(_ string, s *service) bool { return r.Time.Sub(s.seenAt) > forgetAfter })
	return worst, hurt
}

func (s *service) setUsual(level Level) {
	s.usual = level
	s.known = true
}

func (s *service) learn(level Level, speed Level) {
	const noiseLearning = 0.1
	s.noise += noiseLearning * (Level(math.Abs(float64(level-s.usual))) - s.noise)
	s.setUsual(s.usual + speed*(level-s.usual))
}

func (s *service) tolerance(configured Level) Level {
	widest := max(widestTolerance*configured, s.usual/2)
	return max(configured, min(noiseMargin*s.noise, widest))
}

func (s *service) isBackingOff(now Cause, at time.Time) bool {
	return s.backoff.Active(at) && now.Level <= s.unhelped.Level+now.Tolerance && now.worksAsHardAs(s.unhelped)
}

// rebase takes the end of a test cut that has helped as every service's usual level.
func (all *services) rebase(r Reading) {
	for _, symptom := range r.Symptoms {
		s := all.get(symptom.ID)
		s.seenAt = r.Time
		s.setUsual(symptom.Level)
		s.backoff.Reset()
	}
}

// backOff follows a test cut that has not helped. Its end shows what is usual for the services that were unknown.
func (all *services) backOff(cause Symptom, r Reading) {
	for _, symptom := range r.Symptoms {
		if s := all.get(symptom.ID); !s.known {
			s.seenAt = r.Time
			s.setUsual(symptom.Level)
		}
	}
	s := all.get(cause.ID)
	s.unhelped = cause
	s.backoff.Start(r.Time, firstBackoff, longestBackoff)
}
