package api

import (
	"cmp"
	"fmt"
	"strconv"

	"go.yaml.in/yaml/v3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// ConfigValue is one key of a configuration, with its effective value.
type ConfigValue struct {
	// Key is a path, such as cpu.suppress.method.
	Key string
	// JSON is the value. It is empty for an unset key that has no default.
	JSON string
	// Takes describes the values that it accepts.
	Takes string
	// Line is the line that sets the key, or zero for a default. Pool names the node pool that the line is in, if any.
	Line int
	Pool string
	// Annotation is the pod annotation that can override the key, if there is one.
	Annotation string
}

// ConfigPool is an entry of the nodes list.
type ConfigPool struct {
	Name     string
	Selector metav1.LabelSelector
}

// Pools lists the node pools, in the order in which they are tried.
func (c Config) Pools() (pools []ConfigPool) {
	for _, p := range c.pools {
		pools = append(pools, ConfigPool{p.name, *p.spec.DeepCopy()})
	}
	return pools
}

// Values lists every key with its value in the named pool. If there is no such pool, it lists the top-level values.
func (c Config) Values(poolName string) []ConfigValue {
	settings := c.base
	i, isPool := c.poolIndex[poolName]
	if isPool {
		settings = c.pools[i].settings
	}
	annotations := map[string]string{}
	for _, o := range new(Overrides).blocks(new(Settings)) {
		for _, k := range o.keys {
			annotations[o.block+"."+k.name] = o.name
		}
	}
	var values []ConfigValue
	show := func(path, text, takes string, quoted bool) {
		if quoted {
			text = strconv.Quote(text)
		}
		lineInPool := 0
		if isPool {
			lineInPool = c.lines[fmt.Sprintf("nodes[%d].%s", i, path)]
		}
		v := ConfigValue{
			Key:        path,
			JSON:       text,
			Takes:      takes,
			Line:       cmp.Or(lineInPool, c.lines[path]),
			Annotation: annotations[path],
		}
		if lineInPool > 0 {
			v.Pool = poolName
		}
		values = append(values, v)
	}
	_ = block(settings.keys()...)(value{Node: new(yaml.Node), documentState: &documentState{show: show}})
	return values
}
