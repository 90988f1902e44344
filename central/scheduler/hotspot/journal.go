package hotspot

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/headroom-dev/headroom/central/scheduler/load"
)

const (
	journalName, journalKey = "headroom-moves", "moves.json"
	journalVersion          = 1
	// maxMoves keeps the journal well under the 1 MiB that a ConfigMap holds.
	maxMoves = 2000
)

// move is a recorded eviction. It is stored so that a restart or a new leader does not move the same pod again.
type move struct {
	load.Workload `json:",inline"`
	From          string `json:"from"`
	// Newest is the creation time of the workload's newest pod at the move, so any later pod may be the replacement.
	// Unlike the time of the move, it comes from the API server's clock.
	Newest time.Time `json:"newest"`
	Until  time.Time `json:"until"`
}

type journalFile struct {
	Version int    `json:"version"`
	Moves   []move `json:"moves"`
}

// journal keeps the moves in a ConfigMap.
type journal struct {
	client coreclient.ConfigMapInterface
	dryRun bool
	stored *corev1.ConfigMap
}

// read returns the moves whose cooldown has not ended.
func (j *journal) read(ctx context.Context, now time.Time) (moves []move, err error) {
	j.stored, err = j.client.Get(ctx, journalName, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		j.stored = nil
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("reading the ConfigMap %s: %w", journalName, err)
	}
	text := j.stored.Data[journalKey]
	if text == "" {
		return nil, nil
	}
	var file journalFile
	err = json.Unmarshal([]byte(text), &file)
	if err == nil && file.Version != journalVersion {
		err = fmt.Errorf("its version is %d, not %d", file.Version, journalVersion)
	}
	if err != nil {
		return nil, fmt.Errorf("%s in the ConfigMap %s: %w; remove the key to start afresh",
			journalKey, journalName, err)
	}
	return slices.DeleteFunc(file.Moves, func(m move) bool { return now.After(m.Until) }), nil
}

func (j *journal) write(ctx context.Context, moves []move) error {
	if j.dryRun {
		return nil
	}
	if len(moves) > maxMoves {
		return fmt.Errorf("%d moves are within their cooldown, which is all that the ConfigMap %s can hold",
			maxMoves, journalName)
	}
	text, err := json.Marshal(journalFile{journalVersion, moves})
	if err != nil {
		return err
	}
	next := &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: journalName},
		Data:       map[string]string{journalKey: string(text)},
	}
	if j.stored == nil {
		next, err = j.client.Create(ctx, next, metav1.CreateOptions{})
	} else {
		next.ObjectMeta = j.stored.ObjectMeta
		next, err = j.client.Update(ctx, next, metav1.UpdateOptions{})
	}
	if err != nil {
		return fmt.Errorf("writing the ConfigMap %s: %w", journalName, err)
	}
	j.stored = next
	return nil
}
