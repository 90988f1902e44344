package api

import "time"

// ParkingSettings is the parking block.
type ParkingSettings struct {
	Enabled bool
	// MaxPause is how long a pod may stay paused before it is evicted.
	MaxPause time.Duration
}

func defaultParking() ParkingSettings { return ParkingSettings{Enabled: true, MaxPause: 4 * time.Hour} }

func (s *ParkingSettings) keys() []key {
	return []key{
		{"enabled", boolean(&s.Enabled)},
		{"maxPause", duration(&s.MaxPause, 5*time.Second, 24*time.Hour)},
	}
}
