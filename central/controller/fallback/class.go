package fallback

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	"github.com/headroom-dev/headroom/internal/borrow"
)

// aliveInterval is a third of how long the controller promises to be there, so that a rollout goes unnoticed.
const aliveInterval = 20 * time.Second

// showAlive lets the admission policy keep bare pods on ordinary capacity while nothing could make them fall back.
func (c *controller) showAlive(ctx context.Context) {
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		err := c.AnnotateClass(ctx, borrow.AliveKey, timeIn(3*aliveInterval))
		if err != nil && ctx.Err() == nil {
			klog.ErrorS(err, "Could not tell the admission policy that the controller runs")
		}
	}, aliveInterval)
}

// timeIn is in UTC, since the admission policy compares times as text.
func timeIn(span time.Duration) string { return time.Now().Add(span).UTC().Format(time.RFC3339) }
