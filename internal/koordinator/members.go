package koordinator

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
)

const (
	// maxKeyBytes and maxFieldDepth bound the dotted paths. Koordinator's are far shorter.
	maxKeyBytes   = 128
	maxFieldDepth = 6
)

// member is one key of a JSON object, with its value.
type member struct {
	key   string
	value json.RawMessage
}

// is compares as Koordinator's parser does, in any letter case.
func (m member) is(key string) bool { return strings.EqualFold(m.key, key) }

func (m member) isObject() bool { return bytes.HasPrefix(m.value, []byte("{")) }

// members returns an object's keys in order. A map would lose which of "enable" and "Enable" comes last, and so wins.
func members(object []byte) (all []member, err error) {
	if err := json.Unmarshal(object, new(struct{})); err != nil {
		var wrongType *json.UnmarshalTypeError
		if errors.As(err, &wrongType) {
			return nil, fmt.Errorf("expected an object, but found this: %.64s", object)
		}
		return nil, err
	}
	decoder := json.NewDecoder(bytes.NewReader(object))
	// This is the brace, or null.
	_, err = decoder.Token()
	for err == nil && decoder.More() {
		var m member
		token, tokenErr := decoder.Token()
		m.key, _ = token.(string)
		if len(m.key) > maxKeyBytes {
			return nil, fmt.Errorf("the key %.32q... is longer than %d bytes", m.key, maxKeyBytes)
		}
		err = cmp.Or(tokenErr, decoder.Decode(&m.value))
		all = append(all, m)
	}
	return all, err
}

// fields holds a strategy's values, by their dotted path in lower case.
type fields map[string]field

type field struct {
	// path is as it was written, and value is JSON.
	path, value string
}

func (f fields) value(path string) string { return f[strings.ToLower(path)].value }

// add flattens a member that is below the keys in parents.
func (f fields) add(parents []string, m member) error {
	keys := append(slices.Clone(parents), m.key)
	path := strings.Join(keys, ".")
	switch {
	case m.isObject() && len(keys) < maxFieldDepth:
		return f.addObject(keys, m.value)
	case string(m.value) == "null":
		delete(f, strings.ToLower(path))
	default:
		f[strings.ToLower(path)] = field{path, string(m.value)}
	}
	return nil
}

func (f fields) addObject(parents []string, object []byte) error {
	all, err := members(object)
	for i := 0; err == nil && i < len(all); i++ {
		err = f.add(parents, all[i])
	}
	return err
}
