package work

import (
	"context"
	"errors"
	"slices"
	"testing"
)

func TestAFailingKeyIsTriedAgainAndHoldsUpNoOther(t *testing.T) {
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	q := NewQueue[string](ctx, "test")
	q.Add("bad")
	q.Add("good")
	var synced []string
	q.Run(ctx, func(_ context.Context, key string) error {
		synced = append(synced, key)
		if len(synced) == 1 {
			return errors.New("forbidden")
		}
		if len(synced) == 3 {
			stop()
		}
		return nil
	})
	if !slices.Equal(synced, []string{"bad", "good", "bad"}) {
		t.Error(synced)
	}
}
