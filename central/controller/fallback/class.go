package fallback

import (
	"context"
	"fmt"
	"strconv"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	"github.com/headroom-dev/headroom/internal/borrow"
)

// aliveInterval is a third of how long the controller promises to be there, so that a rollout goes unnoticed.
const aliveInterval = 20 * time.Second

// showAlive lets the admission policy keep bare pods on ordinary capacity while nothing could make them fall back.
func (c *controller) showAlive(ctx context.Context) {
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		err := c.annotateClass(ctx, borrow.AliveKey, time.Now().Add(3*aliveInterval))
		if err != nil && ctx.Err() == nil {
			klog.ErrorS(err, "Could not tell the admission policy that the controller runs")
		}
	}, aliveInterval)
}

// annotateClass sets a time on the borrowers' PriorityClass. The zero time removes the key.
func (c *controller) annotateClass(ctx context.Context, key string, until time.Time) error {
	value := "null"
	if !until.IsZero() {
		value = strconv.Quote(until.UTC().Format(time.RFC3339))
	}
	patch := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:%s}}}`, key, value)
	classes := c.Client.SchedulingV1().PriorityClasses()
	_, err := classes.Patch(ctx, borrow.PriorityClass, types.MergePatchType, patch, metav1.PatchOptions{})
	return err
}
