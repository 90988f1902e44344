package manifests

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/json"

	"github.com/headroom-dev/headroom/internal/quantity"
)

// Decode reads the part of an object at a path as the API server would, where the case of a key matters. A part that is
// missing gives the zero value.
func Decode[T any](o *Object, path ...string) (typed T, err error) {
	value, _, err := unstructured.NestedFieldNoCopy(o.Content, path...)
	if err != nil {
		return typed, fmt.Errorf("%sexpected keys with values", prefix(path))
	}
	if err := checkQuantities(reflect.TypeFor[T](), value, slices.Clone(path)); err != nil {
		return typed, err
	}
	err = unmarshal(value, &typed)
	return typed, err
}

func unmarshal(value, into any) error {
	text, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return json.Unmarshal(text, into)
}

// prefix starts an error about the field at a path.
func prefix(path []string) string {
	if len(path) == 0 {
		return ""
	}
	return fmt.Sprintf("%.200s: ", strings.Join(path, "."))
}

// checkQuantities finds the quantities by their type, since the same text is harmless in any other field. It must run
// before the type's own parser, which can work for hours.
func checkQuantities(t reflect.Type, value any, path []string) (err error) {
	fields, _ := value.(map[string]any)
	items, _ := value.([]any)
	switch {
	case value == nil:
	case t == reflect.TypeFor[resource.Quantity]():
		if err := checkQuantity(path[len(path)-1], value); err != nil {
			return fmt.Errorf("%s%w", prefix(path), err)
		}
	case t.Kind() == reflect.Pointer:
		return checkQuantities(t.Elem(), value, path)
	case t.Kind() == reflect.Slice:
		for i := 0; err == nil && i < len(items); i++ {
			err = checkQuantities(t.Elem(), items[i], append(path, strconv.Itoa(i)))
		}
	case t.Kind() == reflect.Map:
		keys := slices.Sorted(maps.Keys(fields))
		for i := 0; err == nil && i < len(keys); i++ {
			err = checkQuantities(t.Elem(), fields[keys[i]], append(path, keys[i]))
		}
	case t.Kind() == reflect.Struct:
		for i := 0; err == nil && i < t.NumField(); i++ {
			field := t.Field(i)
			if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name != "" {
				err = checkQuantities(field.Type, fields[name], append(path, name))
			} else if field.Anonymous {
				err = checkQuantities(field.Type, value, path)
			}
		}
	}
	return err
}

func checkQuantity(name string, value any) error {
	amount, err := quantity.Parse(strings.TrimSpace(fmt.Sprint(value)))
	if err != nil {
		return err
	}
	// These two are counted in 64 bits, as millicores and as bytes, and added up over a pod.
	var most string
	switch name {
	case "cpu":
		most = "1G"
	case "memory":
		most = "1Pi"
	default:
		return nil
	}
	if amount.Sign() < 0 || amount.Cmp(resource.MustParse(most)) > 0 {
		return fmt.Errorf("%v is not a quantity from 0 to %s", value, most)
	}
	return nil
}
