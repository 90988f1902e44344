package cli

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/cli/manifests"
	"github.com/headroom-dev/headroom/internal/configtext"
)

// maxConfigBytes is the most that api.ParseConfig takes.
const maxConfigBytes = 1 << 20

// readConfig parses a file that holds a configuration, or manifests with its ConfigMap.
func readConfig(cmd *cobra.Command, name string) (config api.Config, revision string, err error) {
	text, err := readFile(cmd, name)
	if err != nil {
		return config, "", err
	}
	// No manifest passes for a configuration, which has no key named kind.
	config, configErr := api.ParseConfig(text)
	if configErr == nil {
		return config, configtext.Revision(text), nil
	}
	documents, err := manifests.Read(name, text)
	objects := manifests.Objects(documents)
	switch {
	case len(objects) == 0 && (err == nil || errors.Is(err, manifests.ErrNoObject)):
		return config, "", fmt.Errorf("%s: %w", name, configErr)
	case err != nil:
		return config, "", err
	}
	found, err := findConfigMap(objects, api.ConfigMapName)
	if err != nil {
		return config, "", err
	}
	if found == nil {
		found = onlyConfigMap(objects)
	}
	if found == nil {
		return config, "", noConfigMap(name, objects, api.ConfigMapName)
	}
	return configIn(name, found)
}

// configIn parses the configuration in a file's ConfigMap. Errors give the file's own line numbers if config.yaml is a
// literal block, and otherwise count from the start of config.yaml.
func configIn(name string, o *manifests.Object) (config api.Config, revision string, err error) {
	m, err := decodeConfigMap(o)
	if err != nil {
		return config, "", err
	}
	text, err := configtext.Of(m)
	if err != nil {
		return config, "", fmt.Errorf("%s: %w", name, err)
	}
	linesAbove := 0
	position := o.Position("data", api.ConfigMapKey)
	// Blank lines stand in for those above, and must not make it too large.
	if position.Block == text && position.Line+len(text) <= maxConfigBytes {
		linesAbove = position.Line
	} else {
		name += ", in " + api.ConfigMapKey
	}
	config, err = api.ParseConfig([]byte(strings.Repeat("\n", linesAbove) + text))
	if err != nil {
		return config, "", fmt.Errorf("%s: %w", name, err)
	}
	return config, configtext.Revision([]byte(text)), nil
}

func configMaps(objects []*manifests.Object) []*manifests.Object {
	return slices.DeleteFunc(slices.Clone(objects), func(o *manifests.Object) bool { return o.Kind != "ConfigMap" })
}

// findConfigMap returns the ConfigMap with a name, or nil. It refuses to choose between two.
func findConfigMap(objects []*manifests.Object, name string) (found *manifests.Object, err error) {
	for _, o := range configMaps(objects) {
		if o.Name != name {
			continue
		}
		if found != nil {
			return nil, fmt.Errorf("%s: a second ConfigMap named %s; give only one", o.Where(), name)
		}
		found = o
	}
	return found, nil
}

// onlyConfigMap returns nil if there is none, or several.
func onlyConfigMap(objects []*manifests.Object) *manifests.Object {
	if all := configMaps(objects); len(all) == 1 {
		return all[0]
	}
	return nil
}

func noConfigMap(file string, objects []*manifests.Object, names ...string) error {
	return fmt.Errorf("%s: it has no ConfigMap named %s; it starts with the %s",
		file, strings.Join(names, " or "), objects[0])
}

func decodeConfigMap(o *manifests.Object) (*corev1.ConfigMap, error) {
	data, _ := o.Content["data"].(map[string]any)
	for _, key := range slices.Sorted(maps.Keys(data)) {
		if _, isText := data[key].(string); isText || data[key] == nil {
			continue
		}
		where := o.Where()
		if line := o.Position("data", key).Line; line > 0 {
			where += fmt.Sprint(": line ", line)
		}
		return nil, fmt.Errorf("%s: data.%.253s must be text: write | after its colon", where, key)
	}
	m, err := manifests.Decode[corev1.ConfigMap](o)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", o.Where(), err)
	}
	return &m, nil
}
