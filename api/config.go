package api

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// The ConfigMap that holds the configuration, and its one key.
const (
	ConfigMapName = "headroom-config"
	ConfigMapKey  = "config.yaml"
)

// Config is a validated configuration. ParseConfig makes one.
type Config struct {
	base   Settings
	pools  []pool
	labels []LabelRule
	// poolIndex finds a pool by its name.
	poolIndex map[string]int
	// lines maps each key path that the file sets to its line number.
	lines map[string]int
}

type pool struct {
	name string
	// spec is the selector as written, and selector its compiled form.
	spec     metav1.LabelSelector
	selector labels.Selector
	settings Settings
}

// ForNode returns the settings for a node with these labels, and the name of
// the first pool that matches it, if any does.
func (c Config) ForNode(nodeLabels map[string]string) (settings Settings, pool string) {
	for _, p := range c.pools {
		if p.selector.Matches(labels.Set(nodeLabels)) {
			return p.settings, p.name
		}
	}
	return c.base, ""
}
