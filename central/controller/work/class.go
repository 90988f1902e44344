package work

import (
	"context"
	"fmt"
	"strconv"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/headroom-dev/headroom/internal/borrow"
)

// AnnotateClass tells the admission policy something, through the borrowers' PriorityClass. An empty value removes
// the key.
func (c Cluster) AnnotateClass(ctx context.Context, key, value string) error {
	text := "null"
	if value != "" {
		text = strconv.Quote(value)
	}
	patch := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:%s}}}`, key, text)
	classes := c.Client.SchedulingV1().PriorityClasses()
	_, err := classes.Patch(ctx, borrow.PriorityClass, types.MergePatchType, patch, metav1.PatchOptions{})
	return err
}
