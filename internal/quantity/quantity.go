// Package quantity parses Kubernetes quantities that a user wrote.
package quantity

import (
	"fmt"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"
)

const (
	maxLength   = 64
	maxExponent = 99
)

// Parse is resource.ParseQuantity in bounded time. That works out every digit of 1e-999999999.
func Parse(text string) (resource.Quantity, error) {
	if len(text) > maxLength {
		return resource.Quantity{}, fmt.Errorf("a quantity has at most %d characters, not %d", maxLength, len(text))
	}
	if i := strings.LastIndexAny(text, "eE"); i >= 0 {
		// For the suffixes E and Ei this is 0, and for too many digits it is the largest int.
		exponent, _ := strconv.Atoi(text[i+1:])
		if exponent < -maxExponent || exponent > maxExponent {
			return resource.Quantity{}, fmt.Errorf("the exponent of %q is not from -%d to %[2]d", text, maxExponent)
		}
	}
	parsed, err := resource.ParseQuantity(text)
	if err != nil {
		return parsed, fmt.Errorf("%q is not a quantity, such as 500m or 2Gi", text)
	}
	return parsed, nil
}
