package api

import (
	"fmt"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	// BorrowKey is a label of a Namespace or a pod. On a Namespace, "true" runs the pods that run to completion on
	// lent capacity. On a pod, "true" opts in and "false" opts out.
	BorrowKey = Group + "/borrow"
	// BorrowAllowed is a Namespace's value of BorrowKey under which only the pods that opt in borrow.
	BorrowAllowed = "allowed"
	// BorrowWaitKey is an annotation of a Namespace, a Job or a pod: how long a borrower may be Pending before
	// it falls back to ordinary capacity.
	BorrowWaitKey = Group + "/borrow-wait"
	// OriginalRequestsKey is an annotation that Headroom sets on a pod whose requests it has moved to lent resources.
	OriginalRequestsKey = Group + "/original-requests"
	// NotBorrowingKey is an annotation that Headroom sets on a pod that it was asked to move, with why it did not.
	NotBorrowingKey = Group + "/not-borrowing"
)

// BorrowWait returns the first BorrowWaitKey among the objects, which go from a pod to its Namespace. found is
// false if none has it, or if the first is "never".
func BorrowWait(objects ...metav1.Object) (wait time.Duration, found bool, err error) {
	for _, object := range objects {
		if text, set := object.GetAnnotations()[BorrowWaitKey]; set {
			return parseBorrowWait(text)
		}
	}
	return 0, false, nil
}

func parseBorrowWait(text string) (wait time.Duration, found bool, err error) {
	text = strings.ToLower(strings.TrimSpace(text))
	if text == "never" {
		return 0, false, nil
	}
	wait, err = time.ParseDuration(text)
	if err != nil || wait < 0 {
		const format = "annotation %s: %.64q is neither a duration, such as 90s, 10m or 2h, nor never"
		return 0, false, fmt.Errorf(format, BorrowWaitKey, text)
	}
	return wait, true, nil
}

func borrowKeys() []string {
	return []string{BorrowKey, BorrowWaitKey, OriginalRequestsKey, NotBorrowingKey}
}

// checkBorrowKey checks one of borrowKeys, found as a label or an annotation.
func checkBorrowKey(kind, key, value string, onNamespace bool) (err error) {
	switch {
	case key == BorrowKey && kind != "label":
		return fmt.Errorf("%s %s works only as a label", kind, key)
	case key != BorrowKey && kind == "label":
		return fmt.Errorf("%s %s works only as an annotation", kind, key)
	// A label selector matches it, so no other spelling works.
	case key == BorrowKey && onNamespace && value != "true" && value != BorrowAllowed && value != "false":
		return fmt.Errorf(`label %s: %q is not "true", "allowed" or "false"`, key, value)
	case key == BorrowKey && !onNamespace && value != "true" && value != "false":
		return fmt.Errorf(`label %s: %q is not "true" or "false"`, key, value)
	case key == BorrowWaitKey:
		_, _, err = parseBorrowWait(value)
	}
	return err
}
